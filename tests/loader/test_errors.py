import inspect

import numpy as np
import pytest
from making import write_images
from oracle import same

import cropfeed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crop": 33}, "crop=33 .* no multiple of the scale, 2. Use 32 or 34"),
        ({"crop": 44}, r'crop=44 is larger than 2 of the 7 .* 2.png is 42 wide and 40 high.* at most 40.*small="skip"'),
        ({"crop": 400, "small": "skip"}, "larger than 7 of the 7 .* at most 40"),
        ({"crop": (40, 42), "augment": "rot90"}, "larger than 2 of the 7"),
        ({"crop": 0}, "crop cannot be 0"),
        ({"crop": 8.5}, "crop cannot be 8.5"),
        ({"crop": (8, 8, 3)}, r"crop cannot be \(8, 8, 3\)"),
        ({"crop": None}, "Whole images cannot fill batch_size=2: .* Set a crop, or use batch_size=1"),
        ({"batch_size": None}, "batch_size is required"),
        ({"batch_size": 10**6, "crop": 2000, "small": "pad"}, "one batch takes 60 TB, and this process may use .*B of"),
        ({"batch_size": True}, "batch_size cannot be True"),
        ({"split": "val"}, "no split 'val'. Set split to one of: train"),
        ({"dtype": "float64"}, "dtype cannot be 'float64'. Choose from: float32"),
        ({"layout": "nchw"}, "layout cannot be 'nchw'. Choose from: NHWC, NCHW"),
        ({"augment": ["flip"]}, "augment cannot be 'flip'. Choose from: hflip"),
        ({"outputs": ("input", "targt")}, "Did you mean 'target'"),
        ({"outputs": ()}, r"outputs cannot be \(\)"),
        ({"small": "resize"}, "small cannot be 'resize'"),
        ({"shard": (2, 2)}, r"shard=\(2, 2\), the index cannot be 2.* from 0 to 1"),
        ({"value_range": (1, 0)}, "the lower one first"),
        ({"value_range": (-1, 1), "dtype": "uint8"}, "does not fit uint8"),
        ({"value_range": (0, 1), "dtype": "uint8"}, "two levels"),
        ({"seed": -1}, "seed cannot be -1"),
        ({"epochs": 0}, "epochs cannot be 0"),
        ({"epochs": 1, "start_step": 5}, "start_step=5 is past the end: there are 4 steps"),
        ({"epochs": 1, "shard": (0, 4)}, "7 samples do not fill one batch"),
        ({"shuffle": "no"}, "shuffle cannot be 'no'"),
        ({"cache": "folder"}, "belong to cropfeed.open"),
        ({"batchsize": 4}, "no option 'batchsize'. Did you mean 'batch_size'"),
        ({"gt_size": 128}, "no option 'gt_size'. Use crop, which counts target pixels"),
        ({"patch_size": 48}, "Use crop, .* or input_crop"),
        ({"use_rot": True}, r'Use augment=\("hflip", "vflip", "rot90"\)'),
        ({"use_hflip": True}, 'Use augment="hflip"'),
        ({"meta_info": "a.txt"}, "give it --list"),
        ({"dataset_enlarge_ratio": 100}, "Use epochs"),
        ({"batch_size_per_gpu": 4}, "Use batch_size"),
        ({"num_workers": 4}, "the option threads"),
    ],
)
def test_a_wrong_option_is_named_before_the_first_batch(x2, options, message):
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.open(x2).batches(**{"crop": 8, "batch_size": 2} | options)


def test_training_needs_a_crop_and_evaluation_takes_no_augmentation(x2):
    with pytest.raises(cropfeed.Error, match="crop is required"):
        cropfeed.open(x2).batches(batch_size=2)
    with pytest.raises(cropfeed.Error, match="Evaluation is the same every time, so augment"):
        cropfeed.open(x2).eval_batches(augment=("hflip",))


def test_other_spellings_of_an_option_give_the_same_batches(x2):
    data = cropfeed.open(x2)
    usual = {"crop": (8, 12), "batch_size": 2, "dtype": "uint8", "shard": (1, 2)}
    other = {"crop": [np.int64(8), 12], "batch_size": np.int32(2), "dtype": np.uint8, "shard": [1, 2]}
    for serve, more in ((data.batches, {}), (data.eval_batches, {"shuffle": False, "epochs": 1, "augment": []})):
        defaults = dict.fromkeys(inspect.signature(serve).parameters)
        assert same(serve(**defaults | other | more)[0], serve(**usual)[0])


def test_what_is_not_a_dataset_is_named(photos, tmp_path):
    with pytest.raises(cropfeed.Error, match="nowhere does not exist"):
        cropfeed.open(tmp_path / "nowhere")
    with pytest.raises(cropfeed.Error, match=r"not a dataset.*cropfeed build"):
        cropfeed.open(photos)
    with pytest.raises(cropfeed.Error, match="names no dataset"):
        cropfeed.open([])


def test_unknown_examples(x2):
    data = cropfeed.open(x2)
    with pytest.raises(cropfeed.Error, match=r"'9.png' is not here"):
        data["9.png"]
    with pytest.raises(IndexError):
        data[7]


def test_only_datasets_of_one_scale_mix(x2, photos, tmp_path):
    cropfeed.build("sr", photos, tmp_path, scale=3)
    with pytest.raises(cropfeed.Error, match=r"has scale 2 and .* has 3"):
        cropfeed.open([x2, tmp_path])
    with pytest.raises(cropfeed.Error, match=r"weight of .* cannot be 0"):
        cropfeed.open({x2: 0})


def test_each_purpose_has_its_usual_split_and_training_never_takes_another(tmp_path):
    write_images(tmp_path / "in", ["train/a.png", "valid/b.png", "TEST/c.png"])
    cropfeed.build("sr", tmp_path / "in", tmp_path / "all", scale=2)
    data = cropfeed.open(tmp_path / "all")
    assert data.keys == ["train/a.png"]
    assert data.eval_batches(outputs="key")[0] == ["valid/b.png"]
    assert cropfeed.open(tmp_path / "all", split="test").eval_batches(outputs="key")[0] == ["TEST/c.png"]
    cropfeed.build("sr", tmp_path / "in/TEST", tmp_path / "test", scale=2, split="test")
    with pytest.raises(cropfeed.Error, match=r"no split 'train'.*one of: test"):
        cropfeed.open(tmp_path / "test").batches(crop=4, batch_size=1)
