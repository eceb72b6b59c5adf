"""The many ways in which a Lightning run stops and goes on, in one process."""

import warnings

import lightning
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning_module import Module, make_trainer
from training_runs import EPOCHS, OPTIONS, loss_of

import cropfeed
from cropfeed.torch import eval_loader, train_loader


def sampled(path, **options):
    batches = cropfeed.open(path).batches(layout="NCHW", epochs=1, **options)
    return torch.utils.data.DataLoader(batches, batch_size=None, sampler=batches.sampler(), num_workers=1)


def samples_of(module):
    return [sample for batch in module.seen for sample in batch]


def stream(path):
    module = Module()
    make_trainer().fit(module, train_loader(path, batch_size=21, **OPTIONS))
    return samples_of(module)


class Validated(Module):
    validations = 0

    def validation_step(self, batch):
        self.validations += not self.trainer.sanity_checking


@pytest.mark.parametrize(("make", "end"), [(train_loader, {}), (train_loader, {"max_steps": 99}), (sampled, {})])
@pytest.mark.parametrize("saves", [{"every_n_train_steps": 1}, {"every_n_epochs": 1}])
def test_every_checkpoint_resumes_with_the_batches_that_followed_it(many, tmp_path, make, end, saves):
    unbroken = Module()
    saving = ModelCheckpoint(tmp_path, "{step}", auto_insert_metric_name=False, save_top_k=-1, **saves)
    make_trainer(callbacks=[saving]).fit(unbroken, make(many, batch_size=8, **OPTIONS))
    assert samples_of(unbroken) == stream(many)
    for path in tmp_path.iterdir():
        resumed = Module()
        make_trainer(**end).fit(resumed, make(many, batch_size=8, **OPTIONS), ckpt_path=path)
        assert resumed.seen == unbroken.seen[int(path.stem) :]
        assert torch.equal(resumed.network.weight, unbroken.network.weight)


@pytest.mark.parametrize("batch_size", [1, 4, 16])
@pytest.mark.parametrize("stop", [3, 6, 11])
@pytest.mark.parametrize("end", [{}, {"max_steps": 1000}])
def test_a_run_that_max_steps_stopped_goes_on_with_any_batch_size(many, tmp_path, stop, batch_size, end):
    stopped, resumed, trainer = Validated(), Validated(), make_trainer(max_steps=stop)
    val = eval_loader(many, crop=8, batch_size=21)
    trainer.fit(stopped, train_loader(many, batch_size=4, **OPTIONS), val)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    make_trainer(**end).fit(
        resumed, train_loader(many, batch_size=batch_size, **OPTIONS), val, ckpt_path=tmp_path / "last.ckpt"
    )
    assert samples_of(stopped) + samples_of(resumed) == stream(many)
    assert stopped.validations + resumed.validations == EPOCHS


@pytest.mark.parametrize("more", [{}, {"limit_train_batches": 3}])
def test_an_endless_loader_resumes_although_lightning_fetches_ahead(many, tmp_path, more):
    def fit(path=None, **options):
        module, train = Module(), train_loader(many, batch_size=2, epochs=None, **OPTIONS)
        make_trainer(max_steps=8, **more, **options).fit(module, train, ckpt_path=path)
        return module.seen

    unbroken = fit(callbacks=[ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)])
    assert len({str(batch) for batch in unbroken}) == 8
    for step in range(1, 8):
        assert fit(tmp_path / f"step={step}.ckpt") == unbroken[step:]


def numpy_batches(path, **options):
    return cropfeed.open(path).batches(layout="NCHW", epochs=1, **options)


@pytest.mark.parametrize("make", [train_loader, sampled, numpy_batches])
def test_loaders_that_are_made_again_each_epoch_do_not_replay(many, make):
    class Reloading(Module):
        def train_dataloader(self):
            return make(many, batch_size=8, **OPTIONS)

        def training_step(self, batch):
            return loss_of(self.network, (*map(torch.as_tensor, batch[:2]), *batch[2:]), self.seen)

    make_trainer(reload_dataloaders_every_n_epochs=1).fit(module := Reloading())
    assert samples_of(module) == stream(many)


@pytest.mark.parametrize("in_hook", [False, True])
def test_prediction_gives_every_example(many, in_hook):
    class Predicting(Module):
        def predict_dataloader(self):
            return eval_loader(many, outputs="key")

        def predict_step(self, keys):
            return keys[0]

    module = Predicting()
    assert make_trainer().predict(module, None if in_hook else module.predict_dataloader()) == cropfeed.open(many).keys


def test_lightning_has_no_advice_about_the_loaders(many):
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        make_trainer().fit(Validated(), train_loader(many, batch_size=8, **OPTIONS), eval_loader(many))
    assert [str(one.message) for one in found if "dataloader" in str(one.message).lower()] == []


@pytest.mark.parametrize("package", [lightning.pytorch, pytorch_lightning])
def test_both_packages_find_the_callback_and_it_leaves_other_loaders_alone(package, tmp_path):
    class Plain(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.level, self.seen = torch.nn.Parameter(torch.zeros(())), []

        def training_step(self, number):
            self.seen.append(int(number))
            return self.level * number

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    trainer = package.Trainer(max_epochs=2, logger=False, enable_progress_bar=False, default_root_dir=tmp_path)
    trainer.fit(module := Plain(), torch.utils.data.DataLoader(range(3)))
    assert "ExactResume" in [type(callback).__name__ for callback in trainer.callbacks]
    assert module.seen == [0, 1, 2] * 2


def test_version_1_gets_no_callback(monkeypatch):
    monkeypatch.setattr(lightning.pytorch, "__version__", "1.9.5")
    assert make_trainer().callbacks == []


def test_fabric_does_not_send_a_resumed_loader_back_to_its_first_epoch(many):
    unbroken, resumed = (train_loader(many, crop=8, batch_size=8, outputs="key") for _ in "12")
    list(unbroken), next(running := iter(unbroken))
    resumed.load_state_dict(unbroken.state_dict())
    wrapped = lightning.Fabric(accelerator="cpu").setup_dataloaders(resumed)
    assert [list(wrapped), list(wrapped)] == [list(running), list(unbroken)]
