"""Storage on a mounted file system."""

import errno
import fcntl
import io
import os
import shutil
import stat
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

from cropfeed.storage.base import File, Folder, Storage
from cropfeed.storage.lease import holding_lease
from cropfeed.transforms.threads import chunked

PARTIAL_SUFFIX = ".partial"
DANGLING = "dangling"
"""The stamp of a link that leads nowhere."""
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)
"""What `flock` fails with on a file system that lacks it, such as Lustre or NFS with some mount options."""
_LONGEST_PLAIN_READ = 1 << 26
_BUFFERS_PER_WRITE = 1024
_BYTES_BETWEEN_SYNCS = 32 << 20


class _NewFile(io.BufferedWriter):
    """Its `writelines` is for shards. Any thread may call it, even while another closes the file."""

    def __init__(self, file: io.FileIO) -> None:
        super().__init__(file)
        self._lock, self._unsent_bytes = threading.Lock(), 0
        self._sync: Future[None] | None = None

    def writelines(self, buffers: Iterable[Any], /) -> None:
        """Writes flat buffers of bytes with one system call, and so releases the GIL once."""
        with self._lock:
            self.flush()
            for part in chunked(buffers, _BUFFERS_PER_WRITE):
                written = os.writev(self.fileno(), part)
                self._unsent_bytes += (size := sum(map(len, part)))
                # A write stops short at 2 GB, or just before an error.
                for buffer in part if written < size else ():
                    self.write(memoryview(buffer)[written:])
                    written = max(written - len(buffer), 0)
                self.flush()
            if self._unsent_bytes >= _BYTES_BETWEEN_SYNCS and (not self._sync or self._sync.done()):
                self._start_sync()

    def _start_sync(self) -> None:
        """Has the disk work meanwhile, so that little is left to wait for when the shard is published."""
        self._await_sync()
        pool = ThreadPoolExecutor(1, "cropfeed")
        self._sync, self._unsent_bytes = pool.submit(os.fsync, self.fileno()), 0
        pool.shutdown(wait=False)

    def _await_sync(self) -> None:
        """Raises its error, which the system reports only once."""
        if self._sync:
            self._sync.result()

    def close(self) -> None:
        with self._lock:
            try:
                self._await_sync()
            finally:
                self._sync = None
                super().close()


class LocalStorage(Storage):
    is_remote = False

    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(os.path.expanduser(root))

    def entries(self, folder: str = "") -> Iterator[File | Folder]:
        prefix = f"{folder}/" if folder else ""
        try:
            listing = os.scandir(self.address(folder))
        except (FileNotFoundError, NotADirectoryError):
            return
        with listing:
            for entry in listing:
                try:
                    found = self.stat(prefix + entry.name)
                except PermissionError:
                    # A hidden entry may be closed to all but its owner, as another user's .gvfs is.
                    if entry.name.startswith("."):
                        continue
                    raise
                if found and not (isinstance(found, Folder) and self._is_loop(found.path)):
                    yield found

    def _is_loop(self, folder: str) -> bool:
        """Says whether `folder` is a link to one of the folders that lead to it."""
        path = Path(self.address(folder))
        return path.is_symlink() and any(
            parent.resolve().is_relative_to(path.resolve()) for parent in path.parents[: folder.count("/") + 1]
        )

    def walk(self, folder: str, descend: Callable[[str], bool]) -> Iterator[File]:
        waiting = [folder]
        while waiting:
            for entry in self.entries(waiting.pop()):
                if isinstance(entry, File):
                    yield entry
                elif descend(entry.path):
                    waiting.append(entry.path)

    def stat(self, path: str) -> File | Folder | None:
        address = self.address(path)
        try:
            status = os.stat(address)
        except PermissionError:
            raise
        except OSError as error:
            if os.path.islink(address):
                return File(path, 0, DANGLING)
            if isinstance(error, FileNotFoundError | NotADirectoryError):
                return None
            raise
        if stat.S_ISDIR(status.st_mode):
            return Folder(path)
        # The change time shows files that were swapped by renaming, which keeps their size and modification time.
        return File(path, status.st_size, f"{status.st_mtime_ns}:{status.st_ctime_ns}")

    def open(self, file: File, whole: bool = False) -> BinaryIO:
        return open(self.address(file.path), "rb")

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        # Each system call gives up the GIL, and a buffered file makes twice as many.
        if length is not None and length <= _LONGEST_PLAIN_READ:
            descriptor = os.open(self.address(path), os.O_RDONLY)
            try:
                data = os.pread(descriptor, length, start)
            finally:
                os.close(descriptor)
            if len(data) == length:
                return data
        with open(self.address(path), "rb") as file:
            file.seek(start)
            return file.read(-1 if length is None else length)

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        final = self.address(path)
        partial = f"{final}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}"
        os.makedirs(os.path.dirname(final), exist_ok=True)
        try:
            with _NewFile(io.FileIO(partial, "wb")) as file:
                yield file
            os.replace(partial, final)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial)

    def move(self, old: str, new: str) -> None:
        os.makedirs(os.path.dirname(self.address(new)), exist_ok=True)
        os.replace(self.address(old), self.address(new))

    def remove(self, paths: list[str]) -> None:
        for path in paths:
            Path(self.address(path)).unlink(missing_ok=True)

    @contextmanager
    def lock(self, path: str) -> Iterator[str | None]:
        os.makedirs(os.path.dirname(self.address(path)), exist_ok=True)
        lease: AbstractContextManager[str | None] = nullcontext()
        with open(self.address(path), "a") as file:
            try:
                # The kernel frees this lock however the process ends.
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno not in _NO_FLOCK:
                    raise
                lease = holding_lease(self, f"{path}-leases")
            with lease as revocation:
                yield revocation

    def free_bytes(self) -> float:
        root = Path(self.root)
        return shutil.disk_usage(next(folder for folder in (root, *root.parents) if folder.exists())).free

    def flush(self, paths: list[str]) -> None:
        for path in paths:
            descriptor = os.open(self.address(path), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
