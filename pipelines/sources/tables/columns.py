"""Finds out what each column of a table of pairs holds: from its header, the option `columns`, or its paths."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.listing import suffix_of
from cropfeed.records.index import ValueType
from cropfeed.transforms.codecs.decode import IMAGE_SUFFIXES

_MOST_TITLE_LINES = 20
_SKIPPED = "-"
_ROLE_WORDS = {
    "input": {"input", "lq", "lr", "noisy", "blur", "blurry", "blurred", "degraded", "hazy", "rainy"},
    "target": {"target", "gt", "groundtruth", "hq", "hr", "clean", "sharp"},
}
"""Low, high, short and long are missing, since each means the input in one task and the target in another."""
_SURE_WORDS = {"input", "lq", "target", "gt", "groundtruth"}
"""In a path, these need no counterpart in the other path. A noisy image may be the target of a noisier one."""
_COLUMN_NAME = re.compile(r"(?:path|file)?([a-z]+?)(?:image|img)?(?:path|file|filename|name)?\d*")


@dataclass(frozen=True)
class TableColumns:
    delimiter: str
    first_row: int
    """The number of lines above the rows."""
    header: list[str]
    names: list[str]
    """For each column: `input`, `target`, `-`, or the name of a value, with its type after a colon if that is given."""

    @cached_property
    def paths(self) -> list[int]:
        """The places of the inputs, and then of the target."""
        return [place for role in _ROLE_WORDS for place, name in enumerate(self.names) if name == role]

    @cached_property
    def values(self) -> dict[str, tuple[int, ValueType | None]]:
        """The place and the given type of each named value."""
        named = ((place, *_name_and_type(name)) for place, name in enumerate(self.names))
        return {name: (place, kind) for place, name, kind in named if name not in (*_ROLE_WORDS, _SKIPPED)}

    def spelled_with(self, old: str, new: str) -> str:
        """The option `columns` that changes one column."""
        return ",".join(new if _name_and_type(name)[0] == old else name for name in self.names)


def find_columns(lines: list[str], options: BuildOptions, label: str) -> TableColumns:
    roles = ("input",) if options.no_target else ("input", "target")
    given = _given_names(str(options.columns), roles) if options.columns else None
    found = _from_header(lines, roles, given, label) or _without_header(lines, roles, given, label)
    counts = Counter(_name_and_type(name)[0] for name in found.names if name not in ("input", _SKIPPED))
    if doubled := [name for name, count in counts.items() if count > 1]:
        raise Error(f"{label} has two columns called {doubled[0]}. Rename one.")
    names = [_SKIPPED if name == "target" and options.no_target else name for name in found.names]
    return TableColumns(found.delimiter, found.first_row, found.header, names)


def _name_and_type(column: str) -> tuple[str, Any]:
    name, _, kind = column.rpartition(":")
    return (name.strip(), kind.strip()) if name and kind.strip() in get_args(ValueType) else (column, None)


def _given_names(text: str, roles: tuple[str, ...]) -> list[str]:
    names = _with_roles([name.strip() for name in text.split(",")], roles)
    if not names:
        raise Error(
            f"{option('columns')} cannot be {text!r}. It must name {' and '.join(roles)}, "
            f"as in {option('columns', ','.join([*roles, 'ratio']))}."
        )
    return names


def _with_roles(header: list[str], roles: tuple[str, ...]) -> list[str] | None:
    """Calls the columns of paths by their roles, if it is certain which they are.

    >>> _with_roles(["GT path", "", "lq", "iso"], ("input", "target")), _with_roles(["noisy", "blur"], ("input",))
    (['target', '-', 'input', 'iso'], None)
    """
    words = [(found := _COLUMN_NAME.fullmatch(re.sub(r"[\W_]", "", name.lower()))) and found[1] for name in header]
    plain = [re.sub(r"[ _]?\d*$", "", name.lower()) for name in header]
    names = [name or _SKIPPED for name in header]
    for role, known in _ROLE_WORDS.items():
        # Beside a column called input, one called blur or input_name is a value.
        exact = [at for at, name in enumerate(plain) if name == role == "input" or header[at].lower() == role]
        places = exact or [at for at, word in enumerate(words) if word in known]
        if len({plain[at] for at in places}) == 1 and (role == "input" or len(places) == 1):
            names = [role if at in places else name for at, name in enumerate(names)]
        elif role in roles:
            return None
    return names


def _cells(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    return []


def _first_lines(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Reads each of the first lines with each delimiter. Spaces come last, since a title has them too."""
    for delimiters in (",;\t|", " "):
        for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
            readings = ((number, delimiter, _cells(line, delimiter)) for delimiter in delimiters)
            yield from sorted(readings, key=lambda reading: -len(reading[2]))


