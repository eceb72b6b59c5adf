"""Works out what the lines of the options `list` and `exclude` name, and which examples they let through.

A line can be read in several ways, and may fit a name exactly or loosely. The best fit in all of SOURCE counts, so
lines are first matched against every example, and examples are selected afterwards.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cropfeed.messages import option
from cropfeed.pipelines.sources.base import Name
from cropfeed.pipelines.sources.listing import folders_above
from cropfeed.records.templates import Template, composed


class Line(NamedTuple):
    readings: list[str]
    """What it may name, the likeliest first."""
    is_exact: bool = False
    """A program wrote it, so it names a key exactly or nothing."""


class Fit(NamedTuple):
    """How well a line fits a name. Less is better."""

    reading: int
    is_other_case: bool
    is_tail: bool
    """The line leaves out the folders at the start of the name."""
    is_folder: bool
    is_bad_example: bool


@dataclass
class Matches:
    """The best fit of each line so far, by the line's number, and the names that fit it that well."""

    best: dict[int, tuple[Fit, set[str]]] = field(default_factory=dict)

    def add(self, line: int, fit: Fit, names: set[str]) -> None:
        best_fit, best_names = self.best.get(line, (fit, set()))
        if fit <= best_fit:
            names = names | best_names if fit == best_fit else names
            # Two names are enough to show that a loose fit is ambiguous.
            self.best[line] = (fit, set(sorted(names)[:2]) if fit.is_tail or fit.is_other_case else names)

    def names(self, line: int) -> list[str]:
        return sorted(self.best[line][1]) if line in self.best else []

    def is_ambiguous(self, line: int) -> bool:
        fit, names = self.best.get(line, (None, set()))
        return fit is not None and len(names) > 1 and (fit.is_tail or fit.is_other_case)

    @classmethod
    def merge(cls, parts: Iterable["Matches"]) -> "Matches":
        merged = cls()
        for part in parts:
            for line, (fit, names) in part.best.items():
                merged.add(line, fit, names)
        return merged


def all_names(names: Iterable[Name]) -> list[str]:
    """Everything by which a list may mean an example, with the target's names first.

    >>> all_names([("7",), "low/7.png", "high/7.png"])
    ['high/7.png', 'high/7', 'high/', 'low/7.png', 'low/7', 'low/', '{7}']
    """
    spelled: list[str] = []
    for name in reversed(list(names)):
        if isinstance(name, str):
            path = composed(name)
            stem, dot, suffix = path.rpartition(".")
            spelled += [path, *([stem] if dot and suffix.isalnum() else []), *folders_above(path)[::-1]]
        else:
            spelled.append(_as_fields(name))
    return spelled


def _as_fields(values: Iterable[str]) -> str:
    return "{" + "/".join(values) + "}"


def _tails(name: str) -> Iterator[str]:
    yield name
    if not name.startswith("{") or not name.endswith("}"):
        yield from (name[len(folder) :] for folder in folders_above(name) if folder != name)


class LineMatcher:
    def __init__(self, lines: list[Line], root_names: tuple[str, ...], fields: Template | None = None) -> None:
        """`root_names` are the names of SOURCE's own folder. `fields` reads a line as the shared fields."""
        self._lines = lines
        self._by_text: defaultdict[str, list[tuple[int, int, str, bool]]] = defaultdict(list)
        for number, line in enumerate(lines):
            for reading, (text, is_anchored) in enumerate(_spellings(line, root_names)):
                values = fields.match(text.rstrip("/")) if fields and not line.is_exact else None
                for form in {text, text.rstrip("/") + "/", _as_fields(values.values()) if values else text}:
                    self._by_text[form.casefold()].append((number, reading, form, is_anchored))

    def match(self, names: list[str], is_bad_example: bool, matches: Matches) -> bool:
        """Adds the lines that fit one example, given all its names, and says whether there were any."""
        # A line counts for one name of an example only, or a.png would be ambiguous between low/ and high/.
        own: dict[int, tuple[Fit, str]] = {}
        for name in names:
            for tail in _tails(name):
                for number, reading, form, is_anchored in self._by_text.get(tail.casefold(), ()):
                    fit = Fit(reading, form != tail, tail != name, name.endswith("/"), is_bad_example)
                    is_loose = fit.is_other_case or fit.is_tail or fit.is_folder
                    if (is_anchored and fit.is_tail) or (self._lines[number].is_exact and is_loose):
                        continue
                    if number not in own or fit < own[number][0]:
                        own[number] = (fit, name)
        for number, (fit, name) in own.items():
            matches.add(number, fit, {name})
        return bool(own)


def _spellings(line: Line, root_names: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
    """Each reading, and what follows SOURCE's own name in it. The latter is anchored: it must be a whole path."""
    for text in line.readings:
        yield text, False
        for folder in folders_above(text) if not line.is_exact else ():
            if folder[:-1].rpartition("/")[2] in root_names and folder != text:
                yield text[len(folder) :], True


@dataclass(frozen=True)
class Selection:
    """The lists, once their lines are matched."""

    listed: frozenset[str] | None = None
    excluded: frozenset[str] = frozenset()
    excluded_before: frozenset[str] = frozenset()
    """What the earlier run of this command excluded."""
    unused_list_lines: tuple[str, ...] = ()
    unused_exclusions: tuple[str, ...] = ()
    refusal: str | None = None

    @classmethod
    def from_matches(
        cls, lines: dict[str, list[Line]], matches: Matches, excluded_before: Iterable[str]
    ) -> "Selection":
        """`lines` has the lines of each option that was given, which `matches` numbers in that order."""
        names: dict[str, set[str]] = {kind: set() for kind in lines}
        unused, refusal = defaultdict(list), None
        numbered = [(kind, line) for kind, own in lines.items() for line in own]
        for number, (kind, line) in enumerate(numbered):
            found = matches.names(number)
            names[kind].update(found)
            if not found:
                unused[kind].append(line.readings[0])
            elif matches.is_ambiguous(number):
                refusal = refusal or (
                    f"The line {line.readings[0]} of the option {option(kind)} could mean {' or '.join(found)}. "
                    "Write the path from SOURCE."
                )
        return cls(
            listed=frozenset(names["list"]) if "list" in names else None,
            excluded=frozenset(names.get("exclude", ())),
            excluded_before=frozenset(excluded_before),
            unused_list_lines=tuple(unused["list"]),
            unused_exclusions=tuple(unused["exclude"]),
            refusal=refusal,
        )

    def why_left_out(self, names: list[str]) -> str | None:
        if self.listed is not None and self.listed.isdisjoint(names):
            return "not on the list"
        return None if self.excluded.isdisjoint(names) else "excluded"
