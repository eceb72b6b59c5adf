"""Zip files. zipfile finds the members, and libdeflate unpacks them, since it is several times as fast as zlib."""

import stat
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO

import imagecodecs

from cropfeed.errors import Error
from cropfeed.storage.archives.base import LINK, Archive, FilePart, Member, require_small
from cropfeed.transforms.codecs.header import damaged, damaged_by, require_memory

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
# zipfile raises NotImplementedError for a version or flag that it does not know.
_ZIP_ERRORS = (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError)


class _WithoutDirectory(zipfile.ZipFile):
    """Opens a member whose place is known, without the time and memory for the list of all the others."""

    def _RealGetContents(self) -> None:
        pass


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

    def open(self, member: Member, whole: bool) -> BinaryIO:
        *_, is_deflated, _ = member.place
        return super().open(member, whole) if is_deflated else self._open_stored_bytes(member, whole)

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
            try:
                # This checks the member's own header, and leaves the file at its data.
                with _WithoutDirectory(opened) as archive, archive.open(entry):
                    part = FilePart(opened, opened.tell(), length)
            except _ZIP_ERRORS as error:
                raise damaged_by(error) from None
            on_failure.pop_all()
        return part
