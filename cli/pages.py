"""What the HTML pages share. Each is one file, with no scripts and no outside addresses."""

import base64
from collections.abc import Iterable
from html import escape
from pathlib import Path

import cv2
import numpy as np

from cropfeed.errors import Error, explain_os_errors
from cropfeed.storage.addresses import safe_to_show
from cropfeed.transforms.compare.thumbnails import as_picture
from cropfeed.transforms.image import Image

_STYLE = """
:root { color-scheme: light dark; --soft: #8882; --line: #8885; --bar: #4a7fc1; --alarm: #d1493f }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin-bottom: 0 }
h2 { font-size: 1.15rem; margin-top: 2rem }
.row { display: flex; flex-wrap: wrap; gap: .75rem }
.count { flex: 1 0 7rem; padding: .6rem 1rem; border-radius: 6px; background: var(--soft); color: inherit;
  text-decoration: none }
.count b { display: block; font-size: 1.6rem }
a.count b, .out { color: var(--alarm) }
.out { display: block }
.histogram { flex: 1 1 26rem }
.bars { display: flex; align-items: end; gap: 2px; height: 8rem; margin: 1rem 0 1.5rem; font-size: 11px }
.bars div { flex: 1; max-width: 5rem; position: relative; background: var(--bar) }
.bars span, .bars small { position: absolute; font-size: inherit; white-space: nowrap }
.bars span { bottom: 100%; width: 100%; text-align: center }
.bars small { top: 100%; opacity: .7 }
article { border-top: 1px solid var(--line); padding-bottom: .75rem }
figure { margin: 0; width: min-content; min-width: 176px; font-size: 12px }
img { display: block; outline: 1px solid var(--line); margin-bottom: .25rem }
"""


def check_page_path(path: str) -> None:
    """Call this before a long job, and not after it."""
    if Path(path).is_dir() or not Path(path).parent.is_dir():
        raise Error(f"Cannot write --html {safe_to_show(path)}. Give the name of a file in a local folder that exists.")


def save_page(path: str, title: str, body: Iterable[str]) -> None:
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">",
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
    ]
    with explain_os_errors():
        Path(path).write_text("\n".join([*parts, *body, "</html>\n"]), "utf-8", "backslashreplace")


def picture(image: Image, name: str, side: int, is_exact: bool = False) -> str:
    """Scales the longer side to `side`. An exact picture is a PNG, and is enlarged without smoothing."""
    width, height = (max(1, round(own * side / max(image.shape[:2]))) for own in image.shape[1::-1])
    how = cv2.INTER_NEAREST if is_exact else cv2.INTER_AREA
    scaled = np.atleast_3d(cv2.resize(as_picture(image), (width, height), interpolation=how))
    eight_bits = (scaled // 256 ** (scaled.itemsize - 1)).astype(np.uint8)
    kind, options = ("png", []) if is_exact else ("jpeg", [cv2.IMWRITE_JPEG_QUALITY, 80])
    data = base64.b64encode(cv2.imencode(f".{kind}", eight_bits[..., ::-1], options)[1].data).decode()
    return f'<img width="{width}" height="{height}" alt="{escape(name)}" src="data:image/{kind};base64,{data}">'
