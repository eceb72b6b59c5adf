"""The form of a batch: the user's nest of names, and the type, range and layout of its images."""

import sys
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar, get_args

import numpy as np

from cropfeed import checks
from cropfeed.errors import Error

FloatType = Literal["float32", "float16", "bfloat16"]
DType = Literal[FloatType, "uint8", "uint16"]
AxisOrder = Literal["NHWC", "NCHW"]
Stacking = Literal["channels", "time"]
Nest: TypeAlias = str | tuple["Nest", ...] | list["Nest"] | Mapping[str, "Nest"]
Levels = tuple[tuple[float, ...], tuple[float, ...]]
"""What black and white become, for all channels at once or for each."""
FrameChoice = int | tuple[int, ...] | None
"""The frames of a window that an output holds: one as a plain image, several that are stacked, or None for all."""
Array = TypeVar("Array")

ROLES = ("input", "target")
IMAGE_NAMES = ("input", "input2", "target")
EXTRAS_OF_DEGRADING = ("target_original", "noise_map")
OUTPUT_NAMES = (*IMAGE_NAMES, *EXTRAS_OF_DEGRADING, "key", "task", "info")
"""A dataset's values and a transform may add others."""
TEXT = "string"
"""The dtype in the `ArraySpec` of keys and other text."""
WHITE = {"uint8": 255, "uint16": 65535}


class _HasItemsize(Protocol):
    @property
    def itemsize(self) -> int: ...


LibraryType = _HasItemsize | type
"""A type of NumPy, PyTorch or JAX, such as `torch.bfloat16`."""


class ArraySpec(NamedTuple):
    shape: tuple[int | None, ...]
    dtype: str

    @classmethod
    def of(cls, batch: np.ndarray) -> "ArraySpec":
        """Returns the spec of batches like this one, with any number of samples."""
        return cls((None, *batch.shape[1:]), TEXT if batch.dtype.kind == "U" else batch.dtype.name)


class ImageFormat(NamedTuple):
    dtype: DType
    levels: Levels
    layout: AxisOrder
    stack: Stacking = "channels"
    streams: bool = True
    """The images are written past the processor's cache, which is faster unless they are read again at once."""


FOR_COMPUTING = ImageFormat("float32", ((0,), (255,)), "NHWC", streams=False)
"""The format of images that a degradation or a transform is about to work on."""


class Outputs:
    """The option `outputs`, and the set of names in it."""

    def __init__(self, nest: Any) -> None:
        self.nest = nest
        found: list[Any] = []
        _map_nest(nest, found.append)
        if not found or not all(isinstance(name, str) for name in found):
            raise Error(f"outputs cannot be {nest!r}. Give a name, or tuples and dicts of: {', '.join(OUTPUT_NAMES)}.")
        self.names: set[str] = set(found)
        is_plain_tuple = nest == tuple(found) and len(found) > 1 and "info" not in found
        self._pick = itemgetter(*found) if is_plain_tuple else None
        """The usual nest is made without running any Python."""

    def arrange(self, arrays: dict[str, Any]) -> Any:
        """Puts flat arrays into the nest. The parts of `info` have paths for names, as in `info/box`."""
        if self._pick:
            return self._pick(arrays)
        return _map_nest(self.nest, lambda name: info_of(arrays) if name == "info" else arrays[name])


def role_of(name: str) -> str | None:
    """Returns the role in whose format an output is served, or None if it is no image.

    >>> role_of("input2"), role_of("target_sharp"), role_of("coordinates")
    ('input', 'target', None)
    """
    return "input" if name == "noise_map" else next((role for role in ROLES if name.startswith(role)), None)


def _map_nest(nest: Any, value_of: Callable[[str], Any]) -> Any:
    if isinstance(nest, dict):
        return {label: _map_nest(part, value_of) for label, part in nest.items()}
    if isinstance(nest, tuple | list):
        return tuple(_map_nest(part, value_of) for part in nest)
    return value_of(nest)


def info_of(arrays: dict[str, Any]) -> dict[str, Any]:
    info: dict[str, Any] = {"parameters": {}}
    for path, array in arrays.items():
        top, *labels = path.split("/")
        if top == "info":
            branch = info
            for label in labels[:-1]:
                branch = branch.setdefault(label, {})
            branch[labels[-1]] = array
    return info


def dtype_name(dtype: Any) -> str:
    """Names a type of NumPy, TensorFlow, PyTorch or JAX.

    >>> dtype_name(np.uint8), dtype_name(np.dtype("f2")), dtype_name("bfloat16")
    ('uint8', 'float16', 'bfloat16')
    """
    return getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")


def numpy_dtype(name: str) -> np.dtype:
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def to_float(
    images: Array, value_range: tuple[float, float] = (0, 1), dtype: FloatType | LibraryType = "float32"
) -> Array:
    """Converts uint8 or uint16 images on their own device, so that only a quarter of the bytes need to cross to it.

    It takes arrays of NumPy, TensorFlow, PyTorch and JAX, also inside a compiled function. Black and white become the
    ends of `value_range`. The values are those that the loader gives with these options, except for the last bit.

    >>> to_float(np.array([0, 255], np.uint8), (-1, 1))
    array([-1.,  1.], dtype=float32)
    """
    low, high = checks.interval("value_range", value_range)
    name = checks.one_of("dtype", dtype_name(dtype), get_args(FloatType))
    if (stored := dtype_name(getattr(images, "dtype", type(images)))) not in WHITE:
        raise Error(f'to_float takes uint8 or uint16, and was given {stored}. Ask the loader for dtype="uint8".')
    return _cast(_cast(images, "float32") / (WHITE[stored] / (high - low)) + low, name)


def _cast(values: Any, dtype: str) -> Any:
    if (torch := sys.modules.get("torch")) and isinstance(values, torch.Tensor):
        return values.to(getattr(torch, dtype))
    if (tf := sys.modules.get("tensorflow")) and isinstance(values, tf.Tensor | tf.Variable):
        return tf.cast(values, dtype)
    return values.astype(numpy_dtype(dtype))
