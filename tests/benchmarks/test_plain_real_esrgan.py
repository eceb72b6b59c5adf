"""The plain version of Real-ESRGAN that the benchmarks time must degrade as much as the preset does."""

import numpy as np
from making import save
from scipy import stats
from skimage import data

import cropfeed
from benchmarks.loading.real_esrgan import degrade, sharpen


def test_the_preset_degrades_as_much_as_a_plain_version_of_the_model(tmp_path):
    def errors(inputs):
        return [np.abs(low - clean.astype(float)).mean() for low in inputs]

    photo = data.astronaut()[20:140, 160:304]
    save(tmp_path / "in/photo.png", photo)
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=4)
    dataset = cropfeed.open(tmp_path / "out")
    clean, rng = dataset[0]["input"][:, :30], np.random.default_rng(0)
    ours, _ = dataset.batches(
        crop=None, batch_size=300, augment=(), value_range=(0, 255), degrade=cropfeed.RealESRGAN()
    )[0]
    target = sharpen(photo[:, :120])
    theirs = [degrade(target, 4, rng) for _ in range(300)]
    assert stats.ks_2samp(errors(ours[:, :, :30]), errors(theirs)).pvalue > 0.001
