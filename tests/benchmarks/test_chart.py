"""The chart shows the table of docs/performance.md."""

from xml.etree import ElementTree

from benchmarks.chart import CHART, LONGEST_BAR, PAGE, draw, read_bars

TABLES = """
| folder | holds |
|---|---|
| `photos/` | 96 |

| loader | samples/s | MB |
|---|---:|---:|
| `a` & <b>: a long account of it | 1,000 | 1 |
| cropfeed, NumPy | 4,000 | 2 |
| the upper bound: a copy | 9,000 | 3 |

| other | samples/s |
|---|---:|
| later | 5 |
"""


def test_the_committed_chart_matches_the_table() -> None:
    assert CHART.read_text("utf-8") == draw(read_bars(PAGE.read_text("utf-8"))), "Run python -m benchmarks.chart"


def test_bars_are_in_proportion_and_labels_stay_text() -> None:
    chart = ElementTree.fromstring(draw(read_bars(TABLES)))
    assert [text.text for text in chart.findall("{*}text")[1:]] == ["cropfeed, NumPy", "4,000", "a & <b>", "1,000"]
    bars = [(bar.get("class"), int(bar.attrib["width"])) for bar in chart.findall("{*}rect")[1:]]
    assert bars == [("ours", LONGEST_BAR), ("peer", LONGEST_BAR / 4)]
