"""A labelled picture of inputs beside their targets, as the loader serves them."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cropfeed.loader.dataset import Dataset

_WIDEST = 1600
_LEAST_SIDE = 128
_GAP, _LABEL_HEIGHT = 10, 18


def draw_sheet(data: Dataset, options: dict[str, Any]) -> bytes:
    """The PNG of the first training batch. Stacked inputs stand side by side, each enlarged to its target's size."""
    manifest = data.catalog.manifest
    serves_pairs = all("outputs" not in split.manifest.loader_defaults for split in data.catalog.splits)
    has_input = "input" in manifest.channels or options.get("degrade") or serves_pairs
    outputs = {name: name for name in ("input", "target", "key") if name != "input" or has_input}
    batch = data.batches(**options, dtype="uint8", outputs=outputs)[0]
    channels, (height, width) = manifest.channels["target"], batch["target"].shape[1:3]
    zoom = -(-_LEAST_SIDE // max(height, width))
    size = (width * zoom, height * zoom)
    inputs = batch["input"].shape[3] // channels if has_input else 0
    cell = ((inputs + 1) * (size[0] + 2) + _GAP, size[1] + _LABEL_HEIGHT + _GAP)
    columns = max(1, min(len(batch["key"]), _WIDEST // cell[0]))
    sheet = Image.new(
        "RGB",
        (columns * cell[0] + _GAP, -(-len(batch["key"]) // columns) * cell[1] + 2 * _GAP + _LABEL_HEIGHT),
        "white",
    )
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    shapes = " beside ".join(f"{role} {batch[role].shape[1:]}" for role in ("input", "target") if role in batch)
    pen.text((_GAP, _GAP), f"{manifest.recipe}: {shapes}", "black", font)
    for number, key in enumerate(batch["key"]):
        left, top = _GAP + number % columns * cell[0], 2 * _GAP + _LABEL_HEIGHT + number // columns * cell[1]
        parts = np.dsplit(batch["input"][number], inputs) if inputs else []
        for place, part in enumerate([*parts, batch["target"][number]]):
            picture = Image.fromarray(np.ascontiguousarray(part[..., 0] if channels == 1 else part))
            sheet.paste(picture.resize(size, Image.Resampling.NEAREST), (left + place * (size[0] + 2), top))
        label = ascii(str(key))[1:-1]
        while font.getlength(label) > cell[0] - _GAP:
            label = "..." + label[4:]
        pen.text((left, top + size[1] + 2), label, "black", font)
    sheet.save(png := io.BytesIO(), "PNG", compress_level=1)
    return png.getvalue()
