"""Lists the files that SOURCE means: those in a folder, those that fit a glob, or a single one.

If archives are opened, their members take their place, as if each had been unpacked in its folder.
"""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain

from cropfeed.errors import Error
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.sources.kinds import Kind, kind_of
from cropfeed.pipelines.sources.splits import split_in_name
from cropfeed.storage.archives.base import archive_kind
from cropfeed.storage.base import File, Folder, Storage
from cropfeed.storage.local import DANGLING
from cropfeed.storage.schemes import storage_at
from cropfeed.transforms.threads import map_in_order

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
_REMOTE_ARCHIVES_AT_ONCE = 8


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
    def at(
        cls,
        source: str,
        out: Storage,
        work: Storage | None = None,
        takes_videos: bool = False,
        templates: Iterable[str] = (),
    ) -> "Tree":
        """Opens the archives unless SOURCE has loose files to build from. Their lists are kept in `work`.

        BasicSR leaves an LMDB beside the images that it was made from, so one is also opened if a template names it.
        """
        loose, wants_lmdb = cls._loose(source, out), any(".lmdb" in template for template in templates)
        wanted, has_archives = {Kind.IMAGES, Kind.RECORDS, *([Kind.VIDEOS] if takes_videos else [])}, False
        for file in loose.all_files():
            kind = None if is_hidden(file.path) else kind_of(file.path)
            if kind in wanted and not wants_lmdb:
                return loose
            has_archives |= kind == Kind.ARCHIVES
        if not has_archives:
            return loose
        # The readers of archives are imported only when there are some.
        from cropfeed.storage.archives.unpacked import UnpackedStorage

        storage = UnpackedStorage(loose.storage, out, work)
        only = "lmdb" if wants_lmdb else None
        return _UnpackedTree(storage, loose.glob, loose.skipped_folder, loose.root_names, loose, storage.members, only)

    @classmethod
    def _loose(cls, source: str, out: Storage) -> "Tree":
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
            elif file.stamp == DANGLING:
                counts.passed_over["links that lead nowhere"] += 1
            else:
                kind = kind_of(file.path)
                counts.passed_over[kind.value if kind in (Kind.ARCHIVES, Kind.PARQUET, Kind.ARRAYS) else others] += 1

    def all_files(self) -> Iterator[File]:
        return (file for entry in self.top_level() for file in self.files(entry))

    def file_at(self, path: str) -> File | None:
        """Finds a file, such as a list, whether the glob takes it or not."""
        found = self.storage.stat(path)
        return found if isinstance(found, File) else None

    def _descends(self, folder: str) -> bool:
        too_deep = self.glob and "**" not in self.glob and folder.count("/") >= self.glob.count("/")
        return folder != self.skipped_folder and not too_deep

    def _fits(self, path: str) -> bool:
        return self.glob is None or bool(_compiled(self.glob).match(path))


@dataclass(frozen=True)
class _UnpackedTree(Tree):
    """The glob chooses among the archives, and not among their members."""

    loose: Tree
    members: Callable[[File, bool], Iterator[File]]
    only_kind: str | None
    """If it is given, other archives stay closed."""

    def top_level(self) -> Iterator[File]:
        return self._unpacked(will_read=True)

    def all_files(self) -> Iterator[File]:
        return self._unpacked(will_read=False)

    def file_at(self, path: str) -> File | None:
        return super().file_at(path) or next((file for file in self.all_files() if file.path == path), None)

    def _unpacked(self, will_read: bool) -> Iterator[File]:
        """One process lists all archives, since only then can it tell that no two files have one path."""
        archives, others = [], []
        for file in self.loose.all_files():
            kind = None if is_hidden(file.path) else archive_kind(file.path)
            (archives if kind and self.only_kind in (None, kind) else others).append(file)
        archives.sort()
        splits = [split_in_name(archive.path.rpartition("/")[2]) for archive in archives]
        lists: Iterator[Iterable[File]] = (self.members(archive, will_read) for archive in archives)
        if will_read and self.storage.is_remote:
            lists = map_in_order(list, lists, _REMOTE_ARCHIVES_AT_ONCE)
        has_splits, holders = len(set(splits) - {None}) > 1, dict[str, str]()
        named = zip((archive.path for archive in archives), splits, lists, strict=True)
        for holder, split, files in chain([("", None, others)], named):
            for file in files:
                # Otherwise train-0.tar and val-0.tar would end up in one split.
                if split and has_splits and not split_in_name(file.path.rpartition("/")[0]):
                    file = file._replace(path=f"{split}/{file.path}")
                if kind_of(file.path) and not is_hidden(file.path):
                    if file.path in holders:
                        raise self._clash(file.path, holders[file.path], holder)
                    holders[file.path] = holder
                yield file

    def _clash(self, path: str, first: str, second: str) -> Error:
        if first == second:
            return Error(f"{self.storage.address(first)} has two members named {path}. Pack it again with one of them.")
        other = f"so does {first}" if first else "a loose file has that path too"
        return Error(
            f"{self.storage.address(second)} unpacks to {path}, and {other}. "
            "Put each archive in a folder of its own, or name only some of them as SOURCE."
        )


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    from fsspec.utils import glob_translate

    return re.compile(glob_translate(re.sub(r"\*\*(?=[^/])", "**/*", pattern)))
