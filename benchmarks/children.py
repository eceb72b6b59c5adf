"""Runs a contender in a process of its own, and watches it from outside."""

import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.machine import tree_memory

PROJECT = Path(__file__).parent.parent
SAMPLE_SECONDS = 0.05


class ChildFailed(Exception):
    """A child exited with an error. The message ends with the last lines that it wrote."""


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_bytes: int
    output: str


def run_python(*arguments: object, memory: str = "VmRSS") -> Finished:
    """Runs `python ARGUMENTS` to its end, sampling the /proc status field `memory` over its process tree."""
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+", errors="replace") as errors:
        peak, start = 0, time.perf_counter()
        with subprocess.Popen(command, cwd=PROJECT, stdout=output, stderr=errors) as child:
            # Unlike a polling wait, this thread wakes us the moment that the child ends.
            (waiter := threading.Thread(target=child.wait)).start()
            while waiter.is_alive():
                peak = max(peak, tree_memory(child.pid, memory))
                waiter.join(SAMPLE_SECONDS)
            seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            last_lines = "".join(errors.readlines()[-20:])
            raise ChildFailed(f"{' '.join(command)} exited with {child.returncode}:\n{last_lines}")
        return Finished(seconds, peak, output.read())
