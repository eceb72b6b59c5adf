"""Draws docs/speed.svg from docs/performance.md, so that the figures stand once: python -m benchmarks.chart

It takes the first table whose second column is "samples/s". A bar's label is the row's first cell, up to any colon.
Rows that begin with "cropfeed" are coloured, and one that begins with "the upper bound" is left out.
"""

import re
import textwrap
from html import escape

from benchmarks.children import PROJECT

PAGE, CHART = PROJECT / "docs/performance.md", PROJECT / "docs/speed.svg"
TITLE = "Samples a second for super-resolution ×4"
LONGEST_LABEL = 40
WIDTH, TOP, ROW, BAR, BARS_START, LONGEST_BAR = 800, 52, 28, 18, 316, 408
# The chart has its own background, because a page's colours need not be those that the browser prefers.
STYLE = (
    "text{font:14px system-ui,Helvetica,Arial,sans-serif;fill:#1f2328}.title{font-size:16px;font-weight:600}"
    ".card{fill:#fff;stroke:#d1d9e0}.ours{fill:#0969da}.peer{fill:#8c959f}"
    "@media(prefers-color-scheme:dark){text{fill:#e6edf3}.card{fill:#0d1117;stroke:#3d444d}.ours{fill:#4493f8}}"
)


def read_bars(page: str) -> list[tuple[str, int]]:
    """Gives each label and rate, the fastest first."""
    table = re.search(r"^\|[^|\n]*\| samples/s \|.*\n\|[-:| ]+\n((?:\|.*\n?)+)", page, re.MULTILINE)
    if not table:
        raise ValueError('The page has no table whose second column is "samples/s".')
    bars = []
    for row in table[1].splitlines():
        name, rate = (cell.strip(" *") for cell in row.split("|")[1:3])
        if not name.lower().startswith("the upper bound"):
            label = re.sub("[`*]", "", name.partition(":")[0])
            bars.append((textwrap.shorten(label, LONGEST_LABEL, placeholder="…"), int(rate.replace(",", ""))))
    return sorted(bars, key=lambda bar: -bar[1])


def draw(bars: list[tuple[str, int]]) -> str:
    height, fastest = TOP + ROW * len(bars) + 10, max(rate for _, rate in bars)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">',
        f"<title>{TITLE}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="card" x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6"/>',
        f'<text class="title" x="{WIDTH // 2}" y="32" text-anchor="middle">{TITLE}</text>',
    ]
    for number, (label, rate) in enumerate(bars):
        top, length = TOP + ROW * number, max(round(LONGEST_BAR * rate / fastest), 1)
        kind, baseline = "ours" if label.startswith("cropfeed") else "peer", top + BAR - 4
        lines += [
            f'<text x="{BARS_START - 10}" y="{baseline}" text-anchor="end">{escape(label)}</text>',
            f'<rect class="{kind}" x="{BARS_START}" y="{top}" width="{length}" height="{BAR}"/>',
            f'<text x="{BARS_START + length + 8}" y="{baseline}">{rate:,}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(draw(read_bars(PAGE.read_text("utf-8"))), "utf-8")
