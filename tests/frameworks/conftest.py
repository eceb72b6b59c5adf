"""These tests need PyTorch, Lightning, Accelerate and JAX. `make test-frameworks` installs those and runs them."""

import pytest
from loader_cases import case, clean, film, rain  # noqa: F401
from making import write_images

import cropfeed


@pytest.fixture(scope="session")
def many(tmp_path_factory):
    """With two ranks and batches of 2, the last of 21 examples cannot give each rank a batch of its own."""
    folder = tmp_path_factory.mktemp("many")
    write_images(folder / "in", {f"{number:02}.png": (20, 24) for number in range(21)})
    cropfeed.build("sr", folder / "in", folder / "out", scale=2)
    return folder / "out"
