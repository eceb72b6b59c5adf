"""Zip files. zipfile finds the members, and libdeflate unpacks them, since it is several times as fast as zlib."""

import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import imagecodecs

from cropfeed.errors import Error
from cropfeed.storage.archives.base import LINK, Archive, FilePart, Member, require_small
from cropfeed.transforms.codecs.header import as_damage, damaged, require_memory

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_FIRST_BYTES = 2048
# zipfile raises NotImplementedError for a version or flag that it does not know.
_ZIP_ERRORS = (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError)


class _WithoutDirectory(zipfile.ZipFile):
    """Opens a member whose place is known, without the time and memory for the list of all the others."""

    def _RealGetContents(self) -> None:
        pass


class _InflatedOnDemand:
    """A deflated member for `FilePart`. Most formats have all of their header in its first bytes."""

    def __init__(self, start: bytes, read_whole: Callable[[], bytes]) -> None:
        self._bytes, self._read_whole, self._position = start, read_whole, 0

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytes:
        if size and self._position + size > len(self._bytes):
            self._bytes = self._read_whole()
        return self._bytes[self._position : self._position + size]

    def close(self) -> None:
        self._bytes = b""


class ZipArchive(Archive):
    def members(self) -> Iterator[Member]:
        try:
            with self.storage.open(self.file) as opened, zipfile.ZipFile(opened) as archive:
                entries = archive.infolist()
        except _ZIP_ERRORS as error:
            raise self.damaged("zip file", error) from None
        for entry in entries:
            # Many programs write UTF-8 and do not say so. Windows PowerShell writes backslashes.
            stored_name = entry.filename.encode("utf-8" if entry.flag_bits & _UTF8_NAME else "cp437")
            name = stored_name.decode("utf-8", "surrogateescape").replace("\\", "/")
            if not name.endswith("/"):
                self._check(entry, name)
                is_deflated = entry.compress_type == zipfile.ZIP_DEFLATED
                place = [entry.orig_filename, entry.header_offset, entry.compress_size, is_deflated, entry.CRC]
                yield Member(name, entry.file_size, place, LINK if stat.S_ISLNK(entry.external_attr >> 16) else "")

    def _check(self, entry: zipfile.ZipInfo, name: str) -> None:
        if entry.flag_bits & _ENCRYPTED:
            raise Error(f"{self.address} holds encrypted members, such as {name}. Unpack it with its password.")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # zipfile cannot bound what the other methods unpack to.
            method = getattr(zipfile, "compressor_names", {}).get(entry.compress_type, entry.compress_type)
            raise Error(f"{self.address} compresses {name} by the method {method}, and not by deflate. Unpack it.")
        if not 0 <= entry.header_offset <= self.file.size - entry.compress_size:
            raise self.damaged("whole zip file", f"{name} lies outside it")

    def open(self, member: Member, whole: bool) -> Any:
        *_, is_deflated, _ = member.place
        if not is_deflated:
            return self._open_stored_bytes(member, whole)
        require_small(member)
        with self._open_stored_bytes(member, False) as opened, as_damage(zlib.error):
            start = zlib.decompressobj(-zlib.MAX_WBITS).decompress(opened.read(2 * _FIRST_BYTES), _FIRST_BYTES)
        return FilePart(_InflatedOnDemand(start, partial(self.read, member)), 0, member.size)

    def read(self, member: Member) -> bytes:
        *_, is_deflated, checksum = member.place
        if is_deflated:
            require_small(member)
        with self._open_stored_bytes(member, False) as opened:
            data = opened.read()
        if is_deflated:
            try:
                # The declared size is all the room that it gets, so a false one cannot exhaust the memory.
                data = bytes(imagecodecs.deflate_decode(data, raw=True, out=member.size))
            except imagecodecs.DeflateError:
                require_memory()
                raise damaged(f"it does not unpack to the size that {self.file.path} declares") from None
        if len(data) != member.size or imagecodecs.deflate_crc32(data) != checksum:
            raise damaged(f"it fails its checksum in {self.file.path}")
        return data

    def _open_stored_bytes(self, member: Member, whole: bool) -> Any:
        entry = zipfile.ZipInfo()
        entry.orig_filename, entry.header_offset, length, *_ = member.place
        with ExitStack() as on_failure:
            opened = on_failure.enter_context(self.storage.open(self.file, whole))
            # This checks the member's own header, and leaves the file at its data.
            with as_damage(*_ZIP_ERRORS), _WithoutDirectory(opened) as archive, archive.open(entry):
                part = FilePart(opened, opened.tell(), length)
            on_failure.pop_all()
        return part
