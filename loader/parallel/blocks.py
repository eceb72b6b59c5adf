"""Keeps the planned blocks that are in use, and plans the coming ones in the background, so that no run waits."""

import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, TypeVar

Block = TypeVar("Block")

_MOST_AHEAD = 16
_KEPT_BEHIND = 3
"""The block in use, the one before it, whose last runs may not have begun, and one of another iteration."""


class _Slot:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.block: Any = None


class PlannedBlocks(Generic[Block]):
    """A block is `plan(series, number)`. The function is given to each call, since keeping it would make a cycle."""

    def __init__(self) -> None:
        self._slots: dict[tuple[int, Hashable, int], _Slot] = {}
        self._ahead = 1

    def get(self, plan: Callable[[Any, int], Block], series: Hashable, number: int) -> Block:
        """The first thread that needs a block plans it, and any others wait."""
        return _planned(self._slot(series, number)[0], plan, series, number)

    def plan_after(self, plan: Callable[[Any, int], Block], series: Hashable, number: int, end: int) -> None:
        """Starts planning the blocks that follow one which is needed now, up to the number `end`."""
        slot, is_new = self._slot(series, number)
        if number and not is_new and slot.block is None:
            # Planning has fallen behind: many threads take from it, or a busy thread keeps the GIL from it.
            self._ahead = min(4 * self._ahead, _MOST_AHEAD)
        pool = ThreadPoolExecutor(self._ahead, "cropfeed")
        # A pool takes no work once the interpreter is ending. An error in planning comes again in `get`.
        with suppress(RuntimeError):
            for later in range(number + 1, min(number + 1 + self._ahead, end)):
                slot, is_new = self._slot(series, later)
                if is_new:
                    pool.submit(_planned, slot, plan, series, later)
        pool.shutdown(wait=False)

    def _slot(self, series: Hashable, number: int) -> tuple[_Slot, bool]:
        # A forked child must not wait for a thread of its parent.
        key = (os.getpid(), series, number)
        if slot := self._slots.get(key):
            return slot, False
        slot = self._slots.setdefault(key, _Slot())
        for old in list(self._slots)[: -self._ahead - _KEPT_BEHIND]:
            self._slots.pop(old, None)
        return slot, True


def _planned(slot: _Slot, plan: Callable[[Any, int], Block], series: Hashable, number: int) -> Block:
    with slot.lock:
        if slot.block is None:
            slot.block = plan(series, number)
        return slot.block
