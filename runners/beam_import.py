"""Imports Beam as quickly as it can be done, since that is a large part of a small build's time."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

_MOST_FROZEN_BY_PYTHON = 1000
"""Python 3.12 starts with some frozen objects. If there are more, the program has called `gc.freeze` itself."""
_OPTIONAL_IMPORTS = (
    "apache_beam.io.aws.s3filesystem",
    "apache_beam.io.azure.blobstoragefilesystem",
    "apache_beam.io.gcp.bigquery",
    "apache_beam.io.gcp.gcsfilesystem",
    "apache_beam.io.hadoopfilesystem",
    "apitools",
    "google.cloud.dataflow",
    "pandas",
)
"""Beam imports these if it can, which takes half of its import's time. A local job uses none of them."""
_skipped_imports: list[str] = []


def skip_optional_imports() -> None:
    """Only the command may ask for this, since a user's program may need all of Beam after the job."""
    _skipped_imports[:] = _OPTIONAL_IMPORTS


def import_beam(freeze: bool = False) -> None:
    """Garbage collection would take much of the time."""
    collects = gc.isenabled()
    gc.disable()
    skipped = [name for name in _skipped_imports if name not in sys.modules]
    # Python treats a module that is None as missing.
    sys.modules.update(dict.fromkeys(skipped))  # type: ignore[arg-type]
    try:
        import_module("apache_beam.runners.portability.fn_api_runner")
        if freeze:
            gc.freeze()
    finally:
        for name in skipped:
            sys.modules.pop(name, None)
        if collects:
            gc.enable()


@contextmanager
def beam_imported() -> Iterator[None]:
    """Each full collection during a job would search all of Beam's modules, for a quarter of a second."""
    freeze = gc.get_freeze_count() <= _MOST_FROZEN_BY_PYTHON
    try:
        import_beam(freeze)
        yield
    finally:
        if freeze:
            gc.unfreeze()
