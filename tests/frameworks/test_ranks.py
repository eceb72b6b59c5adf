"""Two real processes on loopback, with no option that speaks of ranks."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import training_runs
from making import run_python
from object_stores import free_port
from training_runs import EPOCHS, STOP

import cropfeed

LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def run_two(*arguments, starts_itself=False):
    """Gives each process the variables that torchrun would."""
    shared = os.environ | LOOPBACK | {"MASTER_PORT": str(free_port()), "OMP_NUM_THREADS": "1"}
    sizes = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    ranks = [{}] if starts_itself else [sizes | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    with ThreadPoolExecutor() as threads:
        results = list(threads.map(lambda own: run_python(*arguments, env=shared | own, timeout=400), ranks))
    assert not any(result.returncode for result in results), "".join(result.stderr for result in results)
    return results


@pytest.fixture(scope="module", params=["ddp", "lightning", "accelerate"])
def runs(request, many, tmp_path_factory):
    framework, folder = request.param, tmp_path_factory.mktemp(request.param)
    run_two(training_runs.__file__, framework, many, folder, starts_itself=framework == "lightning")
    return framework, folder, [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(2)]


def stream_of(ranks, run):
    return [one for step in zip(*(rank[run]["seen"] for rank in ranks), strict=True) for batch in step for one in batch]


def test_the_ranks_share_each_epoch_and_resume_exactly(runs, many):
    framework, folder, ranks = runs
    assert [len(rank["unbroken"]["seen"]) for rank in ranks] == [6 * EPOCHS] * 2
    stream = stream_of(ranks, "unbroken")
    epochs = [[key for key, *_ in stream[start : start + 21]] for start in range(0, len(stream), 21)]
    assert [sorted(keys) for keys in epochs] == [cropfeed.open(many).keys] * EPOCHS
    assert len(set(map(tuple, epochs))) == EPOCHS

    for rank in ranks:
        assert len(rank["stopped"]["seen"]) == STOP
        assert rank["stopped"]["weights"] != rank["resumed"]["weights"] == ranks[0]["unbroken"]["weights"]

    run = getattr(training_runs, f"with_{framework}")
    for batch_size in (3, 7):
        _, seen = run(many, folder / "checkpoint", batch_size, True, None, *[1] * (framework == "lightning"))
        assert stream_of(ranks, "stopped") + [one for batch in seen for one in batch] == stream


SAMPLER_UNDER_LIGHTNING = """
import json, sys, cropfeed, torch
from lightning_module import Module, make_trainer
from training_runs import OPTIONS
batches = cropfeed.open(sys.argv[1]).batches(batch_size=1, epochs=2, layout="NCHW", **OPTIONS)
loader = torch.utils.data.DataLoader(batches, batch_size=None, sampler=batches.sampler(), num_workers=1)
make_trainer(devices=2, strategy="ddp", max_epochs=1).fit(module := Module(), loader)
print(json.dumps([str(key) for batch in module.seen for key, *_ in batch]))
"""


def test_lightning_does_not_divide_the_manual_s_data_loader_again(many, monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)
    keys = [json.loads(result.stdout) for result in run_two("-c", SAMPLER_UNDER_LIGHTNING, many)]
    assert sorted(keys[0] + keys[1]) == sorted(cropfeed.open(many).keys * 2)


UNDER_JAX = """
import json, os, sys, cropfeed, jax
address, rank = f"127.0.0.1:{os.environ['MASTER_PORT']}", int(os.environ.pop("RANK"))
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate")
batches = cropfeed.open(sys.argv[1]).batches(crop=8, batch_size=3, epochs=2, outputs="key")
print(json.dumps([key for keys in batches for key in keys.tolist()]))
"""


def test_jax_s_processes_share_the_stream(many):
    keys = [json.loads(result.stdout.splitlines()[-1]) for result in run_two("-c", UNDER_JAX, many)]
    assert len(keys[0]) == len(keys[1])
    assert sorted(keys[0] + keys[1]) == sorted(cropfeed.open(many).keys * 2)
