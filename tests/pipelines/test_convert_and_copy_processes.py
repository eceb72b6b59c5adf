"""Runs `convert` and `copy` in processes of their own, and kills them at random moments."""

import os
import random
import shutil
import signal
import subprocess
import sys

import pytest
from built_datasets import add_statistics, manifest_of, served
from making import published_bytes, run_python, write_images
from oracle import same
from web_server import web_server

import cropfeed

KILLS = int(os.environ.get("CROPFEED_TEST_KILLS", 3))
# The child has itself killed from another thread, a random time after a chosen change to a file. So the kill comes in
# the part of the work that matters, however slow the machine is.
CHILD = """
import os, signal, sys, threading
from cropfeed.cli.main import main

changes, delay = int(sys.argv.pop(1)), float(sys.argv.pop(1))

def count(event, arguments):
    global changes
    if event == "os.rename" and str(arguments[1]).startswith(os.environ["WATCHED"]):
        changes -= 1
        if changes == 0:
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()

sys.addaudithook(count)
main()
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    write_images(folder / "in", {f"{split}/{n}.png": (200, 240) for split in ("train", "val") for n in range(8)})
    cropfeed.build("sr", folder / "in", folder / "raw", scale=2, encoding="raw", shard_size=0.3)
    add_statistics(folder / "raw")
    cropfeed.convert(shutil.copytree(folder / "raw", folder / "tiles"), encoding="tiles")
    return folder


def kill(out, changes, rng, *arguments):
    command = [sys.executable, "-c", CHILD, str(changes), str(rng.uniform(0, 0.002)), *arguments]
    child = subprocess.run(command, env=os.environ | {"WATCHED": str(out)}, capture_output=True, timeout=180)
    assert child.returncode == -signal.SIGKILL, child.stderr


@pytest.mark.parametrize("round_", range(KILLS))
def test_a_killed_conversion_leaves_a_whole_dataset_and_resumes(built, tmp_path, round_):
    out, rng = shutil.copytree(built / "raw", tmp_path / "out"), random.Random(round_)
    shards = len(list(out.glob("*.tfrecord")))
    # Each shard is written, gets a receipt and a mark, is published, and has its old version set aside.
    changes = 1 + int((round_ + rng.random()) / KILLS * (5 * shards + 10))
    kill(out, changes, rng, "convert", out, "--encoding=tiles")
    assert manifest_of(out) in (manifest_of(built / "raw"), manifest_of(built / "tiles"))
    assert same(served(out, normalize=True), served(built / "raw", normalize=True))
    report = cropfeed.convert(out, encoding="tiles")
    assert report.shards_written <= max(shards - (changes - 2) // 3, 0) + (changes < 2)
    assert published_bytes(out) == published_bytes(built / "tiles")
    assert same(served(out, normalize=True), served(built / "raw", normalize=True))


@pytest.mark.parametrize("round_", range(KILLS))
def test_a_killed_copy_leaves_a_whole_dataset_and_resumes(built, tmp_path, round_):
    out, rng = shutil.copytree(built / "raw", tmp_path / "out"), random.Random(round_)
    files = len(published_bytes(out))
    changes = 1 + int((round_ + rng.random()) / KILLS * 3 * files)
    kill(out, changes, rng, "copy", built / "tiles", out, "--overwrite")
    assert same(served(out), served(built / "raw"))
    assert cropfeed.copy(built / "tiles", out, overwrite=True).files_reused >= min((changes - 9) // 2, files)
    assert {path.name for path in out.iterdir()} == {path.name for path in (built / "tiles").iterdir()}
    assert published_bytes(out) == published_bytes(built / "tiles")
    assert same(served(out, normalize=True), served(built / "raw", normalize=True))


def test_ctrl_c_ends_a_copy_that_waits_for_a_server(built, tmp_path):
    def answer(handler):
        return handler.reply(429, {"Retry-After": 800}) if ".tfrecord" in handler.path else handler.serve_file()

    program = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import cropfeed.cli.main as cli"
    with web_server(built / "raw") as server:
        server.answer = answer
        command = [sys.executable, "-c", f"{program}; cli.main()", "copy", server.url, tmp_path / "out"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
            try:
                assert "Waiting 800 s" in child.stderr.readline()
                child.send_signal(signal.SIGINT)
                assert child.wait(120) == 130
            finally:
                child.kill()


def test_a_copy_and_a_conversion_with_nothing_to_do_need_no_beam(built, tmp_path):
    program = "import sys, cropfeed; cropfeed.copy(*sys.argv[1:]); cropfeed.convert(sys.argv[2], encoding='raw')\n"
    program += "print({'apache_beam', 'tensorflow'} & set(sys.modules))"
    result = run_python("-c", program, built / "raw", tmp_path / "out")
    assert result.stdout == "set()\n", result.stderr
