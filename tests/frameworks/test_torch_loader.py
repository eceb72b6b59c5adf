"""The loaders in one process, and the other ways of feeding PyTorch that a user might try."""

import pickle
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from making import write_images
from oracle import EVERYTHING, TO_FLOAT_CASES, assert_converts_like_the_loader, same
from torch.utils.data import DataLoader, Dataset, IterableDataset

import cropfeed
from cropfeed.loader.outputs import numpy_dtype
from cropfeed.torch import eval_loader, train_loader


def as_numpy(nest):
    if isinstance(nest, dict):
        return {name: as_numpy(part) for name, part in nest.items()}
    if isinstance(nest, torch.Tensor):
        is_bfloat = nest.dtype == torch.bfloat16
        return nest.view(torch.int16).numpy().view(numpy_dtype("bfloat16")) if is_bfloat else nest.numpy()
    return np.array(nest) if isinstance(nest[0], str) else [as_numpy(part) for part in nest]


def test_an_iteration_is_an_epoch_of_tensors_with_the_channels_first(x2):
    train, wanted = train_loader(x2, crop=8, batch_size=3), cropfeed.open(x2).batches(crop=8, batch_size=3, epochs=1)
    assert (len(train), len(train.dataset), train.batch_size) == (3, 7, 3)
    for _ in range(3):
        assert same(as_numpy(list(train)), [[part.transpose(0, 3, 1, 2) for part in batch] for batch in wanted])
    val = eval_loader(x2, outputs=EVERYTHING)
    assert len(val) == 7
    assert next(iter(val))["key"] == ["0.png"]
    assert same(as_numpy(list(val)), list(cropfeed.open(x2).eval_batches(layout="NCHW", outputs=EVERYTHING)))


@pytest.mark.parametrize("device", [None, "cpu"])
def test_each_option_gives_numpys_batches_and_resumes(case, device):
    path, options = case[0], case[1] | {"epochs": None, "layout": "NCHW"}
    wanted = list(islice(cropfeed.open(path).batches(**options), 6))
    train, resumed = (train_loader(path, **options, device=device) for _ in range(2))
    first = list(islice(train, 3))
    resumed.load_state_dict(train.state_dict())
    assert same(as_numpy([*first, *islice(resumed, 3)]), wanted)


def test_a_schedule_makes_it_endless(x2):
    train = train_loader(x2, crop=8, batch_size=3, schedule={9: {"batch_size": 2}})
    assert [len(low) for low, _ in islice(train, 11)] == [3] * 9 + [2] * 2


def test_without_epochs_it_is_endless(x2):
    train = train_loader(x2, crop=8, batch_size=3, epochs=None)
    assert train
    assert [len(low) for low, _ in islice(train, 20)] == [3] * 20
    with pytest.raises(TypeError, match="endless"):
        len(train)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    write_images(folder / "in", {f"{number}.png": (16, 16) for number in range(5)}, np.uint16)
    cropfeed.build("video", folder / "in", folder / "out", scale=2)
    return folder / "out"


@settings(max_examples=16)
@given(
    source=st.sampled_from(["images", "degraded", "channels", "time"]),
    levels=st.sampled_from([{}, {"value_range": (-1, 1)}, {"normalize": ((0.48, 0.45, 0.4), (0.22, 0.23, 0.24))}]),
    dtype=st.sampled_from(["float32", "bfloat16", torch.float16]),
    layout=st.sampled_from(["NCHW", "NHWC"]),
)
def test_converting_on_the_device_gives_the_same_bits(x2, clips, source, levels, dtype, layout):
    path, more = {"images": (x2, {}), "degraded": (x2, {"degrade": cropfeed.GaussianNoise(9)})}.get(
        source, (clips, {"stack": source})
    )
    options = {"crop": 16, "batch_size": 2, "dtype": dtype, "layout": layout, "outputs": EVERYTHING} | levels | more
    sent, wanted = train_loader(path, **options, device="cpu"), cropfeed.open(path).batches(**options, epochs=1)
    assert sent._batches._filler.specs["target"].dtype.startswith("uint")
    for _ in range(2):
        assert same(as_numpy(list(sent)), list(wanted))


def test_batches_arrive_on_the_device_and_the_state_is_not_ahead(x2):
    train = train_loader(x2, crop=8, batch_size=2, device="meta", outputs=EVERYTHING)
    batch = next(iter(train))
    assert {batch["input"].device.type, batch["info"]["box"].device.type} == {"meta"}
    assert (batch["input"].dtype, train.state_dict()["sample"]) == (torch.float32, 2)
    assert len(list(eval_loader(x2, device="meta"))) == 7
    with pytest.raises(cropfeed.Error, match="device cannot be 'gpu'"):
        train_loader(x2, crop=8, batch_size=2, device="gpu")


def test_a_tensor_that_is_kept_is_never_overwritten(x2):
    train = train_loader(x2, crop=16, batch_size=4, outputs="target", dtype="bfloat16")
    kept = [(batch[1:], batch[1:].clone()) for _ in range(1500) for batch in train][::40]
    assert all(torch.equal(*pair) for pair in kept)


