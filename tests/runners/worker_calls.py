"""What the tests send to worker processes. It imports little, so that they start quickly."""

import os
import time


def with_process(item):
    return item, os.getpid()


def hold_a_file(unfinished):
    try:
        unfinished.touch()
        yield os.getpid()
        time.sleep(600)
    finally:
        unfinished.unlink()


def fail_with(error, after):
    while not after.exists():
        time.sleep(0.01)
    raise error
    yield
