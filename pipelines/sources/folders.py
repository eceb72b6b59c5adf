"""Turns folders, as in `--input lq --target gt`, into templates. The names decide, and never their sorted position."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.example import Example
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.images import is_image
from cropfeed.pipelines.sources.listing import Tree, folders_above
from cropfeed.pipelines.sources.pairing import MatchedFile, Pairing
from cropfeed.pipelines.sources.splits import split_of_path
from cropfeed.pipelines.sources.video.files import is_video
from cropfeed.records.templates import composed, literal
from cropfeed.storage.base import File

_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]+)*")
_DIGITS = re.compile(r"[0-9]+")
_NUMBER_BY_ITSELF = re.compile(r"(?<![^\W_])[0-9]")
_REST_OF_WORD = re.compile(r"[^\W\d_]*[-_ .]?")
_MOST_NUMBERS = 6


class _Name(NamedTuple):
    """A file in the folder of one role."""

    split_folder: str
    subfolder: str
    stem: str
    path: str


class _Affixes(NamedTuple):
    """What all the stems of one role start and end with."""

    prefix: str = ""
    suffix: str = ""

    def removed_from(self, stem: str) -> str:
        return stem.removeprefix(self.prefix).removesuffix(self.suffix)


def names_folders(options: BuildOptions) -> bool:
    """Whether `input` and `target` have the form of folders. They may still be columns or arrays."""
    given = _given(options)
    return bool(given) and not any("{" in one or one.endswith(".*") or _is_picture(one) for one in given)


def folders_as_templates(options: BuildOptions, tree: Tree, has_frames: bool) -> dict[str, Any]:
    """Returns the options `input` and `target` as templates, or nothing if SOURCE has none of the folders."""
    folders = [_from_source(text, tree) for text in _given(options)]
    names = _names_in(folders, tree, _is_picture if has_frames else is_image, finds_splits=not options.split)
    if not any(names):
        return {}
    if len(set(folders)) < len(folders):
        raise Error(
            f"{option('input')} and {option('target')} name the same folder. Tell its files apart by templates, "
            f"such as {option('input', 'rain-{id:d}.png')} and {option('target', 'norain-{id:d}.png')}."
        )
    for folder, own in zip(folders, names, strict=True):
        if not own:
            known = {above for file in tree.all_files() for above in folders_above(file.path)}
            raise Error(f"SOURCE {tree.address} has no images in {folder}.{checks.suggestion(folder, known)}")
    affixes = _certain_affixes(names)
    if affixes is None:
        raise _refusal(folders, names, whole_source=bool(options.split))
    templates = (has_frames and _frame_templates(folders, names, affixes)) or _templates(folders, names, affixes)
    roles = {"input": templates[: len(options.input)], "target": templates[-1]}
    return {name: value for name, value in roles.items() if getattr(options, name)}


def _given(options: BuildOptions) -> list[str]:
    return [*options.input, *filter(None, [options.target])]


def _is_picture(path: str) -> bool:
    return is_image(path) or is_video(path)


def _from_source(text: str, tree: Tree) -> str:
    """Gives a folder's path from SOURCE, with a slash at its end. A shell completes it from the working directory."""
    path = os.path.normpath(text.replace("\\", "/"))
    if os.path.isabs(path) or (os.path.isdir(path) and tree.storage.stat(path) is None):
        path = tree.storage.relative(f"{os.path.realpath(path)}/").rstrip("/") or "."
    if path.split("/")[0] in ("", ".."):
        raise Error(f"The folder {text} is not inside SOURCE {tree.address}. Give a SOURCE that holds all the folders.")
    return "" if path == "." else f"{composed(path)}/"


def _names_in(
    folders: list[str], tree: Tree, is_wanted: Callable[[str], bool], finds_splits: bool
) -> list[list[_Name]]:
    """Like a template, a folder is looked for inside each split folder. Of nested folders, the inner one has a file."""
    inside_splits = finds_splits and not any(map(split_of_path, folders))
    deepest_first, names = sorted(folders, key=len, reverse=True), defaultdict(list)
    for file in tree.all_files():
        path = composed(file.path)
        split_folder, path = path.split("/", 1) if inside_splits and split_of_path(path) else ("", path)
        folder = next((folder for folder in deepest_first if path.startswith(folder)), None)
        if folder is not None and is_wanted(file.path):
            subfolder, _, name = path.removeprefix(folder).rpartition("/")
            names[folder].append(_Name(split_folder, subfolder, name.rpartition(".")[0], file.path))
    return [names[folder] for folder in folders]


