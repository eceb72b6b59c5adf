"""Blends the samples of each batch in pairs, as Restormer's training does."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from cropfeed.loader.making import Arrays
from cropfeed.loader.outputs import ArraySpec, numpy_dtype, role_of
from cropfeed.loader.settings import LoaderSettings
from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.random import derive

_STREAM = 4
"""The lower numbers belong to the degradations and to `transform`."""
_VALUES_AT_ONCE = 1024


def settings_before_mixup(settings: LoaderSettings) -> LoaderSettings:
    """Levels and layout make no difference to a blend, so only the type is left for later."""
    formats = {role: form._replace(dtype="float32", streams=False) for role, form in settings.formats.items()}
    return replace(settings, formats=formats, converts_later=False)


class Mixup:
    def __init__(self, settings: LoaderSettings, specs: dict[str, ArraySpec]) -> None:
        self._settings, self._dtype = settings, numpy_dtype(settings.formats["target"].dtype)
        self._images = [name for name, spec in specs.items() if role_of(name) and len(spec.shape) > 1]
        self.specs = specs | {name: specs[name]._replace(dtype=self._dtype.name) for name in self._images}
        if "info" in settings.outputs.names:
            self.specs["info/mixup_weight"] = ArraySpec((None,), "float32")
            self.specs["info/mixup_partner"] = ArraySpec((None,), "int32")

    def apply(self, arrays: Arrays, seeds: np.ndarray, bounds: list[int]) -> Arrays:
        """`bounds` says where each batch starts in the arrays, and where the last one ends."""
        weights, partners = np.ones(len(seeds), np.float32), np.empty(len(seeds), np.int32)
        beta, probability = self._settings.mixup or 0, self._settings.mixup_probability
        for (start, end), seed in zip(pairwise(bounds), derive(seeds[bounds[:-1]], _STREAM).tolist(), strict=True):
            rng, partners[start:end] = np.random.default_rng(seed), range(end - start)
            if rng.random() < probability:
                weights[start:end], partners[start:end] = rng.beta(beta, beta), rng.permutation(end - start)
                for name in self._images:
                    _blend(arrays[name][start:end].reshape(end - start, -1), weights[start], partners[start:end])
        drawn = {"info/mixup_weight": weights, "info/mixup_partner": partners}
        images = {name: self._cast(arrays[name]) for name in self._images}
        return arrays | images | (drawn if "info" in self._settings.outputs.names else {})

    def _cast(self, images: np.ndarray) -> np.ndarray:
        if self._dtype.kind == "u":
            np.clip(np.rint(images, out=images), 0, np.iinfo(self._dtype).max, out=images)
        return images.astype(self._dtype, copy=False)


@kernel()
def _blend(batch: np.ndarray, weight: np.float32, partners: np.ndarray) -> None:
    """Works in place, on a few values of every sample at a time."""
    before, rest = np.empty((len(batch), _VALUES_AT_ONCE), np.float32), np.float32(1) - weight
    for start in range(0, batch.shape[1], _VALUES_AT_ONCE):
        count = np.uint64(min(_VALUES_AT_ONCE, batch.shape[1] - start))
        for sample in range(len(batch)):
            values, kept = batch[sample, start:], before[sample]
            for i in range(count):
                kept[i] = values[i]
        for sample in range(len(batch)):
            values, other = batch[sample, start:], before[partners[sample]]
            for i in range(count):
                values[i] = weight * values[i] + rest * other[i]
