import subprocess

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


@pytest.fixture(scope="session")
def own_network():
    """For the tests whose servers listen on every interface, or that add interfaces."""
    in_use = subprocess.run(["ip", "link", "show", "up"], capture_output=True, check=True).stdout
    assert not in_use, "These tests need a new network namespace. Run them with `make test-clusters-extended`."
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # SLURM resolves no name on a machine that has only 127.0.0.1.
    subprocess.run(["ip", "address", "replace", "127.0.0.2/8", "dev", "lo"], check=True)
