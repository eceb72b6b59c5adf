"""What a batch should be, in plain NumPy."""

import ml_dtypes
import numpy as np


def oriented(image, flips):
    hflip, vflip, transposed = flips
    image = image[:, ::-1] if hflip else image
    image = image[::-1] if vflip else image
    return image.swapaxes(0, 1) if transposed else image


def cut(image, box, flips, scale=1):
    assert not any(side % scale for side in box)
    top, left, height, width = (int(side) // scale for side in box)
    assert top >= 0 and left >= 0 and top + height <= image.shape[0] and left + width <= image.shape[1]
    return oriented(image[top : top + height, left : left + width], flips)


def converted(image, dtype="float32", value_range=None, layout="NHWC"):
    is_integer = dtype.startswith("uint")
    low, high = value_range or (0, np.iinfo(dtype).max if is_integer else 1)
    values = (image / np.iinfo(image.dtype).max * (high - low)).astype(np.float32) + np.float32(low)
    values = np.rint(values) if is_integer else values
    values = values.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    return values.transpose(2, 0, 1) if layout == "NCHW" else values


EVERYTHING = {name: name for name in ("input", "target", "key", "info")}


def assert_batch_is_right(batch, examples, scale, **conversion):
    """`examples` gives the stored images by key."""
    for sample, key in enumerate(batch["key"]):
        box, flips = batch["info"]["box"][sample], batch["info"]["flips"][sample]
        for role, image in examples[key].items():
            wanted = converted(cut(image, box, flips, scale if role == "input" else 1), **conversion)
            assert batch[role].dtype == wanted.dtype
            np.testing.assert_array_equal(batch[role][sample].astype(np.float32), wanted.astype(np.float32))


def leaves(nest):
    if isinstance(nest, dict):
        return [leaf for name in sorted(nest) for leaf in leaves(nest[name])]
    if isinstance(nest, tuple | list):
        return [leaf for part in nest for leaf in leaves(part)]
    array = np.asarray(nest)
    return [np.array([key.decode("utf-8", "surrogateescape") for key in array]) if array.dtype == object else array]


def same(ours, theirs):
    """Whether two nests of arrays or tensors are equal bit for bit."""
    ours, theirs = leaves(ours), leaves(theirs)
    return len(ours) == len(theirs) and all(
        (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes()) for a, b in zip(ours, theirs, strict=True)
    )


TO_FLOAT_CASES = [("uint8", {}), ("uint16", {"value_range": (-1, 1), "dtype": "bfloat16"})]


def assert_converts_like_the_loader(data, stored, options, convert):
    """`convert` takes integers to NumPy floats, by way of `to_float` with these options."""
    common = {"crop": 32, "batch_size": 4, "outputs": "target"}
    found, wanted = convert(data.batches(**common, dtype=stored)[0]), data.batches(**common, **options)[0]
    # Compilers may multiply where they are told to divide, so the last bit can differ.
    last_bit = 2**-7 if options else 2**-23
    np.testing.assert_allclose(found.astype(np.float32), wanted.astype(np.float32), rtol=last_bit, atol=2e-7)