def test_a_loader_can_be_sent_to_another_process(x2):
    train = train_loader(x2, crop=8, batch_size=2)
    list(train)
    copy = pickle.loads(pickle.dumps(train))
    copy.sampler.set_epoch(4), train.set_epoch(4)
    assert same(as_numpy(list(copy)), as_numpy(list(train)))


def test_samples_that_cannot_be_shared_are_not_dropped_in_silence(x2):
    with pytest.warns(UserWarning, match=r"last 1 sample.*2 ranks"):
        assert len(list(train_loader(x2, crop=8, batch_size=1, shard=(0, 2)))) == 3
    assert [len(low) for low, _ in train_loader(x2, crop=8, batch_size=2, shard=(1, 2), drop_remainder=True)] == [2]


@pytest.mark.parametrize(("start", "persists"), [("fork", False), ("spawn", True)])
def test_a_data_loader_with_the_sampler_gives_a_new_pass_each_epoch(x2, start, persists):
    data, options = cropfeed.open(x2), {"crop": 16, "batch_size": 3, "epochs": 4, "degrade": cropfeed.GaussianNoise(9)}
    wanted, batches = data.batches(**options), data.batches(**options)
    workers = {"num_workers": 2, "multiprocessing_context": start, "persistent_workers": persists}
    loader = DataLoader(batches, None, sampler=batches.sampler(), **workers)
    for _ in range(3):
        assert len(loader) == 10
        assert same(as_numpy(list(loader)), list(wanted))
    with pytest.raises(cropfeed.Error, match="cannot tell what was used"):
        batches.state_dict()


class Indexed(Dataset):
    def __init__(self, batches):
        self.batches = batches

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, step):
        return self.batches[step]


class Iterated(IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        yield from self.batches


@pytest.mark.parametrize(
    "guess",
    [
        lambda batches, loader: DataLoader(batches, batch_size=None),
        lambda batches, loader: DataLoader(batches, batch_size=2, shuffle=True, num_workers=1),
        lambda batches, loader: DataLoader(Indexed(batches), batch_size=None),
        lambda batches, loader: DataLoader(Iterated(batches), batch_size=None, num_workers=1),
        lambda batches, loader: DataLoader(Iterated(loader), batch_size=None, num_workers=2),
        lambda batches, loader: DataLoader(loader, batch_size=None),
        lambda batches, loader: DataLoader(loader.dataset, batch_size=4),
    ],
)
def test_a_guess_that_would_replay_raises_with_the_right_way(x2, guess):
    options = {"crop": 8, "batch_size": 2, "epochs": 1}
    with pytest.raises(cropfeed.Error, match=r"cropfeed.torch.train_loader|Iterate over it"):
        list(guess(cropfeed.open(x2).batches(**options), train_loader(x2, **options)))


def test_the_guesses_that_are_right_work(x2):
    data, options = cropfeed.open(x2), {"crop": 8, "batch_size": 2, "epochs": 1}
    loader, wanted = DataLoader(Iterated(data.batches(**options)), batch_size=None), data.batches(**options)
    for _ in range(2):
        assert same(as_numpy(list(loader)), list(wanted))
    assert same(as_numpy(list(DataLoader(data.eval_batches(), None, num_workers=2))), list(data.eval_batches()))
    for refused in (Iterated(data.eval_batches()), data.eval_batches(start_step=2)):
        with pytest.raises(cropfeed.Error, match="train_loader"):
            list(DataLoader(refused, None, num_workers=2))


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize(("stored", "options"), TO_FLOAT_CASES)
@pytest.mark.parametrize("way", ["plain", "subclass", "compiled"])
def test_to_float_gives_what_the_loader_would(x2, stored, options, way):
    dtype = getattr(torch, options.get("dtype", "float32"))

    def to_float(images):
        return cropfeed.to_float(images, **options | {"dtype": dtype})

    def convert(integers):
        tensor = torch.from_numpy(integers).as_subclass(Subclass if way == "subclass" else torch.Tensor)
        result = (torch.compile(to_float, backend="eager", fullgraph=True) if way == "compiled" else to_float)(tensor)
        assert result.dtype == dtype
        return result.float().numpy()

    assert_converts_like_the_loader(cropfeed.open(x2), stored, options, convert)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_write_image_takes_a_network_s_output(x2, tmp_path, dtype):
    high = next(iter(eval_loader(x2, outputs="target", dtype=dtype)))[0].requires_grad_()
    cropfeed.write_image(tmp_path / "new/folder/a.png", high)
    assert same(cropfeed.read_image(tmp_path / "new/folder/a.png"), cropfeed.open(x2)[0]["target"])


def test_evaluate_runs_a_module_for_inference_and_leaves_its_modes(x2):
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 12, 3, padding=1), torch.nn.BatchNorm2d(12).eval(), torch.nn.Dropout(0.9)]
    model = torch.nn.Sequential(*layers, torch.nn.PixelShuffle(2)).double()
    whole = cropfeed.evaluate(model, x2)
    assert cropfeed.evaluate(model, x2, tile=10, overlap=1) == whole
    assert [layer.training for layer in model] == [True, False, True, True]
    low, high = next(iter(eval_loader(x2)))
    assert whole.by_key["0.png"].psnr == cropfeed.psnr(model.eval()(low.double()).float(), high)
