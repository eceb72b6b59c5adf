import pytest

from cropfeed.runners.worker_errors import WorkerErrors
from cropfeed.storage.base import JsonFile
from cropfeed.storage.schemes import storage_at


@pytest.fixture
def errors(tmp_path):
    return WorkerErrors(JsonFile(storage_at(tmp_path), "error.json"))