def _cores(names: list[_Name], affixes: _Affixes) -> set[tuple[str, str, str]]:
    return {(name.split_folder, name.subfolder, affixes.removed_from(name.stem)) for name in names}


def _certain_affixes(names: list[list[_Name]]) -> list[_Affixes] | None:
    """Gives what must be removed from the stems of each role to pair them, or None if that is in doubt."""
    plain = [_cores(own, _Affixes()) for own in names]
    if shared := len(set.intersection(*plain)):
        # The build names each file that has no partner.
        return [_Affixes()] * len(names) if 2 * shared >= min(map(len, plain)) else None
    stems = [[name.stem for name in own] for own in names]
    for affixes in (
        [_Affixes(suffix=suffix) for suffix in _suffixes(stems)],
        [_Affixes(prefix=prefix) for prefix in _prefixes(stems)],
    ):
        first, *others = map(_cores, names, affixes)
        # One pair cannot show that a difference is constant.
        is_one_to_one = len(first) > 1 and all(other == first for other in others) and all(core for *_, core in first)
        if is_one_to_one and not _may_count_examples(affixes, stems) and _fits_one_template(names, affixes):
            return affixes
    return None


def _prefixes(stems: list[list[str]]) -> list[str]:
    """Gives the start in which each role's stems differ from the others', up to the end of its word.

    >>> _prefixes([["rain-01", "rain-02"], ["norain-01", "norain-02"]])
    ['rain-', 'norain-']
    >>> _prefixes([["lq_baby", "lq_bird"], ["baby", "bird"]])
    ['lq_', '']
    """
    starts = [_common_start(own) for own in stems]
    shared = _common_start([start[::-1] for start in starts])[::-1]
    shortest = [start.removesuffix(shared) for start in starts]
    word = _REST_OF_WORD.match(shared)[0]  # type: ignore[index]
    rests = [stem[len(shortest[0] + word) :] for stem in stems[0]]
    ends_word = all(rest and not (word[-1:] + rest[0]).isalpha() for rest in rests)
    is_in_word = any(prefix[-1:].isalpha() for prefix in shortest)
    return [prefix + word for prefix in shortest] if is_in_word and ends_word else shortest


def _common_start(texts: list[str]) -> str:
    first, last = min(texts), max(texts)
    return first[: next((n for n, letter in enumerate(first) if letter != last[n]), len(first))]


def _suffixes(stems: list[list[str]]) -> list[str]:
    return [prefix[::-1] for prefix in _prefixes([[stem[::-1] for stem in own] for own in stems])]


def _may_count_examples(affixes: list[_Affixes], stems: list[list[str]]) -> bool:
    """Whether a number in the affixes could be part of what tells examples apart, as in 11 and 1, or 1_a and 2_a."""
    if sum(bool(_DIGITS.search(prefix + suffix)) for prefix, suffix in affixes) > 1:
        return True
    return any(
        _NUMBER_BY_ITSELF.search(prefix)
        or any(
            number.start() < cut < number.end()
            for stem in own
            for number in _NUMBER.finditer(stem)
            for cut in (len(prefix), len(stem) - len(suffix))
        )
        for (prefix, suffix), own in zip(affixes, stems, strict=True)
    )


def _fits_one_template(names: list[list[_Name]], affixes: list[_Affixes]) -> bool:
    """A template cannot put a prefix after subfolders that only some of the files have."""
    return not any(prefix for prefix, _ in affixes) or len({bool(name.subfolder) for name in names[0]}) == 1


def _subfolder_field(names: list[list[_Name]], field: str = "folder") -> str:
    return f"{{{field}:path}}/" if names[-1][0].subfolder else ""


def _templates(folders: list[str], names: list[list[_Name]], affixes: Sequence[_Affixes]) -> list[str]:
    if not any(prefix for prefix, _ in affixes):
        return [
            f"{literal(one)}{{name:path}}{literal(own.suffix)}.*" for one, own in zip(folders, affixes, strict=True)
        ]
    return [
        f"{literal(folder)}{_subfolder_field(names)}{literal(prefix)}{{name}}{literal(suffix)}.*"
        for folder, (prefix, suffix) in zip(folders, affixes, strict=True)
    ]


