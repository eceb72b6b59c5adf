"""An audit's result as one HTML page, with no scripts and no outside addresses."""

import base64
from collections.abc import Callable, Iterator
from functools import cache
from html import escape
from itertools import pairwise

import cv2
import numpy as np

from cropfeed.pipelines.audit.examine import middle_input
from cropfeed.pipelines.scan import DatasetVersion
from cropfeed.records.reader import SplitReader
from cropfeed.results import AuditResult, Finding
from cropfeed.transforms.image import Image

_MOST_OF_A_KIND = 50
_MOST_PICTURES = 6
_THUMBNAIL_SIDE = 176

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
figure { margin: 0; width: 176px; font-size: 12px }
img { display: block; outline: 1px solid var(--line); margin-bottom: .25rem }
"""

_Opener = Callable[[str | None, str], SplitReader]
"""From the name of an `--against` dataset, or None for OUT, and a split."""


def render_page(out: str, result: AuditResult, datasets: dict[str | None, DatasetVersion]) -> str:
    """The pictures come from `datasets` as they were audited, even if a build has changed them since."""

    @cache
    def open_split(against: str | None, name: str) -> SplitReader:
        return SplitReader(datasets[against].storage, datasets[against].manifest(), name)

    summary, histograms = result["summary"], result["histograms"]
    splits = ", ".join(f"{count:,} in {name}" for name, count in summary["splits"].items())
    against = f" Also compared with {', '.join(summary['against'])}." if summary["against"] else ""
    advice = f"Fixing it leaves out {summary['to_exclude']:,}." if result["findings"] else "Nothing was found."
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">",
        f"<title>Audit of {escape(out)}</title><style>{_STYLE}</style><h1>Audit of {escape(out)}</h1>",
        f"<p>{summary['examples']:,} examples: {escape(splits)}.{escape(against)} {advice}</p>",
        f'<nav class="row">{"".join(_count(kind, count) for kind, count in summary["counts"].items())}</nav>',
        '<div class="row">',
        _histogram("Shorter side of the targets, in pixels", **histograms["shorter_side"]),
        _histogram("Mean brightness of the targets", **histograms["brightness"]),
        "</div>",
    ]
    for kind in (kind for kind, count in summary["counts"].items() if count):
        parts += _section(kind, [found for found in result["findings"] if found["kind"] == kind], open_split)
    return "\n".join([*parts, "</html>\n"])


def _count(kind: str, count: int) -> str:
    content = f"<b>{count:,}</b>{kind}"
    return f'<a class="count" href="#{kind}">{content}</a>' if count else f'<div class="count">{content}</div>'


def _histogram(title: str, edges: list[int], counts: list[int]) -> str:
    bars = (
        f'<div style="height:{count / max(counts):.1%}" title="{low} to {high - 1}">'
        f"<span>{f'{count:,}' if count else ''}</span><small>{low}</small></div>"
        for (low, high), count in zip(pairwise(edges), counts, strict=True)
    )
    return f'<section class="histogram"><h2>{title}</h2><div class="bars">{"".join(bars)}</div></section>'


def _section(kind: str, findings: list[Finding], open_split: _Opener) -> Iterator[str]:
    yield f'<h2 id="{kind}">{kind.capitalize()}: {len(findings):,}</h2>'
    for finding in findings[:_MOST_OF_A_KIND]:
        figures = "".join(_figures(finding, open_split))
        yield f'<article><p>{escape(finding["detail"])}</p><div class="row">{figures}</div></article>'
    if len(findings) > _MOST_OF_A_KIND:
        yield f"<p>And {len(findings) - _MOST_OF_A_KIND:,} more, which --json lists.</p>"


def _figures(finding: Finding, open_split: _Opener) -> Iterator[str]:
    examples, excluded = list(zip(finding["keys"], finding["places"], strict=True)), set(finding["exclude"])
    # Each split's first example is among those shown, or many training copies would crowd out the one that leaked.
    firsts = {(place["against"], place["split"]): number for number, (_, place) in list(enumerate(examples))[::-1]}
    shown = sorted(list(dict.fromkeys([*firsts.values(), *range(len(examples))]))[:_MOST_PICTURES])
    for key, place in (examples[number] for number in shown):
        stored, row = open_split(place["against"], place["split"]), place["row"]
        where = " of ".join(filter(None, (place["split"], place["against"])))
        images = {where: stored.view(row, "target")}
        if len(examples) == 1 and "input" in stored.manifest.channels:
            images = {f"{where} input": middle_input(stored, row), f"{where} target": images[where]}
        mark = ' <b class="out">leave out</b>' if key in excluded and not place["against"] else ""
        for label, image in images.items():
            caption = f"{escape(key)}<br>{escape(label)}, {image.shape[1]}×{image.shape[0]}{mark}"
            yield f"<figure>{_thumbnail(image, key)}<figcaption>{caption}</figcaption></figure>"
    if len(examples) > len(shown):
        yield f"<p>and {len(examples) - len(shown):,} more</p>"


def _thumbnail(image: Image, name: str) -> str:
    """Of one size for an input and its target, whatever the scale."""
    width, height = (max(1, round(side * _THUMBNAIL_SIDE / max(image.shape[:2]))) for side in image.shape[1::-1])
    small = np.atleast_3d(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA))
    eight_bits = (small // 256 ** (small.itemsize - 1)).astype(np.uint8)
    data = base64.b64encode(cv2.imencode(".jpg", eight_bits[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1].data)
    return f'<img width="{width}" height="{height}" alt="{escape(name)}" src="data:image/jpeg;base64,{data.decode()}">'
