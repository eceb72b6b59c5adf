"""An audit's result as the body of an HTML page."""

from collections.abc import Callable, Iterator
from functools import cache
from html import escape
from itertools import pairwise

from cropfeed.cli.pages import picture
from cropfeed.pipelines.audit.examine import main_picture, middle_input
from cropfeed.pipelines.scan import DatasetVersion
from cropfeed.records.reader import SplitReader
from cropfeed.results import AuditResult, Finding

_MOST_OF_A_KIND = 50
_MOST_PICTURES = 6
_THUMBNAIL_SIDE = 176

_Opener = Callable[[str | None, str], SplitReader]
"""From the name of an `--against` dataset, or None for OUT, and a split."""


def page_body(result: AuditResult, datasets: dict[str | None, DatasetVersion]) -> list[str]:
    """The pictures come from `datasets` as they were audited, even if a build has changed them since."""

    @cache
    def open_split(against: str | None, name: str) -> SplitReader:
        return SplitReader(datasets[against].storage, datasets[against].manifest(), name)

    role = datasets[None].manifest().main_role
    summary, histograms = result["summary"], result["histograms"]
    splits = ", ".join(f"{count:,} in {name}" for name, count in summary["splits"].items())
    against = f" Also compared with {', '.join(summary['against'])}." if summary["against"] else ""
    advice = f"Fixing it leaves out {summary['to_exclude']:,}." if result["findings"] else "Nothing was found."
    parts = [
        f"<p>{summary['examples']:,} examples: {escape(splits)}.{escape(against)} {advice}</p>",
        f'<nav class="row">{"".join(_count(kind, count) for kind, count in summary["counts"].items())}</nav>',
        '<div class="row">',
        _histogram(f"Shorter side of the {role}s, in pixels", **histograms["shorter_side"]),
        _histogram(f"Mean brightness of the {role}s", **histograms["brightness"]),
        "</div>",
    ]
    for kind in (kind for kind, count in summary["counts"].items() if count):
        parts += _section(kind, [found for found in result["findings"] if found["kind"] == kind], open_split)
    return parts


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
        images = {where: main_picture(stored, row)}
        if len(examples) == 1 and len(stored.manifest.channels) > 1:
            images = {f"{where} input": middle_input(stored, row), f"{where} target": images[where]}
        mark = ' <b class="out">leave out</b>' if key in excluded and not place["against"] else ""
        for label, image in images.items():
            caption = f"{escape(key)}<br>{escape(label)}, {image.shape[1]}×{image.shape[0]}{mark}"
            yield f"<figure>{picture(image, key, _THUMBNAIL_SIDE)}<figcaption>{caption}</figcaption></figure>"
    if len(examples) > len(shown):
        yield f"<p>and {len(examples) - len(shown):,} more</p>"
