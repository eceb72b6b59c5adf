"""`cropfeed.copy` copies a dataset between disks, buckets and web servers, and checks every byte that it reads.

It needs no Beam. It uses a build's lock and commit, so readers of the copy always see one whole dataset.
"""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from cropfeed.errors import DamagedDataset, Error, explain_os_errors
from cropfeed.messages import option, size_text
from cropfeed.records import statistics, tfrecord
from cropfeed.records.manifest import MANIFEST, OWN_FOLDER, IndexFile, Manifest, Shard, digest_of_json
from cropfeed.records.output import PUBLISHED_NAME, Output
from cropfeed.records.verify import checked_records
from cropfeed.storage.addresses import Address
from cropfeed.storage.base import Storage
from cropfeed.storage.schemes import storage_at
from cropfeed.transforms.threads import map_in_order

_FILES_AT_ONCE = 8
_INDEX_CHUNK = 1 << 23


@dataclass(frozen=True)
class CopyReport:
    """The result of `cropfeed.copy`. Its files are the shards and the indexes."""

    out: str
    files_copied: int
    files_reused: int
    """The number of files that were there already."""
    copied_bytes: int
    replaced_bytes: int
    """The size of the replaced files that are kept for open datasets."""
    seconds: float


def copy(
    source: Address, out: Address, *, overwrite: bool = False, progress: Callable[[int, int], None] | None = None
) -> CopyReport:
    """Copies the dataset at `source` to `out`, which is a folder or lies in a bucket, and verifies it on the way.

        cropfeed.copy("s3://bucket/x4", "/scratch/x4")

    The same call resumes an interrupted copy, or updates a finished one. `overwrite` allows it to replace another
    dataset. `progress` is called with the examples that are done and their total.
    """
    start = time.monotonic()
    if out == "":
        raise Error("TO cannot be ''. Give a new or empty folder.")
    with explain_os_errors():
        origin, output = storage_at(source), Output(storage_at(out))
        output.storage.require_writable()
        if origin.root == output.storage.root:
            raise Error(f"FROM and TO are both {origin.root}. Give another TO.")
        manifest, manifest_bytes = _read_manifest(origin)
        with output.locked():
            _claim(origin, manifest, output.storage, overwrite)
            output.replaced.remove_expired()
            try:
                copied = _copy_files(origin, manifest, output, progress)
            except Error:
                _require_unchanged(origin, manifest)
                raise
            output.commit(manifest, [], manifest_bytes)
            _copy_statistics(origin, manifest, output.storage)
            return CopyReport(
                out=output.storage.root,
                files_copied=len(copied),
                files_reused=len(manifest.file_names()) - len(copied),
                copied_bytes=sum(file.bytes for file in copied),
                replaced_bytes=output.replaced.total_bytes(),
                seconds=time.monotonic() - start,
            )


def _read_manifest(origin: Storage) -> tuple[Manifest, bytes]:
    """The copy gets the manifest's own bytes, so that it opens in every cropfeed in which the original does."""
    manifest = Manifest.read(origin)
    content = origin.retrying(MANIFEST, lambda: origin.read(MANIFEST))
    _require_unchanged(origin, manifest)
    # The manifest may come from anyone, and its names become paths on this machine.
    if odd := [name for name in manifest.file_names() if not PUBLISHED_NAME.fullmatch(str(name))]:
        raise DamagedDataset(f"{origin.address(MANIFEST)} names the file {odd[0]!r}, which cropfeed did not write.")
    return manifest, content


def _require_unchanged(origin: Storage, manifest: Manifest) -> None:
    if Manifest.read(origin) != manifest:
        raise Error(f"{origin.root} was rebuilt while it was being copied. Run this again.") from None


def _claim(origin: Storage, manifest: Manifest, target: Storage, overwrite: bool) -> None:
    """Refuses to replace a dataset unless it is an earlier copy from `origin`, and marks this copy as one."""

    def mark_of(copied: Manifest) -> str:
        return f"{OWN_FOLDER}/copied/{digest_of_json([origin.root, sorted(copied.file_names())])}"

    if not overwrite and target.size(MANIFEST) is not None:
        try:
            present = Manifest.read(target)
        except DamagedDataset:
            present = None
        if present != manifest and (not present or target.size(mark_of(present)) is None):
            raise Error(
                f"{target.root} holds a dataset that is not a copy of {origin.root}, or that has been changed since. "
                f"Add {option('overwrite', True)} to replace it, or give another TO."
            )
    target.write(mark_of(manifest), b"")


