"""Adds the outputs that say what a sample is: its key, its task, its info and its example's values."""

from functools import partial

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.crop_kernel import BGR, HFLIP, TRANSPOSE, VFLIP
from cropfeed.loader.making import Arrays, Make, Maker
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.outputs import OUTPUT_NAMES, ArraySpec
from cropfeed.loader.sampling.samples import Outline, Samples
from cropfeed.loader.settings import LoaderSettings


def value_names(mixture: Mixture) -> list[str]:
    """Returns the names of the values that every example has, with the same type."""
    first, *others = (split.value_types for split in mixture.splits)
    return [
        name
        for name, kind in first.items()
        if name not in OUTPUT_NAMES and not name.startswith("info/") and all(one.get(name) == kind for one in others)
    ]


class LabelMaker:
    def __init__(
        self, inner: Maker, mixture: Mixture, settings: LoaderSettings, outline: Outline, wanted: set[str]
    ) -> None:
        self._inner, self._mixture, self._settings, self._wanted = inner, mixture, settings, wanted
        self._values = [name for name in value_names(mixture) if name in wanted and name not in inner.specs]
        for name in wanted - {*OUTPUT_NAMES, *self._values, *inner.specs}:
            if any(name in split.value_types for split in mixture.splits) and not settings.transform:
                kinds = (f"{split.storage.root} has {split.value_types.get(name, 'none')}" for split in mixture.splits)
                raise Error(f"The datasets differ in the value {name!r}: {', '.join(kinds)}. Build them alike.")
        first = self._labels(outline.firsts[0], slice(0, 1))
        self.specs = inner.specs | {name: ArraySpec.of(values) for name, values in first.items()}
        if "info/frames" in first:
            self.specs["info/frames"] = ArraySpec((None, outline.frames), "int64")

    def plan(self, samples: Samples) -> Make:
        return partial(self._make, self._inner.plan(samples), samples)

    def _make(self, inner: Make, samples: Samples, part: slice) -> Arrays:
        return inner(part) | self._labels(samples, part)

    def _labels(self, samples: Samples, part: slice) -> Arrays:
        datasets, examples = samples.datasets[part], samples.examples[part]
        labels = {name: self._mixture.values(name, datasets, examples) for name in self._values}
        if "key" in self._wanted:
            labels["key"] = np.array(self._mixture.keys_of(datasets, examples))
        if "task" in self._wanted:
            labels["task"] = datasets.astype(np.int32)
        return labels | self._info(samples, part) if "info" in self._wanted else labels

    def _info(self, samples: Samples, part: slice) -> Arrays:
        info = {
            "info/box": samples.boxes[part].astype(np.int32),
            "info/flips": samples.flips[part, None] & (HFLIP, VFLIP, TRANSPOSE) > 0,
        }
        if self._mixture.manifest.is_video:
            info["info/frames"] = samples.rows["frame"][part].astype(np.int64)
        if self._settings.swaps_colours:
            info["info/bgr"] = samples.flips[part] & BGR > 0
        if self._settings.scale_range:
            info["info/scale"] = samples.scales[part].copy()
        if self._settings.rescale:
            info["info/rescale"] = samples.factors[part].copy()
        return info
