"""`cropfeed.evaluate`."""

import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cropfeed import checks
from cropfeed.errors import Error, explain_os_errors
from cropfeed.loader.dataset import open_for
from cropfeed.loader.evaluation.rounding import round_into
from cropfeed.loader.evaluation.running import as_function, run_on_image
from cropfeed.loader.evaluation.scores import Score, Scores, result_names, score_example
from cropfeed.loader.fill import make_filler
from cropfeed.loader.front_ends.numpy_batches import Batches
from cropfeed.loader.mixture import Addresses
from cropfeed.loader.options import CachedEvalOptions
from cropfeed.records.encodings import MOST_PNG_CHANNELS
from cropfeed.transforms.image import Image
from cropfeed.transforms.threads import map_in_order, usable_cores

if TYPE_CHECKING:
    from cropfeed.loader.options import Degrade

_MOST_THREADS = 8
"""Each holds a whole result."""

_Result = tuple[str, Image, np.ndarray | None]
"""A key, the model's result, and the target if there is one."""


def evaluate(
    model: Callable[..., Any],
    path: Addresses,
    split: str | None = None,
    y: bool = False,
    shave: int = 0,
    tile: int | None = None,
    overlap: int = 16,
    pad_to: int = 1,
    save: str | os.PathLike[str] | None = None,
    *,
    degrade: "Degrade | None" = None,
    frames: int | None = None,
    scale: int | None = None,
) -> Scores:
    """Runs a model on every whole input of a split, and scores the results as the papers do.

        scores = cropfeed.evaluate(model, "data/set5", y=True, shave=4)

    `model` is a Keras or PyTorch model, or a function of an NHWC float32 batch. It takes and gives values on 0..1.
    `split`, `degrade`, `frames` and `scale` are those of `eval_dataset`, and `y` and `shave` are those of `psnr`.
    With `tile`, the model sees squares of so many input pixels, each with `overlap` more on every side.
    `pad_to` mirrors the input at its bottom and right, to make its sides multiples of that.
    `save` is a folder that gets the results as PNG files, or as NPY files if they have over four channels.
    A dataset of inputs alone needs `save`, and gives no scores.
    """
    tile = None if tile is None else checks.whole_number("tile", tile, 1)
    overlap, pad_to = checks.whole_number("overlap", overlap), checks.whole_number("pad_to", pad_to, 1, 4096)
    scale = None if scale is None else checks.whole_number("scale", scale, 1, 64)
    options = CachedEvalOptions(split=split, degrade=degrade, frames=frames, scale=scale)
    mixture = open_for(path, options)
    # A dataset of the recipe compress stores no input, and its model is given the target.
    is_own_input = degrade is None and scale is None and mixture.manifest.recipe == "compress"
    has_target, role = mixture.manifest.has_target, mixture.manifest.main_role
    if not has_target and save is None:
        raise Error("This dataset holds inputs alone, so its results cannot be scored. Give save, a folder for them.")
    given: Any = "target" if is_own_input else "input"
    options = replace(options, outputs=(given, "key", "target") if has_target else (given, "key"))
    names = result_names(mixture.keys)
    files = {} if save is None else _files(Path(save), names)
    numbers = {key: number for number, key in enumerate(mixture.keys)}

    def run(function: Callable[..., Any]) -> Iterator[_Result]:
        for (given,), (key,), *targets in Batches(make_filler(mixture, options)):
            target = targets[0][0] if targets else None
            factor = mixture.manifest.scale if target is None else len(target) // len(given)
            channels = None if target is None else target.shape[2]
            stored, row = mixture.locate(numbers[key])
            depth = np.dtype(f"u{stored.index.rows[row][f'{role}/itemsize']}")
            result = run_on_image(function, given, factor, channels, depth, tile, overlap, pad_to)
            if result is None:
                raise Error(f"The model's result for {key} holds NaN.")
            yield str(key), result, target

    def finish(example: _Result) -> tuple[str, Score | None]:
        key, result, target = example
        if files:
            _save(files[key], result)
        if target is None:
            return key, None
        round_into(pixels := np.empty_like(result), target)
        return key, score_example(key, result, pixels, y, shave)

    # The model runs in this thread, while others score its earlier results.
    threads = min(usable_cores(), _MOST_THREADS)
    with as_function(model) as function:
        finished = map_in_order(finish, run(function), threads, ahead=threads)
        return Scores.of({key: score for key, score in finished if score})


def _files(folder: Path, names: dict[str, str]) -> dict[str, Path]:
    for key, name in names.items():
        if os.path.isabs(name) or ".." in Path(name).parts:
            raise Error(f"The key {key} would be saved outside {folder}. Leave out save.")
    return {key: folder / name for key, name in names.items()}


def _save(stem: Path, image: Image) -> None:
    import imagecodecs

    with explain_os_errors():
        stem.parent.mkdir(parents=True, exist_ok=True)
        if image.shape[2] <= MOST_PNG_CHANNELS:
            # This is ten times as fast as the default, for files that are about a tenth larger.
            file = imagecodecs.png_encode(image, level=1, strategy=zlib.Z_RLE, filter=imagecodecs.PNG.FILTER.UP)
            Path(f"{stem}.png").write_bytes(file)
        else:
            np.save(f"{stem}.npy", image)
