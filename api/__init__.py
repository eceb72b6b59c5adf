"""Fast, exactly paired training crops for image and video restoration.

    cropfeed.build("sr", "photos", "data/x4", scale=4)
    train = cropfeed.train_dataset("data/x4", crop=192, batch_size=16)

Names are imported when first used, so that loading needs no Beam and building needs no TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cropfeed.errors import BadExample, BadExamples, DamagedDataset, Error

if TYPE_CHECKING:
    from cropfeed.loader.dataset import Dataset, open
    from cropfeed.loader.on_device import to_float
    from cropfeed.loader.tf_data import eval_dataset, train_dataset
    from cropfeed.pipelines.audit import audit
    from cropfeed.pipelines.build import build
    from cropfeed.pipelines.report import BuildReport
    from cropfeed.pipelines.stats import stats
    from cropfeed.records.output import clean
    from cropfeed.records.verification import verify
    from cropfeed.transforms.blur import Blur
    from cropfeed.transforms.chain import OneOf
    from cropfeed.transforms.degradation import Clip
    from cropfeed.transforms.image_file import read_image, write_image
    from cropfeed.transforms.jpeg_step import Jpeg
    from cropfeed.transforms.noise import GaussianNoise, PoissonNoise
    from cropfeed.transforms.presets import RealESRGAN
    from cropfeed.transforms.resizing import Resize, Subsample

__version__ = "0.1.0"

__all__ = [
    "BadExample",
    "BadExamples",
    "Blur",
    "BuildReport",
    "Clip",
    "DamagedDataset",
    "Dataset",
    "Error",
    "GaussianNoise",
    "Jpeg",
    "OneOf",
    "PoissonNoise",
    "RealESRGAN",
    "Resize",
    "Subsample",
    "audit",
    "build",
    "clean",
    "eval_dataset",
    "open",
    "read_image",
    "stats",
    "to_float",
    "train_dataset",
    "verify",
    "write_image",
]

_NAMES_BY_MODULE = {
    "loader.dataset": ("Dataset", "open"),
    "loader.on_device": ("to_float",),
    "loader.tf_data": ("eval_dataset", "train_dataset"),
    "pipelines.audit": ("audit",),
    "pipelines.stats": ("stats",),
    "pipelines.build": ("build",),
    "pipelines.report": ("BuildReport",),
    "records.output": ("clean",),
    "records.verification": ("verify",),
    "transforms.blur": ("Blur",),
    "transforms.chain": ("OneOf",),
    "transforms.degradation": ("Clip",),
    "transforms.jpeg_step": ("Jpeg",),
    "transforms.presets": ("RealESRGAN",),
    "transforms.resizing": ("Resize", "Subsample"),
    "transforms.noise": ("GaussianNoise", "PoissonNoise"),
    "transforms.image_file": ("read_image", "write_image"),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"cropfeed.{module}"), name)
    raise AttributeError(f"module 'cropfeed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