def _frame_templates(folders: list[str], names: list[list[_Name]], affixes: list[_Affixes]) -> list[str] | None:
    """Gives templates with `{t:d}` if the files are images whose stems differ only in one number."""
    forms = {
        (bool(name.subfolder), is_image(name.path), *_DIGITS.split(own.removed_from(name.stem)))
        for role, own in zip(names, affixes, strict=True)
        for name in role
    }
    (_, are_images, *texts), *others = forms
    if others or not are_images or len(texts) != 2:
        return None
    before, after = map(str, texts)
    clip = _subfolder_field(names, "clip")
    return [
        f"{literal(folder)}{clip}{literal(prefix + before)}{{t:d}}{literal(after + suffix)}.*"
        for folder, (prefix, suffix) in zip(folders, affixes, strict=True)
    ]


def _refusal(folders: list[str], names: list[list[_Name]], whole_source: bool) -> Error:
    lines = [
        "The names in these folders do not pair one to one for certain, as they are or without one prefix or suffix:",
        *(
            f"  {folder or './'} has {len(own):,} file(s), such as {min(name.path for name in own)}"
            for folder, own in zip(folders, names, strict=True)
        ),
    ]
    files = [File(name.path, 0, "") for own in names for name in own]
    tried = [(_examples(one, files, whole_source), one) for one in _likely_templates(folders, names)]
    examples, (*inputs, target) = max(tried, key=lambda one: len(one[0]))
    if 2 * len(examples) < min(map(len, names)):
        return Error(*lines, f"Give templates with a field that partners share, or a table with {option('pairs')}.")
    return Error(
        *lines,
        f"The likeliest templates are {option('input', inputs if len(inputs) > 1 else inputs[0])} and "
        f"{option('target', target)}. They make {len(examples):,} example(s), such as "
        f"{' and '.join(file.path for file in min(examples).files)}. If that is right, give them.",
    )


def _examples(templates: list[str], files: list[File], whole_source: bool) -> list[Example]:
    pairing, by_key = Pairing(templates[:-1], templates[-1], whole_source), defaultdict(list)
    for matched in pairing.match_all(files, BuildCounts()):
        if isinstance(matched, MatchedFile):
            by_key[matched.join_key].append(matched)
    return [one for group in by_key.values() for one, _ in pairing.join(group) if isinstance(one, Example)]


def _likely_templates(folders: list[str], names: list[list[_Name]]) -> list[list[str]]:
    """Guesses that the stems have constant ends, or else that partners share one number."""
    stems = [[name.stem for name in own] for own in names]
    prefixes = _prefixes(stems)
    rests = [[stem.removeprefix(prefix) for stem in own] for prefix, own in zip(prefixes, stems, strict=True)]
    guesses = [
        [_Affixes()] * len(names),
        [_Affixes(suffix=suffix) for suffix in _suffixes(stems)],
        [_Affixes(prefix=prefix) for prefix in prefixes],
        list(map(_Affixes, prefixes, _suffixes(rests))),
    ]
    # The first of equally good templates is shown, and one that cuts a number in two would only seem to be right.
    by_ends = [_templates(folders, names, one) for one in guesses if not _may_count_examples(one, stems)]
    cuts = [[_cut_at_number(own, place) for place in range(_MOST_NUMBERS)] for own in stems]
    ids = max(({number for _, number, _ in cut} for cut in cuts[-1]), key=len)
    best = [max(own, key=lambda cut: len(ids & {number for _, number, _ in cut})) for own in cuts]
    by_number = [
        f"{literal(folder)}{_subfolder_field(names)}{_around_number(cut)}.*"
        for folder, cut in zip(folders, best, strict=True)
        if cut
    ]
    return by_ends + [by_number] * (len(by_number) == len(folders))


def _cut_at_number(stems: list[str], place: int) -> list[tuple[str, int, str]]:
    """Gives the text before, the value of, and the text after each stem's number at this place."""
    found = ((stem, list(_DIGITS.finditer(stem))[place : place + 1]) for stem in stems)
    return [(stem[: one.start()], int(one[0]), stem[one.end() :]) for stem, numbers in found for one in numbers]


def _around_number(cut: list[tuple[str, int, str]]) -> str:
    """Text that most stems have is literal, and other text becomes a field.

    >>> _around_number([("im", 1, "_1"), ("im", 1, "_2"), ("im", 2, "_3")])
    'im{id:d}_{rest}'
    """
    starts, _, ends = zip(*cut, strict=True)
    (before, befores), (after, afters) = (Counter(texts).most_common(1)[0] for texts in (starts, ends))
    start = literal(before) if befores > 0.75 * len(cut) else "{start}" + literal(before[-1:])
    return f"{start}{{id:d}}" + (literal(after) if afters > 0.75 * len(cut) else literal(after[:1]) + "{rest}")
