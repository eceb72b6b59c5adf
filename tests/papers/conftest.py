import contextlib

import pytest
from paper_recipes.page import Reader


@pytest.fixture(scope="session")
def reader_and_folder(tmp_path_factory):
    return Reader(), tmp_path_factory.mktemp("papers")


@pytest.fixture
def page(reader_and_folder):
    """`page[name]` builds what that loader of docs/papers.md needs, and returns its `Call`."""
    reader, folder = reader_and_folder
    with contextlib.chdir(folder):
        yield reader
