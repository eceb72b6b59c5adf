"""The builds that every runner is tested with, and ways to step into them midway."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

from making import published_bytes, write_images

import cropfeed

SMALL, LARGE = (20, 24), (40, 48)
PHOTOS = {"{}.png": LARGE}
RECIPES = {
    "sr": (PHOTOS, {"scale": 2}),
    "paired": ({"x/{}.png": SMALL, "y/{}.png": LARGE}, {"input": "x/{id}.png", "target": "y/{id}.png", "scale": 2}),
    "triplets": ({"{}_prev.png": SMALL, "{}_frame.png": SMALL, "{}_nxt.png": SMALL, "{}_res.png": LARGE}, {}),
    "video": ({"clip/{}.png": LARGE}, {"scale": 2, "warp": True}),
    "denoise": (PHOTOS, {"min_size": 44}),
    "compress": (PHOTOS | {"small-{}.png": SMALL}, {"min_size": 32}),
}
"""The files of one example, and the options."""

SLOW_EXAMPLES = 60
SLOW = {"min_size": 1200, "shard_size": 0.001}
"""Options for `denoise` that make a shard of each example, and take seconds in all."""


def write_source(folder, files, count=12):
    write_images(folder, {name.format(number): size for name, size in files.items() for number in range(count)})
    return folder


def wait_for(condition, seconds=180, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s"
        time.sleep(pause)
    return result


def examples_done(out):
    """Each finished shard leaves a side file, whose name ends with its number of examples."""
    counts = (path.name.rpartition("-")[2] for path in out.glob(".cropfeed/side/*.done.*"))
    return sum(int(count) for count in counts if count.isdigit())


def outcome(report, out):
    """All that must be the same on every runner."""
    return replace(report, out="", seconds=0), published_bytes(out), (out / "manifest.json").read_bytes()


def check_recipe(recipe, folder, beam_args):
    files, options = RECIPES[recipe]
    source, options = write_source(folder / "in", files), options | {"shard_size": 0.015}
    here = cropfeed.build(recipe, source, folder / "here", **options)
    there = cropfeed.build(recipe, source, folder / "there", beam_args=beam_args, **options)
    assert there.examples == 12 and there.shards_written > 2
    assert outcome(there, folder / "there") == outcome(here, folder / "here")


def check_audit(folder, beam_args):
    source = write_source(folder / "in", {"train/{}.png": LARGE, "val/{}.png": LARGE})
    for copy in ("train/copy.png", "val/leak.png"):
        (source / copy).write_bytes((source / "train/3.png").read_bytes())
    cropfeed.build("sr", source, folder / "out", scale=2, shard_size=0.015)
    result = cropfeed.audit(folder / "out", beam_args=beam_args)
    assert result["summary"]["counts"]["leak"] and result == cropfeed.audit(folder / "out")


def failures_here_and_there(kind, source, out, beam_args):
    for arguments in ([], beam_args):
        try:
            cropfeed.build("sr", source, out, scale=2, beam_args=arguments)
        except kind as error:
            yield str(error)


@contextmanager
def slow_command(source, out, beam_args, prefix=()):
    """Gives the process of `cropfeed build`, once it has finished a shard."""
    options = [f"--{name.replace('_', '-')}={value}" for name, value in SLOW.items()]
    command = [*prefix, sys.executable, "-m", "cropfeed", "build", "denoise", source, out, *options, "--", *beam_args]
    # A shell starts background jobs with SIGINT ignored.
    listening = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **listening) as launcher:
        try:
            wait_for(lambda: examples_done(out) or launcher.poll() is not None)
            assert launcher.poll() is None, launcher.stderr.read()
            yield launcher
        finally:
            launcher.kill()
