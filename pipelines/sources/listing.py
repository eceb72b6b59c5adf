"""Lists the files that SOURCE means: those in a folder, those that fit a glob, or a single one."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from cropfeed.errors import Error
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.storage.base import File, Folder, Storage
from cropfeed.storage.local import DANGLING
from cropfeed.storage.schemes import storage_at

# Besides names that start with a dot, these are what operating systems and file servers keep for themselves.
_SYSTEM_FOLDERS = (
    "__MACOSX",
    "lost+found",
    "$RECYCLE.BIN",
    "System Volume Information",
    "@eaDir",
    "#recycle",
    "#snapshot",
)
_HIDDEN = re.compile(rf"(^|/)(\.|({'|'.join(map(re.escape, _SYSTEM_FOLDERS))})/)", re.IGNORECASE)


def is_hidden(path: str) -> bool:
    return bool(_HIDDEN.search(path))


def suffix_of(path: str) -> str:
    _, dot, suffix = path.rpartition("/")[2].rpartition(".")
    return suffix.lower() if dot else ""


def folders_above(path: str) -> list[str]:
    """Lists the folders of a path, from the highest down.

    >>> folders_above("a/b/c.png")
    ['a/', 'a/b/']
    """
    return [path[: end + 1] for end, letter in enumerate(path) if letter == "/" and end]


@dataclass(frozen=True)
class Tree:
    storage: Storage
    glob: str | None
    skipped_folder: str
    """OUT, which may lie inside SOURCE."""
    root_names: tuple[str, ...]
    """The name of the root folder, as the user wrote it and behind any link."""

    @classmethod
    def at(cls, source: str, out: Storage) -> "Tree":
        storage_at(source).require_writable()
        # A name that exists is never a pattern, whatever brackets it has.
        root, pattern = source.rstrip("/") or source, ""
        while ((found := storage_at(root or ".").stat("")) is None and glob.has_magic(root)) or isinstance(found, File):
            root, slash, last = root.rpartition("/")
            root = root or slash
            last = glob.escape(last) if found else last
            pattern = f"{last}/{pattern}" if pattern else last
        if found is None or not source:
            raise Error(f"SOURCE {root or source!r} does not exist. Give a folder of images, or a glob in quotes.")
        storage = storage_at(root or ".")
        names = {os.path.basename(path) for path in (os.path.abspath(root), storage.root)}
        return cls(storage, pattern or None, storage.relative(out.root), tuple(sorted(names)))

    @property
    def address(self) -> str:
        return self.storage.address(self.glob or "")

    def top_level(self) -> Iterator[File | Folder]:
        for entry in self.storage.entries():
            if self._fits(entry.path) if isinstance(entry, File) else self._descends(entry.path):
                yield entry

    def files(self, entry: File | Folder) -> Iterator[File]:
        """A hidden folder is never entered, since it may be huge or unreadable. It counts as one hidden file."""
        hidden: dict[str, None] = {}

        def enters(folder: str) -> bool:
            if is_hidden(f"{folder}/"):
                hidden[f"{folder}/"] = None
                return False
            return self._descends(folder)

        if isinstance(entry, File):
            yield entry
        elif enters(entry.path):
            yield from (file for file in self.storage.walk(entry.path, enters) if self._fits(file.path))
        yield from (File(folder, 0, "") for folder in hidden if not self.glob)

    def wanted_files(
        self, entry: File | Folder, is_wanted: Callable[[str], bool], others: str, counts: BuildCounts
    ) -> Iterator[File]:
        """Counts the files that it passes over. `others` is what the report calls the ordinary ones among them."""
        for file in self.files(entry):
            if is_wanted(file.path):
                yield file
            elif is_hidden(file.path):
                counts.passed_over["hidden"] += 1
            else:
                counts.passed_over["links that lead nowhere" if file.stamp == DANGLING else others] += 1

    def all_files(self) -> Iterator[File]:
        return (file for entry in self.top_level() for file in self.files(entry))

    def _descends(self, folder: str) -> bool:
        too_deep = self.glob and "**" not in self.glob and folder.count("/") >= self.glob.count("/")
        return folder != self.skipped_folder and not too_deep

    def _fits(self, path: str) -> bool:
        return self.glob is None or bool(_compiled(self.glob).match(path))


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    from fsspec.utils import glob_translate

    return re.compile(glob_translate(re.sub(r"\*\*(?=[^/])", "**/*", pattern)))
