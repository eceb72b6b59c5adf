"""The loaders that compete. None is imported here, so that each process loads one framework only."""

import os
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from benchmarks.loading.workloads import STILLS, Job

# Neither library may ask for its newest version or serve metrics. Each reads its variable when it is imported.
os.environ.update(LITDATA_DISABLE_VERSION_CHECK="1", ENABLE_PYGRAIN_PROMETHEUS_TELEMETRY="false")


@dataclass(frozen=True)
class Contender:
    function: str  # "module:name" in this package. It takes a Job, and returns an endless iterable of batches.
    framework: str  # The import whose memory is not counted.
    workloads: tuple[str, ...] | None = None  # None is all.
    encoding: str = "raw"  # Of the dataset, for those that read one.

    def start(self, job: Job) -> Iterator[Any]:
        return iter(pkgutil.resolve_name(f"{__package__}.{self.function}")(job))

    def is_installed(self) -> bool:
        try:
            return find_spec(self.framework) is not None
        except ModuleNotFoundError:  # Its parent package is missing too.
            return False


CONTENDERS = {
    "cropfeed": Contender("front_ends:through_tf_data", "tensorflow"),
    "cropfeed-numpy": Contender("front_ends:through_numpy", "numpy"),
    "cropfeed-tiles": Contender("front_ends:through_tf_data", "tensorflow", encoding="tiles"),
    "reference": Contender("reference:sequential", "tensorflow", STILLS),
    "reference-autotune": Contender("reference:autotuned", "tensorflow", STILLS),
    "tf-cache": Contender("tf_cache:batches", "tensorflow", STILLS),
    "tf-cache-plain": Contender("tf_cache_plain:batches", "tensorflow", workloads=("sr",)),
    "tf-windows": Contender("tf_windows:batches", "tensorflow", ("video-channels", "video-time")),
    "numpy-opencv": Contender("real_esrgan:batches", "cv2", ("real-esrgan",)),
    "dali": Contender("dali:batches", "nvidia.dali", workloads=("sr",)),
    "cropfeed-torch": Contender("torch_loaders:through_torch", "torch", ("sr",)),
    "cropfeed-numpy-nchw": Contender("torch_loaders:through_numpy", "torch", ("sr",)),
    "torch-memory": Contender("torch_loaders:from_memory", "torch", ("sr",)),
    "torch-ring": Contender("torch_loaders:from_memory_in_ring", "torch", ("sr",)),
    "torch-lmdb": Contender("torch_loaders:from_lmdb", "torch", ("sr",)),
    "grain": Contender("grain_loader:in_threads", "grain", ("sr",)),
    "grain-processes": Contender("grain_loader:in_processes", "grain", ("sr",)),
    "litdata": Contender("litdata_loader:batches", "litdata", ("sr",)),
    "copy": Contender("copy_limit:batches", "numpy"),
}
