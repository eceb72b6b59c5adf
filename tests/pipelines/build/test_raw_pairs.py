"""Short and long exposures in camera raw, as the dataset of "Learning to See in the Dark" comes."""

import io

import numpy as np
import pytest
from raw_files import dng, packed_as_in_sid

import cropfeed

rawpy = pytest.importorskip("rawpy")

LONG = "Sony/long/00001_00_10s.ARW"
RATIOS = {"Sony/short/00001_00_0.1s.ARW": 100, "Sony/short/00001_01_0.04s.ARW": 250}


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("sid"), np.random.default_rng(0)
    others = ["Sony/short/10003_00_0.1s.ARW", "Sony/long/10003_00_30s.ARW"]
    mosaics = {name: rng.integers(500, 9000, (32, 48), np.uint16) for name in [LONG, *RATIOS, *others]}
    for name, mosaic in mosaics.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(dng(mosaic))
    (folder / "Sony_train_list.txt").write_text("".join(f"./{name} ./{LONG} ISO200 F8\n" for name in RATIOS))
    (folder / "ratios.txt").write_text("".join(f"./{name} ./{LONG} {ratio}\n" for name, ratio in RATIOS.items()))
    return folder, mosaics


def assert_holds_the_pairs(out, download):
    folder, mosaics = download
    with rawpy.imread(io.BytesIO((folder / LONG).read_bytes())) as raw:
        developed = raw.postprocess(use_camera_wb=True, half_size=False, no_auto_bright=True, output_bps=16)
    data = cropfeed.open(out)
    assert data.keys == list(RATIOS)
    for name in RATIOS:
        np.testing.assert_allclose(data[name]["input"] / 65535, packed_as_in_sid(mosaics[name]), atol=1e-5)
        np.testing.assert_array_equal(data[name]["target"], developed)
    return data


def test_templates_and_the_list_give_both_exposures(download, tmp_path):
    templates = {"input": "Sony/short/{id}_{shot}_{short:f}s.ARW", "target": "Sony/long/{id}_00_{long:f}s.ARW"}
    options = {"channels": "keep", "develop_raw": True, "scale": 2, "encoding": "source"}
    cropfeed.build("paired", download[0], tmp_path, list="Sony_train_list.txt", **templates, **options)
    data = assert_holds_the_pairs(tmp_path, download)
    ((short, long),) = data.eval_batches(batch_size=2, outputs=("short", "long"))
    np.testing.assert_allclose(long / short, list(RATIOS.values()), rtol=1e-6)


def test_a_table_gives_the_ratio(download, tmp_path):
    options = {"channels": "keep", "develop_raw": True, "scale": 2}
    cropfeed.build("paired", download[0], tmp_path, pairs="ratios.txt", columns="input,target,ratio:float32", **options)
    data = assert_holds_the_pairs(tmp_path, download)
    given, target, ratios, keys = data.batches(crop=16, batch_size=6, outputs=("input", "target", "ratio", "key"))[0]
    assert (given.shape, target.shape, ratios.dtype) == ((6, 8, 8, 4), (6, 16, 16, 3), np.float32)
    assert ratios.tolist() == [RATIOS[key] for key in keys]
