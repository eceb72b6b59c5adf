"""Converting and normalising, apart from the kernel."""

import numpy as np
import pytest
import tensorflow as tf
from oracle import TO_FLOAT_CASES, assert_converts_like_the_loader

import cropfeed


@pytest.mark.parametrize(("stored", "options"), TO_FLOAT_CASES)
def test_to_float_gives_what_the_loader_would(x2, stored, options):
    def convert(images):
        return cropfeed.to_float(images, **options)

    for way in (convert, lambda images: tf.function(convert)(images).numpy()):
        assert_converts_like_the_loader(cropfeed.open(x2), stored, options, way)
    with pytest.raises(cropfeed.Error, match="was given float32"):
        cropfeed.to_float(np.zeros(1, np.float32))


@pytest.mark.parametrize(
    ("mean", "std"), [(0.5, 0.25), ((0.485, 0.456, 0.406), [0.229, 0.224, 0.225]), (np.array([0.4, 0.5, 0.6]), 1)]
)
def test_normalize_takes_a_mean_and_a_std(x2, mean, std):
    data, options = cropfeed.open(x2), {"crop": 8, "batch_size": 2}
    for found, plain in zip(data.batches(**options, normalize=(mean, std))[0], data.batches(**options)[0], strict=True):
        np.testing.assert_allclose(found, (plain - np.array(mean)) / std, atol=1e-6)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ((0.5, 0), "above 0"),
        ((0.4, 0.5, 0.6), r"\(mean, std\)"),
        (((0.4, 0.5), (1, 1, 1)), r"\(mean, std\)"),
        (((0.4, 0.5), 1), "2 channels"),
        ((127.5, 127.5), "divide both by 255"),
    ],
)
def test_a_wrong_mean_or_std_is_refused(x2, value, message):
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.open(x2).batches(crop=8, batch_size=2, normalize=value)
