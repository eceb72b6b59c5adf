"""Sources in which each image is a file: alone, paired by templates, or paired by a table."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from cropfeed.errors import BadExample
from cropfeed.messages import option
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.example import Example
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.base import Found, Source, require_content
from cropfeed.pipelines.sources.listing import Tree, is_hidden, suffix_of
from cropfeed.pipelines.sources.pairing import Pairing
from cropfeed.pipelines.sources.selection import Line, LineMatcher, Matches, all_names
from cropfeed.pipelines.sources.splits import split_of_path
from cropfeed.records.index import Value
from cropfeed.records.templates import Template, composed
from cropfeed.results import Bad
from cropfeed.storage.base import File, Folder, JsonFile
from cropfeed.transforms.codecs.decode import IMAGE_SUFFIXES, Decoded, Decoding, Header, decode_file, probe
from cropfeed.transforms.codecs.formats import preference

T = TypeVar("T")
Rows = list[list[Any]]
"""The rows of `pairs`. Each has the paths of the inputs and of the target, and then any named values."""
_IMAGE_ENDING = re.compile(rf"(\.({'|'.join(sorted(IMAGE_SUFFIXES))}))+$", re.IGNORECASE)


def is_image(path: str) -> bool:
    return suffix_of(path) in IMAGE_SUFFIXES and not is_hidden(path)


class ImageFiles(Source):
    """Each image file is an example."""

    def search(self, task: File | Folder, counts: BuildCounts) -> Iterator[tuple[str, Any]]:
        return ((_IMAGE_ENDING.sub("", file.path), file) for file in self._image_files(task, counts))

    def _image_files(self, task: File | Folder, counts: BuildCounts) -> Iterator[File]:
        return self.tree.wanted_files(task, is_image, "not images", counts)

    def join(self, items: list[Any]) -> Iterator[Found]:
        """A camera or a converter may leave a JPEG beside each HEIC or raw file. Only one of the two is an example."""
        places = {file.path: preference(suffix_of(file.path)) for file in items}
        best = min(places, key=lambda path: (places[path], path))
        for file in items:
            example: Example | Bad = Example(file.path, split_of_path(file.path), (file,))
            if places[file.path] > places[best]:
                kinds = (option("target", "{name:path}." + suffix_of(path)) for path in (best, file.path))
                example = Bad(file.path, f"may be the same picture as {best}; choose with {' or '.join(kinds)}")
            yield Found(example, [file.path])

    def read_headers(self, example: Example) -> list[Header]:
        return self._for_each_file(example, self._read_header)

    def decode(self, example: Example) -> list[Decoded]:
        return self._for_each_file(example, self._decode_file)

    def _for_each_file(self, example: Example, read: Callable[[File, Decoding], T]) -> list[T]:
        results = []
        for number, file in enumerate(example.files, 1):
            try:
                require_content(file)
                results.append(read(file, self.target_decoding if number == len(example.files) else self.decoding))
            except BadExample as error:
                if file.path == example.key:
                    raise
                raise BadExample(f"its partner {file.path} {error.text}") from error
        return results

    def _read_header(self, file: File, decoding: Decoding) -> Header:
        def read() -> Header:
            with self.storage.open(file) as opened:
                return probe(opened, decoding)

        return self.storage.retrying(file.path, read)

    def _decode_file(self, file: File, decoding: Decoding) -> Decoded:
        read = partial(self.storage.read_file, file)
        return decode_file(self.storage.retrying(file.path, read), decoding)


class TemplatedImages(ImageFiles):
    """Templates pick the files, and their fields pair them."""

    def __init__(self, tree: Tree, options: BuildOptions, inputs: Sequence[str], target: str) -> None:
        super().__init__(tree, options)
        self._pairing = Pairing(inputs, target, whole_source=bool(options.split))
        self.input_count, self.templates = len(inputs), (*inputs, target)
        self.value_types = self._pairing.value_types
        # A list names a clip, and not each of its frames.
        listed = {number: name for number, name in enumerate(self._pairing.shared, 1) if name != "t"}
        kinds = self._pairing.templates[-1].kinds
        self._listed = list(listed)
        self.list_fields = Template.parse("/".join(f"{{{name}:{kinds[name]}}}" for name in listed.values()))

    def search(self, task: File | Folder, counts: BuildCounts) -> Iterator[tuple[str, Any]]:
        for item in self._pairing.match_all(self._image_files(task, counts), counts):
            yield f"\0{item.key}" if isinstance(item, Bad) else "\0".join(item.join_key), item

    def join(self, items: list[Any]) -> Iterator[Found]:
        first = items[0]
        if isinstance(first, Bad):
            yield Found(first, [first.key])
            return
        fields = tuple(first.join_key[number] for number in self._listed)
        for example, files in self._pairing.join(items):
            yield Found(example, [fields, *(file.path for file in files)])


class _TableRow(NamedTuple):
    files: tuple[Any, ...]
    """Each cell's `File`, or a `Bad` with the reason why it has none."""
    values: tuple[Value, ...]


