import gc
import os
import pickle

import pytest
from hypothesis import HealthCheck, settings
from making import write_images

import cropfeed

pytest_plugins = ["object_stores"]

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Beam's and TensorFlow's objects would make every full garbage collection slow.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def inspect_each_dofn_class_once():
    """Beam spends half of a tiny job on searching every DoFn for state and timers, hundreds of times.

    Jobs in child processes and on clusters still run on an unchanged Beam.
    """
    from apache_beam.transforms import userstate

    search, found = userstate.get_dofn_specs, {}

    def remembered(dofn):
        if type(dofn) not in found:
            found[type(dofn)] = search(dofn)
        return found[type(dofn)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(userstate, "get_dofn_specs", remembered)
        yield


@pytest.fixture(scope="session", autouse=True)
def pickle_each_local_job():
    """Only a large build starts worker processes. Beam's pickler accepts more than theirs, so it would hide a fault."""
    from cropfeed.pipelines import build

    run = build._run

    def checked(job, launch, progress):
        pickle.dumps(job if launch.is_local else None)
        return run(job, launch, progress)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "_run", checked)
        yield


SIZES = [(48, 64), (66, 50), (41, 43), (64, 64), (40, 90), (57, 48), (44, 44)]


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Seven images of noise, so that any two crops differ."""
    folder = tmp_path_factory.mktemp("photos")
    write_images(folder, {f"{number}.png": size for number, size in enumerate(SIZES)})
    return folder


@pytest.fixture(scope="session")
def x2(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("x2")
    cropfeed.build("sr", photos, out, scale=2)
    return out
