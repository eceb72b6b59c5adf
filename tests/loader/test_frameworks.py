"""The loader under distribution strategies, in PyTorch's DataLoader, and converted on a device."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
import tensorflow as tf
from making import run_python
from object_stores import free_port
from oracle import same

import cropfeed

MIRRORED = """
import json, sys, keras, cropfeed, tensorflow as tf
(processor,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(processor, [tf.config.LogicalDeviceConfiguration()] * 2)
keras.mixed_precision.set_global_policy("mixed_float16")
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
options = dict(crop=8, batch_size=4, epochs=4, dtype="float16")
with strategy.scope():
    model = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Conv2DTranspose(3, 2, 2)])
    model.compile(keras.optimizers.Adam(0.03), "mse")
losses = model.fit(cropfeed.train_dataset(sys.argv[1], **options), epochs=4, shuffle=False, verbose=0).history["loss"]
shares = strategy.experimental_distribute_dataset(cropfeed.train_dataset(sys.argv[1], **options, outputs="info"))
local = strategy.experimental_local_results
passes = [[[one["box"].numpy().tolist() for one in local(step)] for step in shares] for _ in "12"]
print(json.dumps([losses, passes]))
"""

WORKER = """
import json, sys, cropfeed, tensorflow as tf
strategy = tf.distribute.MultiWorkerMirroredStrategy()
options = dict(crop=8, epochs=5, dtype="bfloat16", outputs=("target", "info"))
with strategy.scope():
    level = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)

@tf.function
def step(batch):
    strategy.run(lambda images: level.assign_add(tf.reduce_mean(tf.cast(images, tf.float32))), (batch[0],))
    return strategy.experimental_local_results(batch[1]["box"])[0]

def for_this_host(context):
    shard = (context.input_pipeline_id, context.num_input_pipelines)
    return cropfeed.train_dataset(sys.argv[1], batch_size=2, shard=shard, **options)

by_shard = strategy.distribute_datasets_from_function(for_this_host)
whole = cropfeed.train_dataset(sys.argv[1], batch_size=4, drop_remainder=True, **options)
by_tensorflow = strategy.experimental_distribute_dataset(whole)
boxes = [[[step(batch).numpy().tolist() for batch in data] for _ in "12"] for data in (by_shard, by_tensorflow)]
print(json.dumps([float(level.numpy()), boxes]))
"""

DATA_LOADER = """
import sys, cropfeed, numpy as np, torch
if __name__ == "__main__":
    data, options = cropfeed.open(sys.argv[1]), dict(crop=16, batch_size=3, epochs=4, degrade=cropfeed.RealESRGAN())
    wanted, batches = data.batches(**options), data.batches(**options)
    live = iter(data.batches(**options))
    next(live)
    workers = dict(num_workers=2, multiprocessing_context=sys.argv[2], persistent_workers=sys.argv[3] == "True")
    loader = torch.utils.data.DataLoader(batches, None, sampler=batches.sampler(), **workers)
    for _ in range(3):
        served = list(loader)
        assert len(served) == len(loader) == 10
        assert all(np.array_equal(a, b) for ours, theirs in zip(served, wanted) for a, b in zip(ours, theirs))
    try:
        next(iter(torch.utils.data.DataLoader(batches, None, **workers)))
        print("replayed")
    except cropfeed.Error as error:
        assert "sampler=batches.sampler()" in str(error)
    abandoned = iter(loader)
    next(abandoned)
    print("done")
