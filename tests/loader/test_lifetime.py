"""A loader is freed once nothing uses it, and not before. A forked child cannot go on with its iterators."""

import gc
import threading
import weakref
from itertools import islice

import numpy as np
import pytest
import tensorflow as tf
from making import run_python
from oracle import same

import cropfeed
from cropfeed.loader.fill import BatchFiller
from cropfeed.records import memory

OPTIONS = {"crop": 8, "batch_size": 2, "epochs": 2, "outputs": "target"}


@pytest.fixture
def made(monkeypatch):
    """Weak references to the fillers and the buffers of batches that a test makes, with the garbage collector off."""
    references = {BatchFiller: [], memory._Buffer: []}
    for kind, found in references.items():

        def watched(self, *arguments, found=found, initialise=kind.__init__):
            initialise(self, *arguments)
            found.append(weakref.ref(getattr(self, "memory", self)))

        monkeypatch.setattr(kind, "__init__", watched)
    gc.disable()
    yield references
    gc.enable()


def loader_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("cropfeed") and thread.is_alive()}


def join_threads_since(before):
    """A last run may yet start a thread that plans, which keeps the filler until its block is done."""
    while threads := loader_threads() - before:
        for thread in threads:
            thread.join(60)
            assert not thread.is_alive()


def alive(made):
    # TensorFlow lets go of the arrays that it has finished with when it is next given one.
    tf.constant(np.zeros(1))
    return sum(reference() is not None for found in made.values() for reference in found)


@pytest.mark.parametrize("degrade", [None, cropfeed.RealESRGAN()], ids=["plain", "degraded"])
@pytest.mark.parametrize("steps", [1, None])
def test_numpy_batches_are_freed_at_once_with_their_threads(x2, made, steps, degrade):
    # Numba's compiler leaves cycles that refer to its callers.
    cropfeed.open(x2).batches(crop=8, batch_size=64, degrade=degrade)[0]
    gc.collect()
    before = loader_threads()
    iterator = iter(cropfeed.open(x2).batches(crop=8, batch_size=64, epochs=30, degrade=degrade))
    next(iterator)
    assert loader_threads() - before
    assert alive(made)
    assert sum(1 for _ in islice(iterator, steps))
    del iterator
    join_threads_since(before)
    assert not alive(made)


@pytest.mark.parametrize(
    "load",
    [
        cropfeed.eval_dataset,
        lambda path: cropfeed.train_dataset(path, crop=8, batch_size=2).take(3).prefetch(1),
        lambda path: cropfeed.train_dataset(path, **OPTIONS, start_step=1),
    ],
    ids=["evaluation", "abandoned", "resumed"],
)
def test_a_new_tf_dataset_each_epoch_leaves_nothing_behind(x2, made, load):
    for _ in range(2):
        before = loader_threads()
        assert sum(1 for _ in load(x2))
        join_threads_since(before)
        assert not alive(made)
    assert len(made[BatchFiller]) == 2


def through_an_iterator(make):
    iterator = iter(make())
    return lambda: list(iterator)


def through_a_derived_dataset(make):
    dataset = make().map(lambda batch: batch).prefetch(1)
    return lambda: list(dataset)


def through_a_strategy(make):
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    iterator = iter(strategy.experimental_distribute_dataset(make()))
    return lambda: list(iterator)


def through_a_graph_alone(make):
    dataset = make()
    graph = tf.data.experimental.from_variant(tf.data.experimental.to_variant(dataset), dataset.element_spec)
    return lambda: list(graph)


def through_a_concrete_function(make):
    dataset = make()
    function = tf.function(lambda: dataset.batch(7).get_single_element(), autograph=False).get_concrete_function()
    dataset = None
    return lambda: list(function())


@pytest.mark.parametrize(
    "keep",
    [
        through_an_iterator,
        through_a_derived_dataset,
        through_a_strategy,
        through_a_graph_alone,
        through_a_concrete_function,
    ],
)
def test_a_tf_dataset_that_is_still_in_use_keeps_working(x2, made, keep):
    # Several runs of steps, which must not each open the dataset again.
    options = OPTIONS | {"batch_size": 2048, "epochs": 2048, "crop": 2}
    read = keep(lambda: cropfeed.train_dataset(x2, **options))
    served = read()
    assert len(made[BatchFiller]) <= 2
    assert same(served, list(cropfeed.open(x2).batches(**options)))


FORKS = """
import os, signal, sys, cropfeed, numpy as np
from itertools import islice
options = dict(crop=8, batch_size=512, outputs="target")
batches, dataset = cropfeed.open(sys.argv[1]).batches(**options), cropfeed.train_dataset(sys.argv[1], **options)
iterators = [iter(batches), iter(dataset), dataset.prefetch(2).as_numpy_iterator()]
for iterator in iterators:
    next(iterator)

def in_a_child(work):
    if not (child := os.fork()):
        signal.alarm(20)
        try:
            print(work(), flush=True)
        except cropfeed.Error as error:
            print("refused" if "before the process forked" in str(error) else error, flush=True)
        os._exit(0)
    os.waitpid(child, 0)

for iterator in iterators:
    in_a_child(lambda: sum(1 for _ in islice(iterator, 100)))
del iterator
in_a_child(lambda: np.array_equal(next(iter(batches)), batches[1, 0]))
in_a_child(lambda: iterators.clear() or np.array_equal(next(iter(dataset)), batches[2, 0]))
print([np.array_equal(next(one), batches[number, 1]) for one, number in zip(iterators, (0, 0, 1))])
"""


def test_a_forked_child_cannot_go_on_with_a_started_iterator_but_can_start_its_own(x2):
    result = run_python("-c", FORKS, x2)
    assert result.stdout.splitlines() == ["refused"] * 3 + ["True"] * 2 + ["[True, True, True]"], result.stderr
