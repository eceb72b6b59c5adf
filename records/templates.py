"""Path templates, such as `LR/X4/{id}x4.png`. A build pairs files by them, and a reader finds their fields in keys."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cropfeed.errors import BadExample, Error
from cropfeed.records.index import Value, ValueType

Values = dict[str, str]

_TOKEN = re.compile(r"(\{\{|\}\})|\{(\w+)(?::([^{}]*))?\}|([^{}]+|.)", re.DOTALL)
_SUFFIX = re.compile(r"\.([^./{}]+)$")
_KINDS = {"": "[^/]+", "path": ".+", "d": "0|[1-9][0-9]*", "f": r"-?[0-9]+(?:\.[0-9]+)?"}
_VALUE_TYPES: dict[str, ValueType] = {"": "text", "path": "text", "d": "int64", "f": "float32"}
_SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def split_named(word: str) -> str | None:
    return _SPLITS.get(word.lower())


def split_of_path(path: str) -> str | None:
    """The split that the path's first folder names."""
    folder, slash, _ = path.partition("/")
    return split_named(folder) if slash else None


def composed(text: str) -> str:
    """macOS spells é as two characters, and other systems as one."""
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def literal(text: str) -> str:
    """Escapes text, so that it has no fields in a template."""
    return text.replace("{", "{{").replace("}", "}}")


@dataclass(frozen=True)
class Template:
    """Anchored at both ends; all but the fields is literal.

    >>> Template.parse("rain-{id:d}.*").match("rain-007.PNG")
    {'id': '7'}
    """

    text: str
    kinds: dict[str, str]
    """By field, in the order in which they stand."""
    specificity: tuple[int, bool]
    """Of two templates that fit one file, the more specific one gets it."""
    _longest_first: re.Pattern[str]
    _shortest_first: re.Pattern[str]

    @classmethod
    def parse(cls, text: str) -> "Template":
        body = composed(text).removeprefix("./")
        if body.startswith(("/", "../")):
            raise Error(f"The template {text} must be a path relative to SOURCE, such as HR/{{id}}.png.")
        ending, any_suffix = "", True
        if suffix := _SUFFIX.search(body):
            body, any_suffix = body[: suffix.start()], suffix[1] == "*"
            ending = r"\.[^./]+" if any_suffix else rf"\.(?i:{re.escape(suffix[1])})"
        kinds: dict[str, str] = {}
        longest, shortest, literals = "", "", 0
        for brace, name, kind, plain in _TOKEN.findall(body):
            if not name:
                plain = plain or brace[0]
                longest, shortest = longest + re.escape(plain), shortest + re.escape(plain)
                literals += len(plain)
            elif kind not in _KINDS or kinds.get(name, kind) != kind or not name.isidentifier():
                raise Error(
                    f"The template {text} has the field {{{name}{':' * bool(kind)}{kind}}}. Write {{name}}, "
                    "{name:d}, {name:f} or {name:path}, the same each time, and {{ or }} for a literal brace."
                )
            else:
                longest += _field(name, kind, name in kinds, "")
                shortest += _field(name, kind, name in kinds, "?")
                kinds[name] = kind
        patterns = (re.compile(pattern + ending, re.DOTALL) for pattern in (longest, shortest))
        return cls(text, kinds, (literals, not any_suffix), *patterns)

    def match(self, path: str) -> Values | None:
        return self._values(self._longest_first, path)

    def other_match(self, path: str) -> Values | None:
        """Differs from `match` if the path can be divided among the fields in more than one way."""
        return self._values(self._shortest_first, path)

    @property
    def value_types(self) -> dict[str, ValueType]:
        return {name: _VALUE_TYPES[kind] for name, kind in self.kinds.items()}

    def value_of(self, name: str, text: str) -> Value:
        """Turns the text of a field into a named value.

        >>> template = Template.parse("{id}_{seconds:f}s.*")
        >>> template.value_of("id", "007"), template.value_of("seconds", "10")
        ('007', 10.0)
        """
        if self.kinds[name] == "d" and int(text) >= 2**63:
            raise BadExample(f"{{{name}:d}} is {text}, which is too large for int64; write {{{name}}} to get text")
        return {"d": int, "f": float}.get(self.kinds[name], str)(text)

    def _values(self, pattern: re.Pattern[str], path: str) -> Values | None:
        found = pattern.fullmatch(composed(path))
        return found.groupdict() if found else None


def template_of_keys(templates: Sequence[Template]) -> Template:
    """Of an example's templates, gives that of the file whose path is its key."""
    return templates[(len(templates) - 1) // 2]


def apply_inside_split_folders(templates: Iterable[Template]) -> bool:
    """They do, unless one of them says itself where the splits are."""
    return not any("split" in one.kinds or split_of_path(one.text.removeprefix("./")) for one in templates)


def _field(name: str, kind: str, repeated: bool, lazy: str) -> str:
    # Leading zeros stay outside the group, so that numbers compare by value.
    zeros = f"0*{lazy}" if kind == "d" else ""
    return zeros + (f"(?P={name})" if repeated else f"(?P<{name}>{_KINDS[kind]}{lazy})")
