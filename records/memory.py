"""Memory that kernels reach by its address: maps of files, and a pool of aligned buffers."""

import ctypes
import math
import mmap
import os
import sys
import weakref
from typing import BinaryIO

import numpy as np

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Memory:
    """Bytes at an address, as NumPy can view them. The view keeps `owner` alive."""

    def __init__(self, address: int, size: int, owner: object = None) -> None:
        self.address, self.size, self._owner = address, size, owner

    @property
    def __array_interface__(self) -> dict[str, object]:
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": (self.address, True)}

    def array(self) -> np.ndarray:
        return np.asarray(self)


class Mapping(Memory):
    """The first `size` bytes of a file. They stay mapped while this object, or an array made from it, is alive.

    Python's mmap keeps a descriptor for each map before 3.13, and a dataset may have more shards than can be open.
    """

    def __init__(self, file: BinaryIO, size: int) -> None:
        super().__init__(_libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0), size)
        if self.address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        # It is not unmapped at exit, since other threads may still be reading then.
        weakref.finalize(self, _libc.munmap, self.address, size).atexit = False

    def expect_scattered_reads(self) -> None:
        """Stops the kernel from reading around each page that is missing."""
        _libc.madvise(self.address, self.size, mmap.MADV_RANDOM)


_ALIGNMENT = 64
"""TensorFlow adopts an array without a copy only at this alignment, and the kernel's streaming stores need it."""
_MOST_BUFFERS = 80
"""A pool that has more buffers leaves the oldest to whoever still holds it."""


class _Buffer:
    def __init__(self, size: int) -> None:
        self.memory = np.empty(size + _ALIGNMENT, np.uint8)
        self.start = -self.memory.ctypes.data % _ALIGNMENT
        self.address = self.memory.ctypes.data + self.start
        self.size = size


class BufferPool:
    """Reuses arrays that nobody refers to. Threads share it without a lock, which a forked child could inherit."""

    def __init__(self) -> None:
        self._buffers: list[_Buffer] = []

    def take(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[np.ndarray, int]:
        """Returns an uninitialised array and its address."""
        size = math.prod(shape) * dtype.itemsize
        misfit = None
        for buffer in self._buffers:
            memory = buffer.memory
            # Every view, and so every tensor, refers to `memory`. The three others are the attribute, this variable
            # and the call's argument; two threads that look at once see each other, and both pass on.
            if sys.getrefcount(memory) == 3:
                if size <= buffer.size <= 8 * size:
                    break
                misfit = buffer
        else:
            # The spare room is for sizes that vary. Pages that are never touched cost nothing.
            buffer = _Buffer(size + size // 2)
            memory = buffer.memory
            # Replacing a free buffer of the wrong size keeps the pool as small as the number in use.
            self._buffers = [buffer, *(other for other in self._buffers[: _MOST_BUFFERS - 1] if other is not misfit)]
        return np.ndarray(shape, dtype, memory, buffer.start), buffer.address
