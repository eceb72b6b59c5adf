"""How a worker's error reaches the launching process."""

import errno
from dataclasses import replace

import pytest

import cropfeed
from cropfeed.messages import for_command, option
from cropfeed.records.reader import DamagedFile
from cropfeed.runners.worker_errors import WorkerFailure
from cropfeed.storage.base import JsonFile
from cropfeed.storage.schemes import storage_at


def after_a_cluster(errors, error):
    """Gives what the launcher raises when a step raises `error`, and the runner keeps nothing of it."""
    with pytest.raises(Exception) as in_the_worker, errors.recording():
        raise error
    with pytest.raises(Exception) as in_the_launcher, errors.reraising():
        raise RuntimeError("The job failed.")
    assert in_the_worker.type is (WorkerFailure if isinstance(in_the_launcher.value, cropfeed.Error) else type(error))
    return in_the_launcher.value


@pytest.mark.parametrize(
    ("raised", "public"),
    [
        (cropfeed.Error, cropfeed.Error),
        (cropfeed.BadExample, cropfeed.BadExample),
        (cropfeed.BadExamples, cropfeed.BadExamples),
        (cropfeed.DamagedDataset, cropfeed.DamagedDataset),
        (DamagedFile, cropfeed.DamagedDataset),
    ],
)
def test_an_error_keeps_its_public_class_and_its_lines(errors, raised, public):
    lines = ("Cannot use caf\udce9\n100%.png.", f"Add {option('skip_bad', True)}.")
    error = after_a_cluster(errors, raised(*lines))
    assert (type(error), error.args) == (public, lines)
    assert str(error) == "Cannot use caf\\xe9\\n100%.png.\nAdd skip_bad=True."
    assert for_command(error.args[1]) == "Add --skip-bad."


def test_a_worker_s_full_disk_is_explained(errors):
    error = after_a_cluster(errors, OSError(errno.ENOSPC, "No space left on device", "a.tfrecord"))
    assert (type(error), str(error)) == (
        cropfeed.Error,
        "No space left on device (a.tfrecord). Make room and run again.",
    )


def test_any_other_failure_is_left_to_the_runner(errors):
    error = after_a_cluster(errors, ZeroDivisionError())
    assert (type(error), str(error)) == (RuntimeError, "The job failed.")


def test_the_runner_gets_the_message_if_the_error_file_cannot_be_written(errors, tmp_path):
    (tmp_path / "file").touch()
    errors = replace(errors, file=JsonFile(storage_at(tmp_path), "file/error.json"))
    with pytest.raises(WorkerFailure, match=r"^Fix it\.$"), errors.recording():
        raise cropfeed.Error("Fix it.")
    assert errors.recorded() is None
