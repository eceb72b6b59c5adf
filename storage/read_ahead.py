"""Asks the kernel for many ranges of mapped files at once, so that the disk works on all of them together."""

import mmap

import numpy as np
from numba import types

from cropfeed.transforms.compiling import kernel

_madvise = types.ExternalFunction("madvise", types.intc(types.intp, types.intp, types.intc))
_MOST_PER_CALL = 1 << 17
"""Linux reads no more than the device's read-ahead size for one call, and this is the usual one."""


@kernel("(int64[:], int64[:], int64, int64)")
def _advise(addresses: np.ndarray, lengths: np.ndarray, page: int, advice: int) -> None:
    for i in range(len(addresses)):
        end = addresses[i] + lengths[i]
        for start in range(addresses[i] // page * page, end, _MOST_PER_CALL):
            _madvise(start, min(end - start, _MOST_PER_CALL), advice)


def read_ahead(addresses: np.ndarray, lengths: np.ndarray) -> None:
    _advise(addresses, lengths, mmap.PAGESIZE, mmap.MADV_WILLNEED)