class TabledPairs(ImageFiles):
    """The rows of a table say which files belong together."""

    def __init__(self, tree: Tree, options: BuildOptions, rows: JsonFile[Rows], input_count: int) -> None:
        super().__init__(tree, options)
        self._rows, self.input_count = rows, input_count

    def files_to_watch(self) -> Iterator[File | Folder]:
        return (cell for row in self.tasks() for cell in row.files if isinstance(cell, File))

    def tasks(self) -> Iterator[_TableRow]:
        rows, paths = self._rows.read(), self.input_count + 1
        cells = list(dict.fromkeys(cell for row in rows for cell in row[:paths]))
        matcher = LineMatcher([Line([composed(cell)]) for cell in cells], self.tree.root_names)
        matches, files = Matches(), defaultdict(list)
        for file in self.tree.all_files():
            names = [name for name in all_names([file.path]) if not name.endswith("/")]
            if is_image(file.path) and matcher.match(names, False, matches):
                for name in names:
                    files[name].append(file)
        found = {
            cell: self._file_named(cell, [file for name in matches.names(number) for file in files[name]])
            for number, cell in enumerate(cells)
        }
        return (_TableRow(tuple(found[cell] for cell in row[:paths]), tuple(row[paths:])) for row in rows)

    def _file_named(self, cell: str, candidates: list[File]) -> File | Bad:
        path = self.storage.relative(cell)
        # The path as it is written comes first, even if it is hidden or lies beside SOURCE.
        listed = next((file for file in candidates if file.path == path), None)
        exact = listed or self.storage.retrying(path, partial(self.storage.stat, path))
        if isinstance(exact, File):
            # A detour such as ../SOURCE/a.png must give the same key as a.png.
            return next((file for file in candidates if (file.size, file.stamp) == (exact.size, exact.stamp)), exact)
        if len(candidates) == 1:
            return candidates[0]
        if not candidates:
            return Bad(path, f"{option('pairs')} names {path}, and SOURCE has no such file")
        meanings = " or ".join(sorted(file.path for file in candidates))
        return Bad(path, f"{option('pairs')} names {path}, which could mean {meanings}; write the path from SOURCE")

    def search(self, task: Any, counts: BuildCounts) -> Iterator[tuple[str, Any]]:
        yield _path_of(task.files[self.input_count // 2]), task

    def join(self, items: list[Any]) -> Iterator[Found]:
        rows = {tuple(map(_path_of, row.files)): row.files for row in items}
        values, *other_values = {row.values for row in items}
        paths, *rivals = sorted(rows)
        key, missing = paths[self.input_count // 2], [cell.reason for cell in rows[paths] if isinstance(cell, Bad)]
        example: Example | Bad
        if rivals:
            example = Bad(key, f"is in several rows of {option('pairs')}: with {paths[-1]} and with {rivals[0][-1]}")
        elif other_values:
            example = Bad(key, f"is in several rows of {option('pairs')}, with other values in each")
        elif missing:
            example = Bad(key, "; ".join(missing))
        elif paths[-1] in paths[:-1]:
            example = Bad(key, f"{option('pairs')} names {paths[-1]} as both the input and the target")
        else:
            example = Example(key, split_of_path(paths[-1]), rows[paths], values=values)
        yield Found(example, [*paths])


def _path_of(cell: File | Bad) -> str:
    return cell.path if isinstance(cell, File) else cell.key
