"""Parquet files with columns of encoded images, as on the Hugging Face Hub. Each row is an example."""

import io
import re
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

from cropfeed.errors import BadExample, Error
from cropfeed.messages import size_text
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
from cropfeed.storage.archives.base import MOST_UNPACKED_BYTES
from cropfeed.storage.base import File, Folder
from cropfeed.transforms.codecs.decode import decode_file, probe
from cropfeed.transforms.codecs.header import damaged
from cropfeed.transforms.threads import chunked

_BYTES_AT_ONCE, _MOST_ROWS_AT_ONCE = 8_000_000, 1000
_BYTES_PER_JOIN = 64_000_000
_HUB_SPLITS = {"training": "train", "dev": "val", "testing": "test", "eval": "test", "evaluation": "test"}
_OWN_SPLIT = re.compile(r"(?:^|/)data/(\w{1,64})-\d{5}-of-\d{5}[^/]*$", re.ASCII)
_GIT_LFS = b"version https://git-lfs"

Cells = tuple[bytes | None, ...]


class _RowGroup(NamedTuple):
    number: int
    rows: range
    size: int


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
        from pyarrow import parquet

        require_content(file)
        with self.storage.open(file) as opened, _as_damaged_table():
            if file.size < 1000 and opened.read(len(_GIT_LFS)) == _GIT_LFS:
                raise BadExample("is a Git LFS pointer, not the table; run git lfs pull")
            yield parquet.ParquetFile(
                opened, buffer_size=_BYTES_AT_ONCE, pre_buffer=False, page_checksum_verification=True
            )

    def search(self, task: File | Folder, counts: BuildCounts) -> Iterator[tuple[str, Any]]:
        for file in self.tree.wanted_files(task, is_parquet, "not Parquet files", counts):
            try:
                groups = self.storage.retrying(file.path, partial(self._checked_groups, file))
            except BadExample as error:
                yield file.path, Bad(file.path, error.text)
                continue
            # Each join reads the file's footer again, which grows with the number of groups.
            for some in chunked(groups, 1 + len(groups) * _BYTES_PER_JOIN // file.size):
                yield position_key(file.path, some[0].number), (file, some)

    def _checked_groups(self, file: File) -> list[_RowGroup]:
        with self._open(file) as table:
            if missing := set(self._columns) - set(_image_columns(table)):
                raise BadExample(f"has no column of encoded images named {min(missing)}")
            return _row_groups(table)

    def join(self, items: list[Any]) -> Iterator[Found]:
        (item,) = items
        if isinstance(item, Bad):
            yield Found(item, [item.key])
            return
        file, groups = item

        def examples() -> list[Example | Bad]:
            with self._open(file) as table:
                return [example for group in groups for example in self._examples(file, table, group)]

        yield from (Found(one, [one.key, file.path]) for one in self.storage.retrying(file.path, examples))

    def _examples(self, file: File, table: Any, group: _RowGroup) -> Iterator[Example | Bad]:
        split, row = split_on_the_hub(file.path), group.rows.start
        try:
            for cells in self._cells(table, group):
                key, size = position_key(file.path, row), sum(len(cell or b"") for cell in cells)
                try:
                    headers = self._for_each(cells, lambda cell: tuple(probe(io.BytesIO(cell), self.decoding)))
                    yield Example(key, split, (file,), (row, size), headers=tuple(headers))
                except BadExample as error:
                    yield Bad(key, error.text)
                row += 1
        except BadExample as error:
            yield Bad(position_key(file.path, row), f"{error.text}; rows {row} to {group.rows[-1]} are lost")

    def _read(self, examples: list[Example]) -> Generator[Decode, None, None]:
        wanted = {position_in(example.key) for example in examples}
        with self._open(examples[0].files[0]) as table:
            for group in _row_groups(table):
                if not wanted.isdisjoint(group.rows):
                    for row, cells in zip(group.rows, self._cells(table, group), strict=False):
                        if row in wanted:
                            yield partial(self._for_each, cells, partial(decode_file, decoding=self.decoding))
        raise BadExample("has fewer rows than before; was it changed during the build?")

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

    def _cells(self, table: Any, group: _RowGroup) -> Iterator[Cells]:
        """Yields the cells of each row."""
        row_bytes = 1 + group.size // len(group.rows)
        if row_bytes > MOST_UNPACKED_BYTES:
            raise BadExample(f"has rows of {size_text(row_bytes)}, over the limit of {size_text(MOST_UNPACKED_BYTES)}")
        at_once, count = min(1 + _BYTES_AT_ONCE // row_bytes, _MOST_ROWS_AT_ONCE), 0
        with _as_damaged_table():
            for batch in table.iter_batches(at_once, [group.number], self._columns, use_threads=False):
                count += len(batch)
                yield from zip(*(map(_bytes_in, batch.column(name).to_pylist()) for name in self._columns), strict=True)
        if count < len(group.rows):
            raise damaged("it has fewer rows than it declares")


def _as_damaged_table() -> AbstractContextManager[None]:
    import pyarrow

    return as_damaged_file(pyarrow.ArrowException, UnicodeDecodeError)


def _row_groups(table: Any) -> list[_RowGroup]:
    groups, start = [], 0
    for number in range(table.num_row_groups):
        about = table.metadata.row_group(number)
        groups.append(_RowGroup(number, range(start, start + about.num_rows), about.total_byte_size))
        start += about.num_rows
    return [group for group in groups if group.rows]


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
