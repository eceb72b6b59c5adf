"""Clean and paired datasets in one stream."""

from collections import Counter

import numpy as np
import pytest
from oracle import EVERYTHING, cut

import cropfeed
from cropfeed import GaussianNoise, Task

WITH_TASK = {"outputs": EVERYTHING | {"task": "task"}, "value_range": (0, 255)}


def test_each_task_has_its_share_and_its_own_input(clean, rain):
    tasks = {
        "noise": Task(clean, weight=3, degrade=GaussianNoise(15)),
        "rain": Task(rain, weight=2),
        "dark": Task(clean, degrade=lambda image, rng: image / 2),
    }
    data, counts = cropfeed.open(tasks), Counter()
    assert data.tasks == list(tasks) and len(data) == 17 and set(data[7]) == {"input", "target"}
    stored = [cropfeed.open(task.path) for task in tasks.values()]
    for batch in data.batches(crop=16, batch_size=8, epochs=6, augment="rot90", **WITH_TASK):
        info = batch["info"]
        assert info["parameters"]["sigma"].tolist() == [15 * (task == 0) for task in batch["task"]]
        for number, (task, key) in enumerate(zip(batch["task"], batch["key"], strict=True)):
            crops = {
                role: cut(image, info["box"][number], info["flips"][number])
                for role, image in stored[task][key].items()
            }
            np.testing.assert_array_equal(batch["target"][number], crops["target"])
            if task == 0:
                assert np.std(batch["input"][number] - crops["target"]) == pytest.approx(15, abs=2)
            else:
                np.testing.assert_array_equal(batch["input"][number], crops.get("input", crops["target"] / 2))
        counts.update(batch["task"].tolist())
    assert counts == {0: 51, 1: 34, 2: 17}


def test_a_task_without_a_degradation_takes_the_loaders_or_its_recipes(clean):
    data = cropfeed.open({"own": Task(clean, degrade=GaussianNoise(5)), "other": Task(clean)})
    for degrade, sigma in ((None, 25), (GaussianNoise(9), 9)):
        batches = data.eval_batches(degrade=degrade, outputs="info")
        assert [info["parameters"]["sigma"][0] for info in batches] == [5] * 7 + [sigma] * 7


def test_a_clean_dataset_takes_the_scale_of_the_pairs(clean, x2):
    data = cropfeed.open({"made": Task(clean, degrade=cropfeed.Subsample()), "stored": Task(x2)})
    batch = data.batches(crop=8, batch_size=14, **WITH_TASK)[0]
    made = batch["task"] == 0
    assert made.sum() == 7 and data.scale == 2
    np.testing.assert_array_equal(batch["input"][made], batch["target"][made, ::2, ::2])


def test_tasks_that_cannot_share_a_batch_are_named(clean, rain):
    grey = Task(clean, degrade=lambda image, rng: image[..., :1])
    with pytest.raises(cropfeed.Error, match=r"differ in 'input'.*grey has \(8, 8, 1\), rain has \(8, 8, 3\)"):
        cropfeed.open({"grey": grey, "rain": Task(rain)}).batches(crop=8, batch_size=2)
    with pytest.raises(cropfeed.Error, match=r"differ in the value 'iso'.* has none, .* has int64"):
        cropfeed.open({"noise": Task(clean), "rain": Task(rain)}).batches(crop=8, batch_size=2, outputs="iso")
    with pytest.raises(cropfeed.Error, match=r"give each as a cropfeed\.Task"):
        cropfeed.open([clean, rain])
    with pytest.raises(cropfeed.Error, match=r"weight of .* cannot be 0"):
        cropfeed.open({"rain": Task(rain, weight=0)})
    for wrong in (Task(rain), [Task(rain)], {"rain": Task(rain), clean: 2}):
        with pytest.raises(cropfeed.Error, match="Give tasks as a dict by name"):
            cropfeed.open(wrong)
