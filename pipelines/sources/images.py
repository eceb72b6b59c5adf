"""Sources in which each image is a file: alone, paired by templates, or paired by a table."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from cropfeed.errors import BadExample
from cropfeed.pipelines.counts import Tally
from cropfeed.pipelines.example import Bad, Example, split_of_path
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.base import Found, Source
from cropfeed.pipelines.sources.listing import Tree, is_hidden, suffix_of
from cropfeed.pipelines.sources.pairing import Member, Pairing
from cropfeed.pipelines.sources.selection import Line, LineMatcher, Matches, Name, all_names
from cropfeed.pipelines.sources.templates import Template, composed
from cropfeed.storage.base import File, Folder, JsonFile
from cropfeed.storage.local import DANGLING
from cropfeed.transforms.codecs.decode import IMAGE_SUFFIXES, Decoded, probe


def is_image(path: str) -> bool:
    return suffix_of(path) in IMAGE_SUFFIXES and not is_hidden(path)


def _why_passed_over(file: File) -> str:
    if is_hidden(file.path):
        return "hidden"
    return "links that lead nowhere" if file.stamp == DANGLING else "not images"


class EveryImage(Source):
    """Each image file is an example."""

    def members(self, task: File | Folder, tally: Tally) -> Iterator[tuple[str, Any]]:
        return ((file.path, file) for file in self._image_files(task, tally))

    def _image_files(self, task: File | Folder, tally: Tally) -> Iterator[File]:
        for file in self.tree.files(task):
            if is_image(file.path):
                yield file
            else:
                tally.count("passed_over", _why_passed_over(file))

    def join(self, members: list[File]) -> Iterator[Found]:
        (file,) = members
        yield Example(file.path, split_of_path(file.path), (file,)), [file.path]

    def images(self, example: Example, sketches: bool) -> list[Decoded]:
        images = []
        for file in example.files:
            try:
                if file.stamp == DANGLING:
                    raise BadExample("is a link that leads nowhere; mend or delete it")
                if not file.size:
                    raise BadExample("is empty")
                images.append(self._probe(file) if sketches else self._decode(file))
            except BadExample as error:
                if file.path == example.key:
                    raise
                raise BadExample(f"its partner {file.path} {error}") from error
        return images

    def _probe(self, file: File) -> Decoded:
        def read_header() -> Any:
            with self.storage.open(file) as opened:
                return probe(opened)

        return self._sketch(*self.storage.retrying(file.path, read_header))

    def _decode(self, file: File) -> Decoded:
        read = partial(self.storage.read_exactly, file.path, 0, file.size)
        return self._decoded(self.storage.retrying(file.path, read))


class TemplatedImages(EveryImage):
    """Templates pick the files, and their fields pair them."""

    def __init__(self, tree: Tree, options: BuildOptions, inputs: tuple[str, ...], target: str) -> None:
        super().__init__(tree, options)
        self._pairing = Pairing(inputs, target, whole_source=bool(options.split))
        self.input_count, self.templates = len(inputs), (*inputs, target)
        kinds = self._pairing.templates[-1].kinds
        self._listed = [number for number, name in enumerate(self._pairing.shared, 1) if name != "t"]
        fields = [f"{{{name}:{kinds[name]}}}" for name in self._pairing.shared if name != "t"]
        self.list_fields = Template.parse("/".join(fields))

    def members(self, task: File | Folder, tally: Tally) -> Iterator[tuple[str, Any]]:
        for file in self._image_files(task, tally):
            try:
                member = self._pairing.member(file)
            except BadExample as error:
                yield f"\0{file.path}", Bad(file.path, str(error))
                continue
            if member:
                tally.count("template_hits", self.templates[member.role])
                tally.note("matched", file.path)
                yield "\0".join(member.place), member
            else:
                tally.note("unmatched", file.path)

    def join(self, members: list[Any]) -> Iterator[Found]:
        first: Member | Bad = members[0]
        if isinstance(first, Bad):
            yield first, [first.key]
            return
        fields: Name = tuple(first.place[number] for number in self._listed)
        for made, files in self._pairing.join(members):
            yield made, [fields, *(file.path for file in files)]


class TabledPairs(EveryImage):
    """The rows of `--pairs` say which files belong together."""

    def __init__(self, tree: Tree, options: BuildOptions, rows: JsonFile[list[list[str]]], input_count: int) -> None:
        super().__init__(tree, options)
        self._rows, self.input_count = rows, input_count

    def files_to_watch(self) -> Iterator[File | Folder]:
        return (cell for row in self.tasks() for cell in row if isinstance(cell, File))

    def tasks(self) -> Iterator[tuple[File | Bad, ...]]:
        """The rows, with each cell's file, or the reason why it has none."""
        rows = self._rows.read()
        cells = list(dict.fromkeys(cell for row in rows for cell in row))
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
        return (tuple(found[cell] for cell in row) for row in rows)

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
        meanings = " or ".join(sorted(file.path for file in candidates))
        problem = (
            f"which could mean {meanings}; write the path from SOURCE" if candidates else "and SOURCE has no such file"
        )
        return Bad(path, f"--pairs names {path}, {problem}")

    def members(self, task: Any, tally: Tally) -> Iterator[tuple[str, Any]]:
        yield task[self.input_count // 2][0], task

    def join(self, members: list[Any]) -> Iterator[Found]:
        rows = {tuple(cell.path if isinstance(cell, File) else cell.key for cell in row): row for row in members}
        paths, *rivals = sorted(rows)
        key, files = paths[self.input_count // 2], tuple(cell for cell in rows[paths] if isinstance(cell, File))
        made: Example | Bad
        if rivals:
            made = Bad(key, f"is in several rows of --pairs: with {paths[-1]} and with {rivals[0][-1]}")
        elif len(files) < len(paths):
            made = Bad(key, "; ".join(cell.reason for cell in rows[paths] if isinstance(cell, Bad)))
        elif paths[-1] in paths[:-1]:
            made = Bad(key, f"--pairs names {paths[-1]} as both the input and the target")
        else:
            made = Example(key, split_of_path(paths[-1]), files)
        yield made, [*paths]
