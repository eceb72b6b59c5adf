"""Looks at built datasets, wherever they lie."""

import json
from itertools import islice

import numpy as np

import cropfeed
from cropfeed.records.manifest import Manifest
from cropfeed.storage.schemes import storage_at

FIGURES = {role: {"mean": [0.5] * 3, "std": [0.25] * 3} for role in ("input", "target")}


def manifest_of(out):
    return Manifest.read(storage_at(out))


def served(out, **options):
    """Every stored image, and some training batches of every split."""
    found = {}
    for name in manifest_of(out).splits:
        data = cropfeed.open(out, name)
        found[name] = [np.array(data.keys), list(data), list(islice(data.batches(crop=4, batch_size=3, **options), 3))]
    return found


def add_statistics(out):
    """Stands in for `cropfeed stats`, which needs a process of its own."""
    figures = {"split": "train", "index": manifest_of(out).splits["train"].index.name, **FIGURES}
    storage_at(out).write("stats/stats.json", json.dumps(figures).encode())
    storage_at(out).write("stats/transform_fn/saved_model.pb", b"model")
