"""Joins files into examples by the fields of their names. Nothing here looks at sorted position."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cropfeed.errors import BadExample, Error
from cropfeed.messages import option
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.example import Example
from cropfeed.pipelines.options import SPLIT_NAME
from cropfeed.pipelines.sources.splits import split_named, split_of_path
from cropfeed.records.index import Value, ValueType
from cropfeed.records.templates import Template, Values, apply_inside_split_folders, template_of_keys
from cropfeed.results import Bad
from cropfeed.storage.base import File


class MatchedFile(NamedTuple):
    """A file that fits a template."""

    join_key: tuple[str, ...]
    """The split folder, then the values of the fields that all templates have."""
    variant: tuple[str, ...]
    """The values of the fields that only the inputs have."""
    role: int
    """The position of its template. The target's is the last."""
    split: str | None
    file: File
    values: tuple[tuple[str, Value], ...] = ()
    """Its fields that the key lacks."""


class Pairing:
    def __init__(self, inputs: Iterable[str], target: str, whole_source: bool) -> None:
        """With `whole_source`, neither a folder's name nor a `{split}` field means a split."""
        self.templates = [Template.parse(text) for text in (*inputs, target)]
        *given, wanted = self.templates
        self.shared = [name for name in wanted.kinds if all(name in template.kinds for template in given)]
        self._varying = [
            name
            for name in (given[0].kinds if given else ())
            if name not in self.shared and all(name in template.kinds for template in given)
        ]
        self._finds_splits = not whole_source
        self._inside_split_folders = not whole_source and apply_inside_split_folders(self.templates)
        in_keys = {"split", *template_of_keys(self.templates).kinds}
        self.value_types: dict[str, ValueType] = {
            name: kind for one in self.templates for name, kind in one.value_types.items() if name not in in_keys
        }
        """The fields to store. A reader finds the others in the key."""
        self._check()

    def _check(self) -> None:
        texts = [template.text for template in self.templates]
        if len(set(texts)) < len(texts):
            raise Error(f"The templates {' and '.join(texts)} name the same files twice. Give each role its own.")
        if len(texts) > 1 and not self.shared and any(template.kinds for template in self.templates):
            raise Error(
                f"The templates {' and '.join(texts)} share no field, so nothing says which files belong together. "
                f"Use the same field in each, as in low/{{id}}.png and high/{{id}}.png, or give {option('pairs')}."
            )
        for name in self.shared + self._varying:
            if len({template.kinds[name] == "d" for template in self.templates if name in template.kinds}) > 1:
                raise Error(f"The templates {' and '.join(texts)} mix {{{name}}} and {{{name}:d}}. Use one in all.")

    def match_all(self, files: Iterable[File], counts: BuildCounts) -> Iterator[MatchedFile | Bad]:
        for file in files:
            try:
                matched = self._match(file)
            except BadExample as error:
                yield Bad(file.path, error.text)
                continue
            if matched:
                counts.template_hits[self.templates[matched.role].text] += 1
                yield matched
            (counts.matched if matched else counts.unmatched).add(file.path)

    def _match(self, file: File) -> MatchedFile | None:
        """Gives None if no template fits, and raises `BadExample` if the name could mean two things."""
        split = split_of_path(file.path) if self._finds_splits else None
        folder, path = file.path.split("/", 1) if split and self._inside_split_folders else ("", file.path)
        fits = [
            (template.specificity, role, values)
            for role, template in enumerate(self.templates)
            if (values := template.match(path)) is not None
        ]
        if not fits:
            return None
        fits.sort(reverse=True)
        if len(fits) > 1 and fits[0][0] == fits[1][0]:
            both = " and ".join(self.templates[role].text for _, role, _ in fits[:2])
            raise BadExample(f"fits {both} equally well; make one of them more specific")
        _, role, values = fits[0]
        self._check_one_reading(self.templates[role], path, values)
        if self._finds_splits and "split" in values:
            split = split_named(values["split"]) or values["split"]
            if not SPLIT_NAME.fullmatch(split):
                raise BadExample(f"has {{split}} = {split!r}; a split's name has only letters, digits and _")
        variant = tuple(values[name] for name in self._varying) if role < len(self.templates) - 1 else ()
        template = self.templates[role]
        own = tuple((name, template.value_of(name, values[name])) for name in self.value_types if name in values)
        return MatchedFile((folder, *(values[name] for name in self.shared)), variant, role, split, file, own)

    def _check_one_reading(self, template: Template, path: str, values: Values) -> None:
        """`{id}_{rest}` could read 1_2_3 as id 1 or id 1_2, and those are different partners."""
        if len(values) == len(self.shared):
            return
        other = template.other_match(path) or values
        differing = {name for name in values if values[name] != other[name]}
        if differing - set(self.shared) and (unsure := [name for name in self.shared if name in differing]):
            name = unsure[0]
            raise BadExample(
                f"fits {template.text} with {name} = {values[name]} or {other[name]}; "
                "write {name:d} for numbers, or add literal text"
            )

    def join(self, matched: list[MatchedFile]) -> Iterator[tuple[Example | Bad, list[File]]]:
        """Makes examples of the files that have one join key. Each comes with the files that it concerns."""
        target_role = len(self.templates) - 1
        targets = [one for one in matched if one.role == target_role]
        variants = defaultdict(list)
        for one in matched:
            if one.role != target_role:
                variants[one.variant].append(one)
        # A doubled target is one bad example, however many inputs it has.
        faults: defaultdict[Bad, list[File]] = defaultdict(list)
        for inputs in list(variants.values()) or [[]]:
            group = sorted(inputs + targets, key=lambda one: (one.role, one.file))
            files = [one.file for one in group]
            if [one.role for one in group] == list(range(len(self.templates))):
                split = next((one.split for one in reversed(group) if one.split), None)
                fields = {name: value for one in group for name, value in one.values}
                values = tuple(fields[name] for name in self.value_types)
                yield Example(files[target_role // 2].path, split, tuple(files), values=values), files
            else:
                for bad in self._faults(group):
                    faults[bad] += files
        yield from faults.items()

    def _faults(self, group: list[MatchedFile]) -> Iterator[Bad]:
        by_role = [[one.file.path for one in group if one.role == role] for role in range(len(self.templates))]
        for first, *others in filter(None, by_role):
            if others:
                yield Bad(first, f"has the same place as {' and '.join(others)}; keep one, or narrow the template")
        if missing := [template.text for template, paths in zip(self.templates, by_role, strict=True) if not paths]:
            values = zip(self.shared, group[0].join_key[1:], strict=True)
            fields = ", ".join(f"{name} = {value}" for name, value in values)
            for one in group:
                yield Bad(one.file.path, f"has no partner: no file fits {' or '.join(missing)} with {fields}")
