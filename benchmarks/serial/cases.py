"""What the loader is measured on: super-resolution in each encoding, and each built-in degradation."""

from typing import Any, NamedTuple

import cropfeed
from benchmarks.loading.front_ends import loader_options
from benchmarks.loading.workloads import WORKLOADS


class Case(NamedTuple):
    workload: str
    encoding: str = "raw"
    degrade: Any = None

    @property
    def options(self) -> dict[str, Any]:
        return loader_options(WORKLOADS[self.workload]) | ({"degrade": self.degrade} if self.degrade else {})


CASES = {
    "sr": Case("sr"),
    "sr-tiles": Case("sr", "tiles"),
    "sr-source": Case("sr", "source"),
    "derain": Case("derain"),
    "gaussian": Case("gaussian"),
    "gaussian-tiles": Case("gaussian", "tiles"),
    "gaussian-source": Case("gaussian", "source"),
    "poisson": Case("poisson"),
    "blur": Case("sr", degrade=cropfeed.Blur((0.2, 3), anisotropic=True)),
    "sharpen": Case("sr", degrade=cropfeed.Sharpen()),
    "resize": Case("sr", degrade=cropfeed.Resize()),
    "subsample": Case("sr", degrade=cropfeed.Subsample()),
    "jpeg": Case("sr", degrade=cropfeed.Jpeg((30, 95))),
    "clip": Case("sr", degrade=cropfeed.Clip()),
    "real-esrgan": Case("real-esrgan"),
    "video-codec": Case("video-time", degrade=cropfeed.VideoCodec((1e4, 1e5))),
    "real-basicvsr": Case("video-time", degrade=cropfeed.RealBasicVSR()),
}
