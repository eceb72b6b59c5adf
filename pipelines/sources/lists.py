"""Reads the files of the options `list`, `exclude` and `pairs`, as editors and spreadsheets save them."""

import json
import os
import pathlib
import re
from dataclasses import replace
from functools import cached_property
from typing import Any

from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.options import BuildOptions, Path
from cropfeed.pipelines.sources import tfds
from cropfeed.pipelines.sources.listing import Tree
from cropfeed.pipelines.sources.selection import Line
from cropfeed.records.templates import composed
from cropfeed.storage.base import Storage
from cropfeed.transforms.codecs.decode import IMAGE_SUFFIXES
from cropfeed.transforms.video.frames import VIDEO_SUFFIXES

# A path may hold spaces, so one that is in quotes or ends in a known suffix is taken whole.
_DELIMITED_NAME = re.compile(
    r'"((?:[^"]|"")*)"'
    r"|'([^']+)'(?=[\s,;]|$)"
    rf"|([^\t]*?\.(?:{'|'.join(sorted(IMAGE_SUFFIXES | VIDEO_SUFFIXES))})(?:#\d+)?)(?=[\s,;]|$)",
    re.IGNORECASE,
)
_COPY_MARK = re.compile(r" (\(\d+\)|(- )?copy( \d+)?)$", re.IGNORECASE)


class ListFiles:
    """Finds and reads the files of these options. A path that leads nowhere from here may start at SOURCE."""

    def __init__(self, source: str, out: Storage, work: Storage) -> None:
        self._source, self._out, self._work = source, out, work

    @cached_property
    def _tree(self) -> Tree:
        return Tree.at(self._source, self._out, self._work)

    def located(self, options: BuildOptions) -> BuildOptions:
        """Gives each file its whole address, so that a rerun from another folder knows it for the same."""
        found: dict[str, Any] = {"exclude": [self._address("exclude", path) for path in options.exclude_files]}
        found |= {name: self._address(name, path) for name in ("list", "pairs") if (path := getattr(options, name))}
        return replace(options, **found)

    def _address(self, name: str, path: str) -> str:
        if os.path.lexists(path):
            return path
        inside = None if self._source.startswith(tfds.PREFIX) else self._tree.storage.relative(as_path(path))
        if not (inside and self._tree.file_at(inside)):
            raise Error(f"Cannot read {option(name)} {path}: there is no such file, here or in SOURCE.")
        return self._tree.storage.address(inside)

    def text(self, name: str, address: Path) -> str:
        try:
            data = self._read(os.fspath(address))
            # This is the standard library's reader of byte order marks, and has nothing to do with JSON.
            text = data.decode(json.detect_encoding(data), "surrogateescape")
        except OSError as error:
            raise Error(f"Cannot read {option(name)} {address}: {error.strerror}. Give a text file.") from error
        except UnicodeError:
            text = "\0"
        if "\0" in text:
            raise Error(f"{option(name)} {address} is not text; it may be a spreadsheet. Save it as UTF-8 text or CSV.")
        return re.sub(r"\r\n?", "\n", text)

    def _read(self, address: str) -> bytes:
        if os.path.lexists(address):
            return pathlib.Path(address).read_bytes()
        storage = self._tree.storage
        if not (file := self._tree.file_at(storage.relative(address))):
            raise FileNotFoundError(0, "there is no such file")
        return storage.retrying(file.path, lambda: storage.read_file(file))


def as_path(name: str) -> str:
    return re.sub(r"(?<!:)/(\.?/)+", "/", name.strip().replace("\\", "/")).removeprefix("./")


def read_lines(name: str, path: Path, files: ListFiles) -> list[Line]:
    """The lines of a list that name something; or, for the JSON of an audit, the keys that it says to leave out."""
    text = files.text(name, path)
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
    return list(dict.fromkeys(filter(None, (composed(as_path(name)) for name in names))))
