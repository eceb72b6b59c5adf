"""The worker processes of a local job."""

import os
import signal
from functools import partial
from pathlib import Path

import pytest
from worker_calls import fail_with, hold_a_file, with_process

import cropfeed
from cropfeed.records.reader import DamagedFile
from cropfeed.runners.processes import worker_processes


def is_running(process):
    return Path(f"/proc/{process}").exists()


def test_results_keep_their_order_and_no_process_is_left():
    with worker_processes(2, tuple) as processes:
        for count in (0, 1, 2, 3, 100):
            results = processes.map(with_process, list(range(count)))
            assert [item for item, _ in results] == list(range(count))
        others = {process for _, process in results} - {os.getpid()}
        # A terminal sends Ctrl-C to them too, and it is for the launching process to act on it.
        for process in others:
            os.kill(process, signal.SIGINT)
        assert processes.map(with_process, list(range(100))) == results
    assert (len(others), any(map(is_running, others))) == (2, False)


def test_an_error_comes_back_as_itself_and_the_other_workers_clean_up(tmp_path):
    error = DamagedFile("It is damaged.", name="a.tfrecord")
    with pytest.raises(DamagedFile, match=r"^It is damaged\.") as caught, worker_processes(2, tuple) as processes:
        unfinished = tmp_path / "unfinished"
        list(processes.stream([partial(hold_a_file, unfinished), partial(fail_with, error, after=unfinished)]))
    assert (caught.value.name, unfinished.exists()) == ("a.tfrecord", False)


def test_a_killed_worker_is_an_error_and_not_a_hang(tmp_path):
    with pytest.raises(cropfeed.Error, match="was ended by signal 9"), worker_processes(1, tuple) as processes:
        for process in processes.stream([partial(hold_a_file, tmp_path / "unfinished")]):
            os.kill(process, signal.SIGKILL)


def test_a_frozen_program_starts_none(monkeypatch):
    monkeypatch.setattr("sys.frozen", True, raising=False)
    with worker_processes(2, tuple) as processes:
        assert processes is None
