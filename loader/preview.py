"""Draws a labelled picture of inputs beside their targets, as the loader serves them."""

import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cropfeed import checks
from cropfeed.loader.fill import BatchFiller, make_filler
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.options import TrainOptions, usual_crop
from cropfeed.loader.outputs import Outputs, role_of
from cropfeed.loader.steps import Steps
from cropfeed.records.manifest import Manifest
from cropfeed.transforms.compare.thumbnails import shown_channels, unstacked

_WIDEST = 1600
_LEAST_SIDE = 128
_MOST_SHOWN_WHOLE = 5
_MOST_SAMPLES, _MOST_FRAMES = 16, 5
_GAP, _LABEL_HEIGHT = 10, 18


def usual_options(mixture: Mixture, scale: int | None = None) -> dict[str, Any]:
    """Returns training options that suit any dataset."""
    splits = mixture.splits
    shortest = min(split.shortest_side() for split in splits)
    crop = usual_crop(shortest, checks.whole_number("scale", scale or mixture.manifest.scale, 1, 64))
    return {"crop": crop, "batch_size": 16, "small": "skip", "split": splits[0].name, "scale": scale}


def draw_preview(mixture: Mixture, options: dict[str, Any]) -> bytes:
    """Returns a PNG of the first training batch. Stacked inputs stand side by side, enlarged to the target's size."""
    manifest = mixture.manifest
    serves_pairs = all("outputs" not in split.manifest.loader_defaults for split in mixture.splits)
    has_input = "input" in manifest.channels or options.get("degrade") or serves_pairs
    roles = ["input"] * bool(has_input) + ["target"] * manifest.has_target
    outputs: Any = (*roles, "key")
    filler = make_filler(mixture, TrainOptions(**options, dtype="uint8", outputs=outputs))
    batch = filler.fill(Steps(0, 0, None, filler.settings.batch_size, (0, 1), "serve"), 0)
    return _draw({role: batch[role] for role in roles}, batch["key"], manifest)


def draw_first_step(filler: BatchFiller, steps: Steps) -> bytes | None:
    """Returns a PNG of the images that a loader serves in the first of these steps, if it serves any."""
    settings = filler.settings
    names = sorted(name for name in settings.outputs.names if role_of(name))
    formats = {
        role: form._replace(dtype="uint8", levels=((0,), (255,)), layout="NHWC")
        for role, form in settings.formats.items()
    }
    if not names or steps.count == 0:
        return None
    shown = replace(settings, formats=formats, outputs=Outputs((*names, "key")), converts_later=False)
    batch = BatchFiller(filler.mixture, shown).fill(steps, 0)
    # A transform may give a list of pixels, which is no picture.
    images = {name: batch[name][:_MOST_SAMPLES] for name in names if batch[name].ndim > 3}
    return _draw(images, batch["key"][:_MOST_SAMPLES], filler.mixture.manifest) if images else None


def _draw(batch: dict[str, np.ndarray], keys: np.ndarray, manifest: Manifest) -> bytes:
    pictures = [picture for name, images in batch.items() for picture in _pictures(images, name, manifest)]
    height, width = max(picture.shape[1:3] for picture in pictures)
    zoom = min(-(-_LEAST_SIDE // max(height, width)), max(_WIDEST / len(pictures), _LEAST_SIDE * 2) / width)
    size = (max(1, round(width * zoom)), max(1, round(height * zoom)))
    cell = (len(pictures) * (size[0] + 2) + _GAP, size[1] + _LABEL_HEIGHT + _GAP)
    columns = max(1, min(len(keys), _WIDEST // cell[0]))
    canvas = Image.new(
        "RGB",
        (columns * cell[0] + _GAP, -(-len(keys) // columns) * cell[1] + 2 * _GAP + _LABEL_HEIGHT),
        "white",
    )
    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(12)
    shapes = " beside ".join(f"{name} {images.shape[1:]}" for name, images in batch.items())
    pen.text((_GAP, _GAP), f"{manifest.recipe}: {shapes}", "black", font)
    for number, key in enumerate(keys):
        left, top = _GAP + number % columns * cell[0], 2 * _GAP + _LABEL_HEIGHT + number // columns * cell[1]
        for place, part in enumerate(images[number] for images in pictures):
            picture = Image.fromarray(np.ascontiguousarray(part[..., 0] if part.shape[2] == 1 else part))
            canvas.paste(picture.resize(size, Image.Resampling.NEAREST), (left + place * (size[0] + 2), top))
        label = ascii(str(key))[1:-1]
        while font.getlength(label) > cell[0] - _GAP:
            label = "..." + label[4:]
        pen.text((left, top + size[1] + 2), label, "black", font)
    canvas.save(png := io.BytesIO(), "PNG", compress_level=1)
    return png.getvalue()


def _pictures(batch: np.ndarray, name: str, manifest: Manifest) -> Iterator[np.ndarray]:
    """Gives grey and RGB batches. An alpha or a mask stands beside its picture. Of many bands, it takes three."""
    parts = (manifest.stacked_inputs if name == "input" else None) or [manifest.channels["target"]]
    frames = [
        images
        for frame in (batch.swapaxes(0, 1) if batch.ndim == 5 else [batch])
        for images in (
            [frame] if frame.shape[3] % sum(parts) else unstacked(frame, parts * (frame.shape[3] // sum(parts)))
        )
    ]
    for images in frames[:: -(-len(frames) // _MOST_FRAMES)]:
        channels = range(images.shape[3])
        shown = channels[shown_channels(len(channels))]
        yield images[..., shown]
        yield from (images[..., [one]] for one in channels if one not in shown and len(channels) <= _MOST_SHOWN_WHOLE)
