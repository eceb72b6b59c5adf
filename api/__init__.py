"""Fast, exactly paired training crops for image and video restoration.

    cropfeed.build("sr", "photos", "data/x4", scale=4)
    train = cropfeed.train_dataset("data/x4", crop=192, batch_size=16)

Names are imported when first used, so that loading needs no Beam and building needs no TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cropfeed.errors import BadExample, BadExamples, DamagedDataset, Error
from cropfeed.results import AuditResult, BuildReport, Finding, Statistics

if TYPE_CHECKING:
    from cropfeed.loader.dataset import Dataset, eval_dataset, open, train_dataset
    from cropfeed.loader.evaluation.evaluate import evaluate
    from cropfeed.loader.evaluation.scores import Score, Scores
    from cropfeed.loader.front_ends.numpy_batches import Batches
    from cropfeed.loader.mixture import Task
    from cropfeed.loader.outputs import to_float
    from cropfeed.pipelines.audit import audit
    from cropfeed.pipelines.build import build
    from cropfeed.pipelines.convert import ConvertReport, convert
    from cropfeed.pipelines.copy import CopyReport, copy
    from cropfeed.pipelines.stats import stats
    from cropfeed.records.output import clean
    from cropfeed.records.verify import verify
    from cropfeed.transforms.codecs.files import read_image, write_image
    from cropfeed.transforms.compare.metrics import psnr, ssim
    from cropfeed.transforms.degrade.base import Clip, Degradation
    from cropfeed.transforms.degrade.blur import Blur
    from cropfeed.transforms.degrade.chain import OneOf
    from cropfeed.transforms.degrade.jpeg import Jpeg
    from cropfeed.transforms.degrade.noise import GaussianNoise, PoissonNoise
    from cropfeed.transforms.degrade.presets import RealBasicVSR, RealESRGAN
    from cropfeed.transforms.degrade.resize import Resize, Subsample
    from cropfeed.transforms.degrade.sharpen import Sharpen
    from cropfeed.transforms.degrade.video_codec import VideoCodec

__version__ = "0.1.0"

_MODULES = {
    "loader.dataset": ("Dataset", "eval_dataset", "open", "train_dataset"),
    "loader.evaluation.evaluate": ("evaluate",),
    "loader.evaluation.scores": ("Score", "Scores"),
    "loader.front_ends.numpy_batches": ("Batches",),
    "loader.mixture": ("Task",),
    "loader.outputs": ("to_float",),
    "pipelines.audit": ("audit",),
    "pipelines.build": ("build",),
    "pipelines.convert": ("ConvertReport", "convert"),
    "pipelines.copy": ("CopyReport", "copy"),
    "pipelines.stats": ("stats",),
    "records.output": ("clean",),
    "records.verify": ("verify",),
    "transforms.codecs.files": ("read_image", "write_image"),
    "transforms.compare.metrics": ("psnr", "ssim"),
    "transforms.degrade.base": ("Clip", "Degradation"),
    "transforms.degrade.blur": ("Blur",),
    "transforms.degrade.chain": ("OneOf",),
    "transforms.degrade.jpeg": ("Jpeg",),
    "transforms.degrade.noise": ("GaussianNoise", "PoissonNoise"),
    "transforms.degrade.presets": ("RealBasicVSR", "RealESRGAN"),
    "transforms.degrade.resize": ("Resize", "Subsample"),
    "transforms.degrade.sharpen": ("Sharpen",),
    "transforms.degrade.video_codec": ("VideoCodec",),
}

__all__ = [
    "AuditResult",
    "BadExample",
    "BadExamples",
    "Batches",
    "Blur",
    "BuildReport",
    "Clip",
    "ConvertReport",
    "CopyReport",
    "DamagedDataset",
    "Dataset",
    "Degradation",
    "Error",
    "Finding",
    "GaussianNoise",
    "Jpeg",
    "OneOf",
    "PoissonNoise",
    "RealBasicVSR",
    "RealESRGAN",
    "Resize",
    "Score",
    "Scores",
    "Sharpen",
    "Statistics",
    "Subsample",
    "Task",
    "VideoCodec",
    "audit",
    "build",
    "clean",
    "convert",
    "copy",
    "eval_dataset",
    "evaluate",
    "open",
    "psnr",
    "read_image",
    "ssim",
    "stats",
    "to_float",
    "train_dataset",
    "verify",
    "write_image",
]

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("keras", "torch"):
            return import_module(f"cropfeed.{name}")
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"cropfeed.{module}"), name)
        raise AttributeError(f"module 'cropfeed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
