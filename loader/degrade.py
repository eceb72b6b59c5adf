"""Makes inputs from target crops by a chain of degradations, in groups that fit the processor's cache."""

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.crop_kernel import HFLIP, TRANSPOSE, VFLIP
from cropfeed.loader.crops import BatchWriter, LoadedCrops, crop_table
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.outputs import ArraySpec, ImageFormat
from cropfeed.loader.sampling.samples import Samples
from cropfeed.loader.settings import LoaderSettings
from cropfeed.transforms.degrade.chain import Chain, Draws
from cropfeed.transforms.random import derive

_GROUP_BYTES = 500_000
_FOR_DEGRADING = ImageFormat("float32", ((0,), (255,)), "NHWC", streams=False)


class Degrader:
    def __init__(self, settings: LoaderSettings, mixture: Mixture) -> None:
        self.chain, self._settings = Chain(settings.degrade), settings
        self.chain.check_ends_at_one_size(settings.scale)
        self._channels, self._stored_scale = mixture.manifest.channels["target"], mixture.manifest.scale
        self._float_writer = BatchWriter(self._channels, mixture.itemsizes, _FOR_DEGRADING)

    def draw(self, samples: Samples, copy: int) -> Draws:
        return self.chain.draw(derive(samples.seeds, copy), self._settings.scale, self._settings.frames)

    def learn_shape(self, crops: LoadedCrops, samples: Samples, draws: Draws) -> None:
        """Learns the shape of an input from the first sample, so that a wrong function fails before training."""
        self._shape = self._degraded(crops, samples, draws, 0, slice(0, 1)).shape[1:]
        settings, scale = self._settings, self._settings.scale
        if scale != self._stored_scale and self._shape[:2] == samples.served_size(0):
            raise Error(f"scale={scale} is set, but no step of degrade shrinks. Add cropfeed.Resize(), or drop scale.")
        self._writer = BatchWriter(self._shape[2], [4], settings.formats["target"], settings.frames)

    def spec(self, count: int | None, is_size_fixed: bool) -> ArraySpec:
        return self._writer.spec(count, *(self._shape[:2] if is_size_fixed else (None, None)))

    def make(self, crops: LoadedCrops, samples: Samples, part: slice, is_size_fixed: bool, draws: Draws) -> np.ndarray:
        """Returns the inputs for a `part` of the samples, whose target crops are given."""
        count, frames, _ = crops.table.shape
        sample_bytes = 4 * frames * self._channels * int(samples.boxes[part.start, 2:].prod())
        per_group = max(1, _GROUP_BYTES // sample_bytes) if self.chain.is_pointwise else 1
        for start in range(0, count, per_group):
            images = self._degraded(crops, samples, draws, part.start, slice(start, min(start + per_group, count)))
            _, height, width, channels = images.shape
            if images.shape[1:] != self._shape and (is_size_fixed or channels != self._shape[2]):
                raise Error(
                    f"degrade gave the shape {self._shape} first, and now {images.shape[1:]}. Keep it the same."
                )
            if start == 0:
                batch, address = self._writer.allocate(count, height, width)
            addresses = images.ctypes.data + images[0].nbytes * np.arange(len(images))
            table = crop_table(addresses, images[0, 0].nbytes, images.itemsize, 0)
            self._writer.write_at(address + start * batch[0].nbytes, table, height, width)
        return batch

    def _degraded(self, crops: LoadedCrops, samples: Samples, draws: Draws, first: int, group: slice) -> np.ndarray:
        """Degrades the frames of a group of the samples, and returns them end to end."""
        part = slice(first + group.start, first + group.stop)
        if self.chain.is_pointwise:
            images = self._float_writer.write(crops.table[group], *samples.served_size(part.start))
            return self.chain.apply_to_many(images, draws, part)
        (box,) = boxes = samples.boxes_with_margins(draws.margins[0, part], part)
        top, left, height, width = samples.boxes[part.start]
        margin, flips = draws.margins[0, part.start], samples.flips[part.start]
        # What the image lacks of the margin is mirrored.
        down = (margin - top + box[0], margin + top + height - box[0] - box[2])[:: -1 if flips & VFLIP else 1]
        across = (margin - left + box[1], margin + left + width - box[1] - box[3])[:: -1 if flips & HFLIP else 1]
        turn = -1 if flips & TRANSPOSE else 1
        images = self._float_writer.write(crops.narrowed(boxes, group)[0], *box[2:][::turn].tolist())
        if any(down + across):
            images = np.pad(images, [(0, 0), *[down, across][::turn], (0, 0)], "symmetric")
        frames = [self.chain.apply_to_one(image[None], draws, part.start, n) for n, image in enumerate(images)]
        return frames[0] if len(frames) == 1 else np.concatenate(frames)
