"""Reading and writing files on a disk."""

import errno
import os

import numpy as np
import pytest

from cropfeed.storage.local import LocalStorage


@pytest.mark.parametrize("most_bytes", [1, 5, 700, 1 << 30])
def test_buffers_are_written_whole_when_the_system_takes_only_some_bytes(tmp_path, monkeypatch, most_bytes):
    buffers = [b"abc", b"", np.arange(200, dtype=np.uint8), b"defg"] * 300
    monkeypatch.setattr(os, "writev", lambda file, parts: os.write(file, b"".join(parts)[:most_bytes]))
    with LocalStorage(str(tmp_path)).create("a") as file:
        file.write(b"<")
        file.writelines(buffers)
        file.write(b">")
    assert (tmp_path / "a").read_bytes() == b"".join([b"<", *buffers, b">"])


def test_a_late_thread_cannot_write_to_a_closed_file(tmp_path):
    with LocalStorage(str(tmp_path)).create("a") as file:
        pass
    # This file gets the same descriptor.
    with (tmp_path / "b").open("wb"), pytest.raises(ValueError, match="closed"):
        file.writelines([b"late"])
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() == b""


@pytest.mark.parametrize(("start", "length"), [(0, None), (2, 3), (4, 9), (9, 2), (1, 0)])
def test_a_read_ends_with_the_file(tmp_path, start, length):
    (tmp_path / "a").write_bytes(b"abcdef")
    assert LocalStorage(str(tmp_path)).read("a", start, length) == b"abcdef"[start:][:length]


def test_an_error_of_an_early_fsync_is_raised_and_leaves_no_file(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr("cropfeed.storage.local._BYTES_BETWEEN_SYNCS", 2)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="Input/output"), LocalStorage(str(tmp_path)).create("a") as file:
        file.writelines([b"abc"])
    assert not list(tmp_path.iterdir())
