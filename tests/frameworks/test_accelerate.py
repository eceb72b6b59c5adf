import pytest
import torch
from accelerate import Accelerator, PartialState

import cropfeed
from cropfeed.torch import eval_loader, train_loader


def test_prepare_puts_the_batches_on_the_accelerator_s_device(x2, monkeypatch):
    accelerator = Accelerator(cpu=True)
    monkeypatch.setitem(PartialState._shared_state, "device", torch.device("meta"))
    for loader in accelerator.prepare(train_loader(x2, crop=8, batch_size=2), eval_loader(x2)):
        assert {part.device.type for batch in loader for part in batch} == {"meta"}


def test_a_validation_that_was_cut_short_is_whole_after_resuming(x2, tmp_path):
    accelerator = Accelerator(cpu=True)
    val = accelerator.prepare(eval_loader(x2))
    next(iter(val))
    accelerator.save_state(tmp_path), accelerator.load_state(tmp_path)
    assert len(list(val)) == 7


def test_dividing_or_skipping_raises_with_the_right_way(x2):
    accelerator, batches = Accelerator(cpu=True), cropfeed.open(x2).batches(crop=8, batch_size=2, epochs=1)
    with pytest.raises(cropfeed.Error, match=r"Use cropfeed.torch.train_loader"):
        accelerator.prepare(torch.utils.data.DataLoader(batches, batch_size=None, sampler=batches.sampler()))
    with pytest.raises(cropfeed.Error, match="load_state resumes it"):
        list(accelerator.skip_first_batches(accelerator.prepare(train_loader(x2, crop=8, batch_size=2)), 1))
