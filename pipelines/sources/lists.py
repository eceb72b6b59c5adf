"""Reads the files of the options `list`, `exclude` and `pairs`, as editors and spreadsheets save them."""

import csv
import io
import json
import pathlib
import re

from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.options import Path
from cropfeed.pipelines.sources.selection import Line
from cropfeed.pipelines.sources.templates import composed
from cropfeed.transforms.codecs.decode import IMAGE_SUFFIXES
from cropfeed.transforms.video.frames import VIDEO_SUFFIXES

_DELIMITERS = ",;\t|"
_INPUT_COLUMN = re.compile(r"input[ _]?\d*")
# A path may hold spaces, so one that is in quotes or ends in a known suffix is taken whole.
_DELIMITED_NAME = re.compile(
    r'"((?:[^"]|"")*)"'
    r"|'([^']+)'(?=[\s,;]|$)"
    rf"|([^\t]*?\.(?:{'|'.join(sorted(IMAGE_SUFFIXES | VIDEO_SUFFIXES))})(?:#\d+)?)(?=[\s,;]|$)",
    re.IGNORECASE,
)
_COPY_MARK = re.compile(r" (\(\d+\)|(- )?copy( \d+)?)$", re.IGNORECASE)


def _read_text(name: str, path: Path) -> str:
    try:
        text = pathlib.Path(path).read_text("utf-8-sig", "surrogateescape")
    except OSError as error:
        raise Error(f"Cannot read {option(name)} {path}: {error.strerror}. Give the path of a text file.") from error
    if "\0" in text:
        raise Error(
            f"{option(name)} {path} is not UTF-8 text; it may be UTF-16, or a spreadsheet. Save it as UTF-8 text."
        )
    return text


def _as_path(name: str) -> str:
    return re.sub(r"(?<!:)/(\.?/)+", "/", name.strip().replace("\\", "/")).removeprefix("./")


def read_lines(name: str, path: Path) -> list[Line]:
    """The lines of a list that name something; or, for the JSON of an audit, the keys that it says to leave out."""
    text = _read_text(name, path)
    if name == "exclude" and re.match(r'\s*\{\s*"', text):
        try:
            keys = [key for found in json.loads(text)["findings"] for key in found["exclude"]]
            return [Line([composed(key)], is_exact=True) for key in dict.fromkeys(keys)]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Error(
                f"{option(name)} {path} is not the whole output of `cropfeed audit --json` ({error})."
            ) from None
    lines = dict.fromkeys(line.strip() for line in text.split("\n"))
    return [Line(readings) for line in lines if not line.startswith("# ") and (readings := _readings(line))]


def _readings(line: str) -> list[str]:
    """What a line may name, the likeliest first: all of it, its first column, or its first word.

    >>> _readings("my photo,3"), _readings("a.png (480,480,3)"), _readings("shot (2)")
    (['my photo,3', 'my photo', 'my'], ['a.png (480,480,3)', 'a.png'], ['shot (2)'])
    """
    if not line.strip(",;"):
        return []
    delimited = _DELIMITED_NAME.match(line)
    if delimited:
        return _as_paths(line, delimited[3] or delimited[2] or delimited[1].replace('""', '"'))
    column = re.split(r"\t|\s+\(\d+,|[,;](?![^(]*\))", line)[0]
    # The mark that a file manager gives to a copy is part of the name, even if that copy is gone.
    return _as_paths(line, column, "" if _COPY_MARK.search(column) else line.split()[0].rstrip(",;"))


def _as_paths(*names: str) -> list[str]:
    return list(dict.fromkeys(filter(None, (composed(_as_path(name)) for name in names))))


def read_pairs(path: Path) -> list[list[str]]:
    """For each row, the paths of its inputs and then of its target."""
    lines = _read_text("pairs", path).split("\n")
    number, delimiter, columns = _find_header(path, lines)
    reader = csv.reader(io.StringIO("\n".join(lines[number + 1 :])), delimiter=delimiter, skipinitialspace=True)
    pairs = []
    try:
        for row in reader:
            cells = [_as_path(row[column]) if column < len(row) else "" for column in columns]
            if any(cells) and not all(cells):
                raise csv.Error("a path is missing")
            if any(cells):
                pairs.append(cells)
    except csv.Error as error:
        raise Error(
            f"{option('pairs')} {path}, line {number + 1 + reader.line_num}: {error}. Fix or delete the line."
        ) from None
    if not pairs:
        raise Error(f"{option('pairs')} {path} has no rows below its header. Add a row for each pair.")
    return pairs


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[int]]:
    """The header's line, its delimiter and the columns to read. A title may stand above it."""
    for number, line in enumerate(lines[:20]):
        for delimiter in _DELIMITERS:
            names = [name.strip().strip('"').strip().lower() for name in line.split(delimiter)]
            inputs = [column for column, name in enumerate(names) if _INPUT_COLUMN.fullmatch(name)]
            if inputs and names.count("target") == 1:
                return number, delimiter, [*inputs, names.index("target")]
    raise Error(
        f"{option('pairs')} {path} starts with {lines[0][:80]!r}. It needs a header with the columns input and target, "
        "and input2 and so on for stacked inputs."
    )
