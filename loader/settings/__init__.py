"""All that decides a batch. `resolve.py` makes it from the options and from what the datasets say."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from cropfeed.loader.outputs import FrameChoice, ImageFormat, Outputs
from cropfeed.loader.steps import Remainder


class Stage(NamedTuple):
    """What holds from one step of a pass on. A loader without a schedule has one stage."""

    step: int
    crop: tuple[int, int] | None
    """With a range of scales, it is the largest."""
    batch_size: int


@dataclass(frozen=True)
class LoaderSettings:
    """A field with the name of an option means what options.py says."""

    training: bool
    stages: tuple[Stage, ...]
    input_crop: tuple[int, int] | None
    scale: int
    """It is 1 with a range of scales."""
    scale_range: tuple[float, float] | None
    points: int
    """It is 0 where the target is an image."""
    align: int
    seed: int
    start_step: int | None
    start_sample: int | None
    drop_remainder: bool
    shard: tuple[int, int] | None
    """It is None where the process's rank decides."""
    degrade: Any
    """It is None where the dataset's own input is served, and () where the input is the clean target."""
    task_degrades: tuple[Any, ...]
    """If the datasets are tasks, this has each one's `degrade`."""
    transform: Any
    outputs: Outputs
    formats: dict[str, ImageFormat]
    """How the pixels of each role are served."""
    threads: int | None
    small: tuple[str, ...]
    augment: tuple[tuple[str, ...], ...]
    """Like `small`, it has an entry for each dataset."""
    start_pass: int | None = None
    epochs: int | None = 1
    shuffle: bool = False
    by_area: bool = False
    rescale: tuple[float, ...] = ()
    mixup: float | None = None
    mixup_probability: float = 1
    frames: int = 1
    """The length of a window, with its reverse if that follows it. It is 0 for whole clips."""
    intervals: tuple[int, ...] = (1,)
    mirrors_ends: bool = False
    input_frames: FrameChoice = None
    target_frames: FrameChoice = 0
    chops: bool = True
    """Images end at the last multiple of the scale. Otherwise a degradation also sees the few pixels beyond."""
    shares_remainder: bool = False
    """Training hosts may have batches of different sizes at the end of a pass."""
    converts_later: bool = False
    """The front end can turn stored integers into floats itself, on a device."""

    @property
    def batch_size(self) -> int:
        """The largest of any stage."""
        return max(stage.batch_size for stage in self.stages)

    @property
    def largest_crop(self) -> tuple[int, int] | None:
        crops = [stage.crop for stage in self.stages if stage.crop]
        return (max(height for height, _ in crops), max(width for _, width in crops)) if crops else None

    @property
    def pads(self) -> bool:
        return "pad" in self.small

    @property
    def mirrors_window(self) -> bool:
        return "mirror" in self.augment[0]

    @property
    def chooses_frames(self) -> bool:
        """Whether the outputs hold other frames of a window than the usual ones."""
        usual = None if self.formats["target"].stack == "time" else self.frames // 2
        return self.input_frames is not None or self.target_frames != usual

    @property
    def swaps_colours(self) -> bool:
        return "bgr" in self.augment[0]

    @property
    def degrades(self) -> bool:
        return bool(self.degrade or any(self.task_degrades))

    def remainder(self, hosts: int) -> Remainder:
        # In training, a host that ran out of batches before the others would hang them.
        if not self.training or hosts == 1:
            return "drop_batch" if self.drop_remainder else "serve"
        return "share" if self.shares_remainder and not self.drop_remainder else "drop_step"