"""


def last_json(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def boxes_of_pass(path, number, epochs):
    return [
        info["box"].tolist()
        for info in cropfeed.open(path).batches(crop=8, batch_size=2, epochs=epochs, start_pass=number, outputs="info")
    ]


def test_mirrored_strategy_with_mixed_precision(x2):
    losses, passes = last_json(run_python("-c", MIRRORED, x2))
    assert losses[-1] < losses[0] / 2
    for number, steps in enumerate(passes):
        assert [share for step in steps for share in step] == boxes_of_pass(x2, number, 4)


def test_two_workers_share_out_the_stream_in_equal_parts_pass_after_pass(x2):
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}

    def work(index):
        settings = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        return last_json(run_python("-c", WORKER, x2, env=os.environ | {"TF_CONFIG": settings}))

    with ThreadPoolExecutor() as threads:
        results = list(threads.map(work, range(2)))
    assert results[0][0] == results[1][0] > 0
    for host, (_, ways) in enumerate(results):
        assert ways == [[boxes_of_pass(x2, number, 5)[host:16:2] for number in range(2)]] * 2


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
@pytest.mark.parametrize(("start", "persists"), [("fork", False), ("spawn", True)])
def test_a_data_loader_gives_the_same_batches_and_a_new_pass_each_epoch(x2, tmp_path, start, persists):
    (tmp_path / "program.py").write_text(DATA_LOADER)
    result = run_python(tmp_path / "program.py", x2, start, str(persists))
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr


def test_a_data_loader_without_the_sampler_is_refused(x2):
    """PyTorch's fetcher is imitated by its module's name, so that this runs without PyTorch too."""

    def fetch(batches, index):
        return eval("batches[index]", {"__name__": "torch.utils.data._utils.fetch", "batches": batches, "index": index})

    data = cropfeed.open(x2)
    batches = data.batches(crop=8, batch_size=3, epochs=1)
    with pytest.raises(cropfeed.Error, match=r"every epoch.*sampler=batches.sampler\(\)"):
        fetch(batches, 1)
    assert same(fetch(batches, (0, 1)), batches[1])
    assert same(fetch(data.eval_batches(), 1), data.eval_batches()[1])
    with pytest.raises(cropfeed.Error, match="step 0"):
        fetch(data.eval_batches(start_step=2), 0)


def test_the_sampler_names_the_steps_of_each_pass(x2):
    data, options = cropfeed.open(x2), {"crop": 8, "batch_size": 3, "epochs": 2, "start_step": 1}
    batches, wanted = data.batches(**options), data.batches(**options)
    sampler = batches.sampler()
    iter(sampler)
    for _ in range(2):
        assert same([batches[step] for step in sampler], list(wanted))


@pytest.mark.parametrize("library", ["numpy", "tensorflow", "torch", "jax"])
@pytest.mark.parametrize(
    ("stored", "options"), [("uint8", {}), ("uint16", {"value_range": (-1, 1), "dtype": "bfloat16"})]
)
def test_to_float_gives_what_the_loader_would(x2, tmp_path, library, stored, options):
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")
    data, common = cropfeed.open(x2), {"crop": 32, "batch_size": 4, "outputs": "target"}
    integers, wanted = data.batches(**common, dtype=stored)[0], data.batches(**common, **options)[0]
    if library == "numpy":
        found = cropfeed.to_float(integers, **options)
    elif library == "tensorflow":
        found = tf.function(lambda images: cropfeed.to_float(images, **options))(integers).numpy()
    else:
        # In a process of its own, since these do not always get on with TensorFlow.
        np.save(tmp_path / "images.npy", integers)
        convert = {
            "torch": "cropfeed.to_float(torch.from_numpy(images), **options).float()",
            "jax": "jax.jit(lambda images: cropfeed.to_float(images, **options))(images).astype('float32')",
        }[library]
        program = f"import cropfeed, {library}, numpy as np; images, options = np.load('images.npy'), {options}"
        assert run_python("-c", f"{program}; np.save('images.npy', {convert})", cwd=tmp_path).returncode == 0
        found = np.load(tmp_path / "images.npy")
    # Compilers may multiply where they are told to divide, so the last bit can differ.
    last_bit = 2**-7 if options else 2**-23
    np.testing.assert_allclose(found.astype(np.float32), wanted.astype(np.float32), rtol=last_bit, atol=2e-7)
    with pytest.raises(cropfeed.Error, match="was given float32"):
        cropfeed.to_float(np.zeros(1, np.float32))
