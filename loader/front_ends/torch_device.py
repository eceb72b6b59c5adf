"""Turns batches into tensors, and sends them to a device.

Stored pixels cross as integers, which are a quarter of the bytes. On the device each is looked up in a table that the
crop kernel has filled, so the values are exactly those of a batch that is converted on the host.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from cropfeed.errors import Error
from cropfeed.loader.crops import BatchWriter, crop_table
from cropfeed.loader.fill import BatchFiller
from cropfeed.loader.outputs import ImageFormat

_Batch = dict[str, Any]


def checked_device(name: str, value: Any) -> torch.device:
    try:
        # This also turns "cuda" into the current GPU, which other threads do not know.
        return torch.empty(0, device=value).device
    except (RuntimeError, TypeError, AssertionError) as error:
        raise Error(f"{name} cannot be {value!r}: {str(error).splitlines()[0]}") from None


def as_tensors(arrays: dict[str, np.ndarray]) -> _Batch:
    """Copies nothing. Keys and other texts become a list of strings, as a DataLoader gives them."""
    return {name: array.tolist() if array.dtype.kind == "U" else _as_tensor(array) for name, array in arrays.items()}


def _tensors_in(batch: _Batch) -> dict[str, torch.Tensor]:
    return {name: value for name, value in batch.items() if isinstance(value, torch.Tensor)}


def _as_tensor(array: np.ndarray) -> torch.Tensor:
    # PyTorch does not know NumPy's bfloat16, which is the only type here of the kind "V".
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _value_table(form: ImageFormat, itemsize: int) -> torch.Tensor:
    """Returns what the kernel makes of every stored value, with a row for each channel that has levels of its own."""
    channels, count = len(form.levels[0]), 1 << 8 * itemsize
    ramp = np.arange(count, dtype=f"u{itemsize}").repeat(channels)
    crop = crop_table(np.array([ramp.ctypes.data]), ramp.nbytes, itemsize, 0)
    values = BatchWriter(channels, [itemsize], form._replace(stack="channels")).write(crop, 1, count)
    rows = values.reshape(channels, count) if form.layout == "NCHW" else values.reshape(count, channels).T
    return _as_tensor(rows.copy())


class Sender:
    def __init__(self, filler: BatchFiller, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._tables = {}
        for name, form in filler.unconverted.items():
            table, axis = _value_table(form, filler.mixture.itemsizes[0]), -3 if form.layout == "NCHW" else -1
            # Stacked frames repeat the channels.
            rows = torch.arange(filler.specs[name].shape[axis], dtype=torch.int32) % len(table)
            starts = (rows * table.shape[1]).reshape(-1, *[1] * (-1 - axis))
            self._tables[name] = table.flatten().to(device), starts.to(device)

    def pin(self, arrays: dict[str, np.ndarray]) -> _Batch:
        """Runs on the loader's threads. Only pinned memory is copied to a GPU while that computes."""
        batch = as_tensors(arrays)
        if self._stream is None:
            return batch
        with torch.cuda.device(self._device):
            return batch | {name: tensor.pin_memory() for name, tensor in _tensors_in(batch).items()}

    def send_ahead(self, batches: Iterator[_Batch]) -> Iterator[_Batch]:
        """Starts to send each batch before the one ahead of it is served."""
        sent = map(self._send, batches)
        current = next(sent, None)
        while current:
            following = next(sent, None)
            yield self._receive(*current)
            current = following

    def _send(self, batch: _Batch) -> tuple[_Batch, Any]:
        if self._stream is None:
            return self._converted(batch), None
        with torch.cuda.stream(self._stream):
            return self._converted(batch), self._stream.record_event()

    def _converted(self, batch: _Batch) -> _Batch:
        # Memory that is not pinned returns to the loader's pool, so its copy must have ended.
        is_pinned = self._stream is not None
        sent = {name: tensor.to(self._device, non_blocking=is_pinned) for name, tensor in _tensors_in(batch).items()}
        for name, (table, starts) in self._tables.items():
            places = sent[name].to(torch.int32) + starts
            sent[name] = table.index_select(0, places.flatten()).reshape(places.shape)
        return batch | sent

    def _receive(self, batch: _Batch, arrival: Any) -> _Batch:
        if arrival is not None:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(arrival)
            for tensor in _tensors_in(batch).values():
                # Otherwise the memory could be given to a later batch while the step still reads it.
                tensor.record_stream(stream)
        return batch
