import pytest
from cluster_builds import PHOTOS, SLOW, SLOW_EXAMPLES, outcome, write_source

import cropfeed


@pytest.fixture(scope="session")
def slow_source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp("slow"), PHOTOS, SLOW_EXAMPLES)


@pytest.fixture(scope="session")
def slow_outcome(slow_source, tmp_path_factory):
    """What a local build of it gives."""
    out = tmp_path_factory.mktemp("slow-out")
    return outcome(cropfeed.build("denoise", slow_source, out, **SLOW), out)