def _copy_files(
    origin: Storage, manifest: Manifest, output: Output, progress: Callable[[int, int], None] | None
) -> list[Shard | IndexFile]:
    """Copies the shards and indexes that are missing or damaged in the output, and returns those."""
    target, stopped = output.storage, threading.Event()
    files: list[Shard | IndexFile] = []
    for split in manifest.splits.values():
        files += [split.index, *split.shards]
    present = {file.path: file.size for file in target.files()}
    needed = sum(file.bytes for file in files if present.get(file.name) != file.bytes)
    if needed > (free := output.make_room(needed, [])):
        raise Error(f"This copy needs {size_text(needed)} in {target.root}, and {size_text(free)} is free. Make room.")

    def transfer(file: Shard | IndexFile) -> bool:
        if present.get(file.name) == file.bytes and _is_sound(output, file):
            return False
        with output.publishing(file.name) as written:
            for chunk in _checked_chunks(origin, file):
                if stopped.is_set():
                    raise InterruptedError
                written.write(chunk)
        return True

    copied, done, total = [], 0, sum(split.examples for split in manifest.splits.values())
    try:
        for file, was_copied in zip(files, map_in_order(transfer, files, _FILES_AT_ONCE), strict=True):
            copied += [file] if was_copied else []
            done += file.examples if isinstance(file, Shard) else 0
            if progress:
                progress(done, total)
    finally:
        # After an error or Ctrl-C, the other threads must not go on with whole shards.
        stopped.set()
    return copied


def _is_sound(output: Output, file: Shard | IndexFile) -> bool:
    """Reads a file of the right size whole, unless it is a shard in a bucket, where that costs more than to copy it."""
    if output.storage.is_remote and isinstance(file, Shard):
        return output.holds(file.name, file)
    try:
        for _ in _checked_chunks(output.storage, file):
            pass
    except DamagedDataset:
        return False
    return True


def _checked_chunks(storage: Storage, file: Shard | IndexFile) -> Iterator[bytes]:
    """Yields the bytes of the file. Raises `DamagedDataset`, at the latest after the last, if they are wrong."""
    try:
        if (size := storage.size(file.name)) != file.bytes:
            raise ValueError("is missing" if size is None else f"has {size:,} bytes instead of {file.bytes:,}")
        yield from checked_records(storage, file) if isinstance(file, Shard) else _index_chunks(storage, file)
    except ValueError as fault:
        raise DamagedDataset(
            f"{storage.address(file.name)} {fault}. Repair that dataset as `cropfeed verify` says, and copy it again."
        ) from None
    except OSError as error:
        reason = error.strerror or error
        raise Error(
            f"Cannot read {storage.address(file.name)}: {reason}. Restore access to it and run again."
        ) from error


def _index_chunks(storage: Storage, index: IndexFile) -> Iterator[bytes]:
    checksum = 0
    for start in range(0, index.bytes, _INDEX_CHUNK):
        chunk = storage.read_exactly(index.name, start, min(_INDEX_CHUNK, index.bytes - start))
        checksum = tfrecord.crc32c([chunk], checksum)
        yield chunk
    if checksum != index.crc32c:
        raise ValueError("is damaged: its checksum is wrong")


def _copy_statistics(origin: Storage, manifest: Manifest, target: Storage) -> None:
    """The files of the SavedModel can be found only by listing, so without that right only the figures are copied."""
    found, model = None, []
    # A server that may not be listed refuses a missing file, too.
    with suppress(PermissionError):
        if (found := statistics.current_statistics(origin, manifest)) and origin.can_list:
            model = [file.path for file in origin.walk(statistics.MODEL, lambda _: True)]
    if found and found != statistics.current_statistics(target, manifest):
        statistics.remove_statistics(target)
        for path in model:
            # A key in a bucket may hold "..", which on a disk would lead out of the copy.
            if ".." not in path.split("/"):
                target.write(path, origin.read(path))
        target.write(statistics.STATISTICS_FILE, json.dumps(found).encode())
