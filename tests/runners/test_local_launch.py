"""Jobs that run in this process."""

import gc
import logging
import signal
import threading
import time
from types import SimpleNamespace

import apache_beam as beam
import pytest

import cropfeed
from cropfeed.pipelines.dofns import step
from cropfeed.records.reader import DamagedFile
from cropfeed.runners.launch import choose_launch


def run_steps(errors, function):
    """The function follows another step, since Beam handles an exception in each step that it passes through."""
    job = SimpleNamespace(errors=errors)
    choose_launch([], {}).run(lambda _: beam.Create([1]) | step(first, job) | step(function, job), errors)


def first(element, job):
    yield element


def fail(element, job):
    raise DamagedFile("It is damaged.", name="a.tfrecord")


def press_ctrl_c(element, job):
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    time.sleep(30)


@pytest.fixture
def listening_for_ctrl_c():
    """A shell starts background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def logged_errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]


def test_a_step_s_error_is_raised_as_itself_and_not_logged(errors, caplog):
    with pytest.raises(DamagedFile, match=r"^It is damaged\.$") as caught:
        run_steps(errors, fail)
    assert (caught.value.name, logged_errors(caplog)) == ("a.tfrecord", [])


def test_ctrl_c_in_a_step_raises_keyboard_interrupt_and_is_not_logged(errors, caplog, listening_for_ctrl_c):
    with pytest.raises(KeyboardInterrupt):
        run_steps(errors, press_ctrl_c)
    assert (errors.recorded(), logged_errors(caplog)) == (None, [])


@pytest.mark.parametrize("freezes", [False, True])
def test_a_job_leaves_the_garbage_collector_as_it_was(errors, freezes):
    gc.unfreeze()
    if freezes:
        gc.freeze()
    try:
        with pytest.raises(DamagedFile):
            run_steps(errors, fail)
        assert (gc.isenabled(), gc.get_freeze_count() > 0) == (True, freezes)
    finally:
        gc.unfreeze()


@pytest.mark.parametrize(
    ("beam_args", "message"),
    [
        ("--runner=FlinkRunner", "cannot be the string"),
        (["--runner=FlunkRunner"], "Did you mean 'FlinkRunner'"),
        (["--project=mine"], "A local job has no use for --project=mine"),
        (["--runner=direct", "--direct_num_workers=-1"], "--direct_num_workers cannot be -1"),
    ],
)
def test_a_wrong_option(beam_args, message):
    with pytest.raises(cropfeed.Error, match=message):
        choose_launch(beam_args, {})
