"""Batches show themselves in a notebook."""

import io
from itertools import islice

import numpy as np
from oracle import same
from PIL import Image

import cropfeed


def picture_of(batches):
    return np.asarray(Image.open(io.BytesIO(batches._repr_png_())))


def test_it_shows_the_users_own_chain_whatever_the_format(clean):
    def paint(sample, rng):
        sample["target"][:] = 10, 200, 30

    options = {"degrade": lambda image, rng: image * 0 + (250, 0, 90), "transform": paint, "layout": "NCHW"}
    picture = picture_of(cropfeed.open(clean).batches(crop=8, batch_size=3, value_range=(-1, 1), **options))
    for colour in ((250, 0, 90), (10, 200, 30)):
        assert (picture == colour).all(axis=2).sum() == 3 * 128 * 128


def test_it_keeps_its_place(case):
    path, options = case
    shown, unseen = (cropfeed.open(path).batches(**options) for _ in range(2))
    first = picture_of(shown)
    assert same(picture_of(shown), first) and shown.state_dict() == unseen.state_dict()
    assert same(list(islice(shown, 2)), list(islice(unseen, 2)))
    assert not same(picture_of(shown), first)


def test_batches_without_images_have_no_picture(x2):
    assert cropfeed.open(x2).eval_batches(outputs="key")._repr_png_() is None
