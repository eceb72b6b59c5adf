"""`cropfeed score`: pairs a folder of results with a dataset's targets, and shows their scores."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from html import escape

import cv2
import numpy as np

from cropfeed.cli.display import say, say_rows
from cropfeed.cli.pages import check_page_path, picture, save_page
from cropfeed.errors import BadExample, Error, explain_os_errors
from cropfeed.loader.evaluation.scores import Score, Scores, result_names, score_example
from cropfeed.loader.mixture import Mixture, read_manifests
from cropfeed.pipelines.sources.listing import is_hidden, suffix_of
from cropfeed.records.templates import composed
from cropfeed.storage.addresses import safe_to_show
from cropfeed.storage.local import LocalStorage
from cropfeed.transforms.codecs.decode import IMAGE_SUFFIXES, Decoding, decode
from cropfeed.transforms.codecs.files import read_image
from cropfeed.transforms.image import Image
from cropfeed.transforms.threads import map_in_order, usable_cores

_MOST_ROWS = 20
_MOST_CASES = 12
_PICTURE_SIDE = 280
_DETAIL_SIDE = 70

_Loader = Callable[[str], tuple[Image, Image]]
"""From a key to its result and its target."""


def score_and_show(
    results: str, out: str, split: str | None, y: bool, shave: int, as_json: bool, html: str | None
) -> None:
    if html is not None:
        check_page_path(html)
    if not os.path.isdir(results):
        raise Error(f"RESULTS {safe_to_show(results)} is not a local folder. Give the folder that holds the images.")
    (stored,) = Mixture(read_manifests(out), split, "evaluation").splits
    if not stored.manifest.has_target:
        raise Error(f"{stored.storage.root} holds inputs alone, so there are no targets to score the results against.")
    folder, rows = LocalStorage(results), {key: row for row, key in enumerate(stored.index.keys())}
    with explain_os_errors():
        paths = [file.path for file in folder.walk("", lambda name: not is_hidden(f"{name}/"))]
    files = pair_results(list(rows), [one for one in paths if suffix_of(one) in IMAGE_SUFFIXES and not is_hidden(one)])

    def load(key: str) -> tuple[Image, Image]:
        target = stored.image(rows[key], "target")
        if target.shape[2] in (1, 3):
            return read_image(folder.address(files[key]), grey=target.shape[2] == 1), target
        try:
            with explain_os_errors():
                return decode(folder.read(files[key]), Decoding(keep_channels=True)), target
        except BadExample as error:
            raise Error(f"{folder.address(files[key])}: {error.text}") from None

    found = map_in_order(lambda key: score_example(key, *load(key), y, shave), rows, usable_cores())
    scores = Scores.of(dict(zip(rows, found, strict=True)))
    worst_first = sorted(scores.by_key, key=scores.by_key.__getitem__)
    protocol = f"{'on Y' if y else 'on all channels'}, without a border of {shave}"
    summary = f"{len(rows):,} example(s) of {stored.name}, {protocol}: {_text(scores)}"
    if as_json:
        by_key = {key: _fields(score) | {"result": files[key]} for key, score in scores.by_key.items()}
        print(json.dumps(_fields(scores) | {"by_key": by_key}, indent=2))
    else:
        say("From the worst to the best:")
        say_rows(([key, _text(scores.by_key[key])] for key in worst_first), _MOST_ROWS)
        say(summary)
    if html is not None:
        cases = (part for key in worst_first[:_MOST_CASES] for part in _case(key, scores.by_key[key], load))
        save_page(html, f"Scores of {results}", [f"<p>{escape(summary)}</p><h2>The worst cases</h2>", *cases])
        if not as_json:
            say(f"Saved {html}.")


def pair_results(keys: list[str], paths: list[str]) -> dict[str, str]:
    """Finds each key's result by name. Every key must have one, since the mean of only some is another test's score.

    A result may lie in more or fewer folders than its key names. All names may have one ending added.

    >>> pair_results(["val/1.jpg", "val/11.jpg"], ["x/1_EDSR.png", "x/11_EDSR.png"][::-1])
    {'val/1.jpg': 'x/1_EDSR.png', 'val/11.jpg': 'x/11_EDSR.png'}
    """
    names = {key: tuple(composed(name).split("/")) for key, name in result_names(keys).items()}
    by_tail = defaultdict(list)
    for path in sorted(paths):
        parts = tuple(composed(path).rpartition(".")[0].split("/"))
        for start in range(len(parts)):
            by_tail[parts[start:]].append(path)
    first = names[keys[0]][-1]
    endings = {tail[-1].removeprefix(first) for tail in by_tail if tail[-1].startswith(first)}
    endings = {ending for ending in endings if not ending[:1].isdigit()}
    complete = sorted(end for end in endings if all((name[-1] + end,) in by_tail for name in names.values()))
    if len(complete) > 1 and complete[0]:
        raise Error(f"RESULTS has names that end in {' and in '.join(complete)}. Keep only one kind in the folder.")
    ending = min(complete or endings or [""])
    found = {key: _nearest(key, (*name[:-1], name[-1] + ending), by_tail) for key, name in names.items()}
    files = {key: path for key, path in found.items() if path}
    if missing := [key for key in keys if key not in files]:
        example = "/".join(names[missing[0]]) + ending
        raise Error(f"{len(missing):,} example(s) have no result, such as {missing[0]}. Save it as {example}.png.")
    owners = {path: key for key, path in files.items()}
    for key, path in files.items():
        if owners[path] != key:
            raise Error(f"{path} could be the result of {key} or of {owners[path]}. Save each in its key's folder.")
    return files


def _nearest(key: str, parts: tuple[str, ...], by_tail: dict[tuple[str, ...], list[str]]) -> str | None:
    """Of the files with the right name, takes the one whose last folders agree best with the key's."""
    found = next((by_tail[parts[start:]] for start in range(len(parts)) if parts[start:] in by_tail), [])
    if len(found) > 1:
        raise Error(f"{found[0]} and {found[1]} could both be the result of {key}. Keep only one in RESULTS.")
    return found[0] if found else None


def _text(score: Score | Scores) -> str:
    return f"PSNR {score.psnr:.2f} dB, SSIM {score.ssim:.4f}"


def _fields(score: Score | Scores) -> dict[str, object]:
    """JSON has no infinity, which is the PSNR of equal images."""
    return {"psnr": score.psnr if math.isfinite(score.psnr) else None, "ssim": score.ssim}


def _case(key: str, score: Score, load: _Loader) -> Iterator[str]:
    """Shows both images whole, and enlarged where they differ most."""
    images = dict(zip(("result", "target"), load(key), strict=True))
    result, target = (image / np.float32(np.iinfo(image.dtype).max) for image in images.values())
    side = min(_DETAIL_SIDE, *target.shape[:2])
    errors = cv2.blur(np.square(result - target).sum(axis=2), (side, side), anchor=(0, 0))
    inside = errors[: len(errors) - side + 1, : errors.shape[1] - side + 1]
    top, left = divmod(int(inside.argmax()), inside.shape[1])
    yield f'<article><p>{escape(key)}: {_text(score)}</p><div class="row">'
    for role, image in images.items():
        yield f"<figure>{picture(image, key, _PICTURE_SIDE)}<figcaption>{role}</figcaption></figure>"
    for role, image in images.items():
        detail = picture(image[top : top + side, left : left + side], key, _PICTURE_SIDE, is_exact=True)
        yield f"<figure>{detail}<figcaption>{role} at x {left}, y {top}</figcaption></figure>"
    yield "</div></article>"
