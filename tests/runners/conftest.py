import tempfile

import pytest

from cropfeed.runners.worker_errors import WorkerErrors
from cropfeed.storage.base import JsonFile
from cropfeed.storage.schemes import storage_at


@pytest.fixture
def errors(tmp_path):
    return WorkerErrors(JsonFile(storage_at(tmp_path), "error.json"))


@pytest.fixture(autouse=True)
def no_runner_leaves_a_folder_of_beam(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not list(folder.glob("beam-pipeline-temp*"))
