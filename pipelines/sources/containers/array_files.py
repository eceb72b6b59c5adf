"""Opens the arrays in HDF5 and MATLAB files, through h5py and SciPy."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cropfeed.errors import BadExample, needs_extra
from cropfeed.messages import size_text
from cropfeed.pipelines.sources.containers.base import as_damaged_file

MOST_BYTES_AT_ONCE = 1_000_000_000
"""The limit for what a library can only read whole: an array in MATLAB's format 5, or a chunk in HDF5."""
_MOST_TIMES_THE_FILE = 1000

_MATLAB_VERSIONS = {b"\0\1IM": "5", b"\1\0MI": "5", b"\0\2IM": "7.3", b"\2\0MI": "7.3"}
"""By the end of a .mat file's header, in either byte order. The text before it varies."""
_MATLAB_TYPES = {
    "logical": "bool",
    "single": "float32",
    "double": "float64",
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_LIBRARY_ERRORS = (ValueError, TypeError, KeyError, IndexError, RuntimeError, zlib.error)

Index = tuple[int | slice, ...]


class StoredArray(NamedTuple):
    shape: tuple[int, ...]
    """It is the shape that MATLAB shows, if MATLAB wrote the file."""
    dtype: np.dtype[Any]
    read: Callable[[Index], NDArray[Any]]
    fault: str = ""
    """Why it cannot be read."""


@contextmanager
def opened_arrays(file: BinaryIO, size: int) -> Iterator[dict[str, StoredArray]]:
    """Gives the arrays of numbers by name. The content tells the format, since MATLAB's 7.3 is HDF5."""
    version = _MATLAB_VERSIONS.get(file.read(128)[124:])
    file.seek(0)
    with ExitStack() as stack:
        with as_damaged_file(*_LIBRARY_ERRORS):
            if version == "5":
                arrays = _matlab_arrays(file)
            else:
                with needs_extra("arrays", "Reading an .h5 or .mat file"):
                    import h5py
                arrays = _hdf5_arrays(stack.enter_context(h5py.File(file, "r")), size, version == "7.3")
        yield {name: one._replace(read=as_damaged_file(*_LIBRARY_ERRORS)(one.read)) for name, one in arrays.items()}


def _matlab_arrays(file: BinaryIO) -> dict[str, StoredArray]:
    with needs_extra("arrays", "Reading a .mat file"):
        from scipy.io import matlab
    with as_damaged_file(matlab.MatReadError):
        return {
            name: _matlab_array(partial(matlab.loadmat, file, variable_names=[name]), name, shape, kind)
            for name, shape, kind in matlab.whosmat(file)
            if kind in _MATLAB_TYPES and not name.startswith("__")
        }


def _hdf5_arrays(root: Any, file_size: int, is_matlab: bool) -> dict[str, StoredArray]:
    arrays = {}

    def visit(name: str, item: Any) -> None:
        is_numbers = getattr(item, "shape", None) and item.dtype.kind in "buif"
        # MATLAB keeps the contents of cells in the group #refs#.
        if is_numbers and not name.startswith("#") and item.attrs.get("MATLAB_class") != b"char":
            arrays[name] = _hdf5_array(item, file_size, is_matlab)

    # This follows no link, so it never leaves the file.
    root.visititems(visit)
    return arrays


def _matlab_array(load: Callable[[], Any], name: str, shape: tuple[int, ...], kind: str) -> StoredArray:
    dtype, load = np.dtype(_MATLAB_TYPES[kind]), cache(load)

    def read(index: Index) -> NDArray[Any]:
        values = load()[name][index]
        if values.dtype.kind == "c":
            raise BadExample(f"has complex numbers in {name}")
        # MATLAB stores whole numbers in the smallest type that holds them.
        return values.astype(dtype, copy=False)

    size = math.prod(shape) * dtype.itemsize
    return StoredArray(shape, dtype, read, _too_large("is", size, "save it with -v7.3"))


def _hdf5_array(dataset: Any, file_size: int, is_matlab: bool) -> StoredArray:
    fault = _too_large("has chunks that are", math.prod(dataset.chunks or ()) * dataset.dtype.itemsize, "rechunk it")
    if dataset.external or dataset.is_virtual:
        fault = "has its values in other files, which cropfeed does not open; save it with its values"
    elif dataset.nbytes > max(MOST_BYTES_AT_ONCE, _MOST_TIMES_THE_FILE * file_size):
        fault = f"claims {size_text(dataset.nbytes)}, over {_MOST_TIMES_THE_FILE:,} times the file's size"
    elif not _is_written(dataset):
        fault = "was never written to its end, and would read as zeros; write it again"
    if not is_matlab:
        return StoredArray(dataset.shape, dataset.dtype, dataset.__getitem__, fault)
    # MATLAB's first axis is the last in the file.
    dtype = np.dtype(bool) if dataset.attrs.get("MATLAB_class") == b"logical" else dataset.dtype
    return StoredArray(
        dataset.shape[::-1], dtype, lambda index: dataset[index[::-1]].T.astype(dtype, copy=False), fault
    )


def _is_written(dataset: Any) -> bool:
    if not dataset.chunks:
        return dataset.id.get_storage_size() >= dataset.nbytes
    return dataset.id.get_num_chunks() >= math.prod(map(math.ceil, np.divide(dataset.shape, dataset.chunks)))


def _too_large(what: str, size: int, remedy: str) -> str:
    sizes = f"{size_text(size)} unpacked, over the limit of {size_text(MOST_BYTES_AT_ONCE)}"
    return f"{what} {sizes}; {remedy}" if size > MOST_BYTES_AT_ONCE else ""
