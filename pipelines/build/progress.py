"""Follows a running job from the launching process."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cropfeed.errors import Error
from cropfeed.pipelines.build.report import BuildReport
from cropfeed.pipelines.side_files import Mailbox

Progress = Callable[[int, BuildReport], None]
"""Called from another thread with the number of examples done, and what the search for them found."""

_SHORTEST_PAUSE = 0.2


@contextmanager
def following(mailbox: Mailbox, progress: Progress | None) -> Iterator[None]:
    ended = threading.Event()

    def poll(progress: Progress) -> None:
        letter, survey, pause = mailbox.letter("survey"), None, _SHORTEST_PAUSE
        while not ended.wait(pause):
            start = time.monotonic()
            # A failed look is no reason to disturb the job.
            with suppress(OSError, Error):
                survey = survey or (BuildReport.from_json(letter.read()) if letter.exists() else None)
                if survey:
                    progress(mailbox.amount_done(), survey)
            pause = max(_SHORTEST_PAUSE, 20 * (time.monotonic() - start))

    thread = threading.Thread(target=poll, args=(progress,), daemon=True)
    if progress:
        thread.start()
    try:
        yield
    finally:
        ended.set()
        if progress:
            thread.join()
