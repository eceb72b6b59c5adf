"""Parquet files with columns of encoded images, as on the Hugging Face Hub. Each row is an example."""

import io
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from cropfeed.errors import BadExample, Error
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.example import Example, position_key
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.base import Found, require_content
from cropfeed.pipelines.sources.containers.base import (
    ContainerSource,
    Decode,
    as_damaged_file,
    chosen_names,
    position_in,
)
from cropfeed.pipelines.sources.kinds import Kind, kind_of
from cropfeed.pipelines.sources.listing import Tree, is_hidden
from cropfeed.pipelines.sources.splits import split_named
from cropfeed.results import Bad
from cropfeed.storage.base import File, Folder
from cropfeed.transforms.codecs.decode import decode_file, probe

_BYTES_AT_ONCE = 8_000_000
_HUB_SPLITS = {"training": "train", "dev": "val", "testing": "test", "eval": "test", "evaluation": "test"}
_OWN_SPLIT = re.compile(r"(?:^|/)data/(\w{1,64})-\d{5}-of-\d{5}[^/]*$", re.ASCII)
_GIT_LFS = b"version https://git-lfs"

Cells = list[bytes | None]


def is_parquet(path: str) -> bool:
    return kind_of(path) == Kind.PARQUET and not is_hidden(path)


def split_on_the_hub(path: str) -> str | None:
    """Follows the Hub's names for splits, in the file's name or else in the nearest folder.

    >>> [split_on_the_hub(path) for path in ("dev.parquet", "x4/train/0.parquet", "data/set5-00000-of-00001.parquet")]
    ['val', 'train', 'set5']
    """
    if own := _OWN_SPLIT.search(path):
        return _split_named(own[1]) or own[1]
    for name in reversed(path.split("/")):
        if splits := set(map(_split_named, re.findall("[A-Za-z]+", name))) - {None}:
            return splits.pop() if len(splits) == 1 else None
    return None


def _split_named(word: str) -> str | None:
    return split_named(word) or _HUB_SPLITS.get(word.lower())


class ParquetRows(ContainerSource):
    """The options `input` and `target` name columns. A worker reads only the row groups that hold its rows."""

    def __init__(self, tree: Tree, options: BuildOptions, is_paired: bool) -> None:
        super().__init__(tree, options)
        first = min(file for file in tree.all_files() if is_parquet(file.path))
        address = self.storage.address(first.path)
        try:
            with self._open(first) as table:
                columns = _image_columns(table)
        except BadExample as error:
            raise Error(f"{address} {error.text}.") from None
        self._columns = chosen_names(f"{address} has these columns of encoded images", columns, options, is_paired)
        self.input_count = len(self._columns) - 1

    @contextmanager
    def _open(self, file: File) -> Iterator[Any]:
        import pyarrow
        from pyarrow import parquet

        require_content(file)
        with self.storage.open(file) as opened, as_damaged_file(pyarrow.ArrowException, UnicodeDecodeError):
            if file.size < 1000 and opened.read(len(_GIT_LFS)) == _GIT_LFS:
                raise BadExample("is a Git LFS pointer, not the table; run git lfs pull")
            yield parquet.ParquetFile(
                opened, buffer_size=_BYTES_AT_ONCE, pre_buffer=False, page_checksum_verification=True
            )

    def search(self, task: File | Folder, counts: BuildCounts) -> Iterator[tuple[str, Any]]:
        for file in self.tree.wanted_files(task, is_parquet, "not Parquet files", counts):
            try:
                groups = self.storage.retrying(file.path, partial(self._row_groups, file))
            except BadExample as error:
                yield file.path, Bad(file.path, error.text)
            else:
                yield from ((position_key(file.path, rows.start), (file, rows)) for rows in groups if rows)

    def _row_groups(self, file: File) -> list[range]:
        with self._open(file) as table:
            if missing := set(self._columns) - set(_image_columns(table)):
                raise BadExample(f"has no column of encoded images named {min(missing)}")
            return _rows_of_groups(table)

    def join(self, items: list[Any]) -> Iterator[Found]:
        (item,) = items
        if isinstance(item, Bad):
            yield Found(item, [item.key])
            return
        file, rows = item
        for example in self.storage.retrying(file.path, partial(self._examples, file, rows)):
            yield Found(example, [example.key, file.path])

    def _examples(self, file: File, rows: range) -> list[Example | Bad]:
        found: list[Example | Bad] = []
        split = split_on_the_hub(file.path)
        try:
            for row, cells in self._rows(file, set(rows)):
                key, size = position_key(file.path, row), sum(len(cell or b"") for cell in cells)
                try:
                    headers = self._for_each(cells, lambda cell: tuple(probe(io.BytesIO(cell), self.decoding)))
                    found.append(Example(key, split, (file,), (row, size), headers=tuple(headers)))
                except BadExample as error:
                    found.append(Bad(key, error.text))
        except BadExample as error:
            lost = rows[min(len(found), len(rows) - 1) :]
            found.append(Bad(position_key(file.path, lost[0]), f"{error.text}; rows {lost[0]} to {lost[-1]} are lost"))
        return found

    def _read(self, examples: list[Example]) -> Generator[Decode, None, None]:
        for _, cells in self._rows(examples[0].files[0], {position_in(example.key) for example in examples}):
            yield partial(self._for_each, cells, partial(decode_file, decoding=self.decoding))
        raise BadExample("has fewer rows than it declares")

    def _for_each(self, cells: Cells, read: Any) -> list[Any]:
        results = []
        for column, cell in zip(self._columns, cells, strict=True):
            try:
                if cell is None:
                    raise BadExample("holds no bytes; if it names a file, build from the files")
                results.append(read(cell))
            except BadExample as error:
                raise BadExample(f"its column {column} {error.text}") from None
        return results

    def _rows(self, file: File, wanted: set[int]) -> Iterator[tuple[int, Cells]]:
        with self._open(file) as table:
            for group, rows in enumerate(_rows_of_groups(table)):
                if wanted.isdisjoint(rows):
                    continue
                at_once = len(rows) * _BYTES_AT_ONCE // max(1, table.metadata.row_group(group).total_byte_size)
                row = rows.start
                for batch in table.iter_batches(max(1, min(at_once, 1000)), [group], self._columns, use_threads=False):
                    columns = [batch.column(name) for name in self._columns]
                    for number in range(len(batch)):
                        if row + number in wanted:
                            yield row + number, [_bytes_in(column[number].as_py()) for column in columns]
                    row += len(batch)


def _rows_of_groups(table: Any) -> list[range]:
    counts = (table.metadata.row_group(group).num_rows for group in range(table.num_row_groups))
    return [range(start, end) for start, end in pairwise(accumulate(counts, initial=0))]


def _bytes_in(cell: Any) -> bytes | None:
    return cell["bytes"] if isinstance(cell, dict) else cell


def _image_columns(table: Any) -> list[str]:
    """The Hub stores an image as a struct of `bytes` and `path`. Other programs store the bytes alone."""
    from pyarrow import types

    def holds_bytes(kind: Any) -> bool:
        if types.is_struct(kind):
            return any(field.name == "bytes" and holds_bytes(field.type) for field in kind)
        return types.is_binary(kind) or types.is_large_binary(kind) or str(kind) == "binary_view"

    return [field.name for field in table.schema_arrow if holds_bytes(field.type)]
