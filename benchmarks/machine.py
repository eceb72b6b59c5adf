"""What Linux says about this machine and its processes, and how a peer sets its allocator."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
MALLOC_SETTINGS = {-1: 2**31 - 1, -2: 64 << 20, -4: 0}  # M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_MAX of glibc's mallopt.


def keep_freed_memory() -> None:
    """glibc would return each large array to the system, and fresh pages can halve a loader's speed."""
    for parameter, value in MALLOC_SETTINGS.items():
        ctypes.CDLL(None).mallopt(parameter, value)


def available_memory() -> int:
    """Bytes that a new program could use without swapping."""
    return _byte_counts(Path("/proc/meminfo"))["MemAvailable"]


def tree_memory(pid: int, field: str) -> int:
    """Bytes of a /proc status field, such as VmRSS or RssAnon, summed over a process and its descendants."""
    total = 0
    with suppress(FileNotFoundError, ProcessLookupError):  # Processes and threads end while we look.
        total += _byte_counts(Path(f"/proc/{pid}/status")).get(field, 0)
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(tree_memory(int(child), field) for child in children.read_text().split())
    return total


def _byte_counts(path: Path) -> dict[str, int]:
    lines = (line.split() for line in path.read_text().splitlines() if line.endswith(" kB"))
    return {name.rstrip(":"): int(kilobytes) * 1024 for name, kilobytes, _ in lines}
