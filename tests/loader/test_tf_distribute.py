"""The loader under TensorFlow's distribution strategies."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

from making import run_python
from object_stores import free_port

import cropfeed

MIRRORED = """
import json, sys, keras, cropfeed, tensorflow as tf
(processor,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(processor, [tf.config.LogicalDeviceConfiguration()] * 2)
keras.utils.set_random_seed(0)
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