def is_path(cell: str) -> bool:
    return suffix_of(cell) in IMAGE_SUFFIXES


def _from_header(lines: list[str], roles: tuple[str, ...], given: list[str] | None, label: str) -> TableColumns | None:
    for number, delimiter, header in _first_lines(lines):
        if any(map(is_path, header)) or not (names := _with_roles(header, roles)):
            continue
        below = next((line for line in lines[number + 1 :] if line.strip()), None)
        if delimiter == " " and below and len(_cells(below.strip(), " ")) != len(_cells(lines[number].strip(), " ")):
            continue
        if given:
            wanted = {_name_and_type(name)[0]: name for name in [*_ROLE_WORDS, _SKIPPED, *given]}
            present = [_name_and_type(name)[0] for name in names]
            if absent := wanted.keys() - {*present, *_ROLE_WORDS, _SKIPPED}:
                raise Error(f"{option('columns')} names {min(absent)}, and {label} has only {', '.join(header)}.")
            names = [wanted.get(name, _SKIPPED) for name in present]
        return TableColumns(delimiter, number + 1, header, names)
    return None


def _without_header(lines: list[str], roles: tuple[str, ...], given: list[str] | None, label: str) -> TableColumns:
    """The rows start at the first line with enough paths, so a title or a header of unknown words is passed over."""
    wanted = sum(name in roles for name in given) if given else len(roles)
    for number, delimiter, cells in _first_lines(lines):
        places = [at for at, cell in enumerate(cells) if is_path(cell)]
        if len(places) < wanted or lines[number].startswith("# "):
            continue
        if given:
            return TableColumns(delimiter, number, [], given)
        rows = (_cells(line, delimiter) for line in lines[number:] if not line.startswith("# "))
        pairs = ([row[at] for at in places] for row in rows if len(row) > places[-1] and any(row))
        orders = {roles} if len(places) == 1 else {_order_in(*pair) if len(pair) == 2 else None for pair in pairs}
        if len(orders) == 1 and (order := orders.pop()):
            by_place = dict(zip(places, order, strict=True))
            return TableColumns(delimiter, number, [], [by_place.get(at, _SKIPPED) for at in range(len(cells))])
        raise Error(
            f"{label} does not say which column is the input: line {number + 1} is {lines[number][:200]!r}. "
            f"Name its columns in order, as in {option('columns', 'input,target')} or "
            f"{option('columns', 'target,input')}, or add such a header."
        )
    raise Error(
        f"{label} starts with {lines[0][:80]!r}. It needs a header with the columns {' and '.join(roles)}, "
        "and input2 and so on for stacked inputs."
    )


def _order_in(first: str, second: str) -> tuple[str, ...] | None:
    """Gives the roles of two paths, if the words in which they differ leave no doubt.

    >>> _order_in("DIV2K_HR/1.png", "DIV2K_LR_x4/1.png"), _order_in("noisy/1.png", "noisier/1.png")
    (('target', 'input'), None)
    """
    words = [set(re.findall(r"[a-z]+", path.lower())) for path in (first, second)]
    own = (words[0] - words[1], words[1] - words[0])
    for order in (("input", "target"), ("target", "input")):
        fitting, opposed = (
            [own[at] & _ROLE_WORDS[role] for at, role in enumerate(roles)] for roles in (order, order[::-1])
        )
        if not any(opposed) and (all(fitting) or any(found & _SURE_WORDS for found in fitting)):
            return order
    return None
