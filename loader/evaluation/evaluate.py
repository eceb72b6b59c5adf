"""`cropfeed.evaluate`."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.loader.dataset import open_for
from cropfeed.loader.evaluation.running import as_function, run_on_image
from cropfeed.loader.evaluation.scores import Score, Scores, result_names, score_example
from cropfeed.loader.fill import make_filler
from cropfeed.loader.front_ends.numpy_batches import Batches
from cropfeed.loader.mixture import Addresses
from cropfeed.loader.options import CachedEvalOptions
from cropfeed.transforms.codecs.files import write_image
from cropfeed.transforms.tensors import as_integers
from cropfeed.transforms.threads import map_in_order, usable_cores

if TYPE_CHECKING:
    from cropfeed.loader.options import Degrade

_MOST_THREADS = 8
"""Each holds a whole result."""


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
) -> Scores:
    """Runs a model on every whole input of a split, and scores the results as the papers do.

        scores = cropfeed.evaluate(model, "data/set5", y=True, shave=4)

    `model` is a Keras or PyTorch model, or a function of an NHWC float32 batch. It takes and gives values on 0..1.
    `split`, `degrade` and `frames` are those of `eval_dataset`, and `y` and `shave` are those of `psnr`.
    With `tile`, the model sees squares of so many input pixels, each with `overlap` more on every side.
    `pad_to` mirrors the input at its bottom and right, to make its sides multiples of that.
    `save` is a folder that gets the results as PNG files.
    """
    tile = None if tile is None else checks.whole_number("tile", tile, 1)
    overlap, pad_to = checks.whole_number("overlap", overlap), checks.whole_number("pad_to", pad_to, 1, 4096)
    options = CachedEvalOptions(split=split, degrade=degrade, frames=frames)
    mixture = open_for(path, options)
    # A dataset of the recipe compress stores no input, and its model is given the target.
    is_own_input = degrade is None and mixture.manifest.recipe == "compress"
    options = replace(options, outputs=("target" if is_own_input else "input", "target", "key"))
    names = result_names(mixture.keys)
    files = {} if save is None else _files(Path(save), names)
    numbers = {key: number for number, key in enumerate(mixture.keys)}

    def run(function: Callable[..., Any]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        for (given,), (target,), (key,) in Batches(make_filler(mixture, options)):
            yield str(key), run_on_image(function, given, target.shape, tile, overlap, pad_to), target

    def finish(example: tuple[str, np.ndarray, np.ndarray]) -> tuple[str, Score]:
        key, result, target = example
        if np.isnan(result).any():
            raise Error(f"The model's result for {key} holds NaN.")
        stored, row = mixture.locate(numbers[key])
        depth = np.dtype(f"u{stored.index.rows[row]['target/itemsize']}").type
        result, target = (as_integers(image, (0, 1), depth) for image in (result, target))
        if files:
            write_image(files[key], result)
        return key, score_example(key, result, target, y, shave)

    # The model runs in this thread, while others score its earlier results.
    threads = min(usable_cores(), _MOST_THREADS)
    with as_function(model) as function:
        return Scores.of(dict(map_in_order(finish, run(function), threads, ahead=threads)))


def _files(folder: Path, names: dict[str, str]) -> dict[str, Path]:
    for key, name in names.items():
        if os.path.isabs(name) or ".." in Path(name).parts:
            raise Error(f"The key {key} would be saved outside {folder}. Leave out save.")
    return {key: folder / f"{name}.png" for key, name in names.items()}
