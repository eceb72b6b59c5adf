"""Repeats a look at some files, or a write to one, while other work goes on."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


@contextmanager
def repeating(action: Callable[[], object], pause: float) -> Iterator[None]:
    """Calls `action` from another thread after every `pause` seconds, until the block ends. An `OSError` is ignored."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(pause):
            with suppress(OSError):
                action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
