"""Trains a tiny network under plain DDP, Lightning or Accelerate, as their manuals do, and records what it saw.

Usage: python training_runs.py FRAMEWORK DATA FOLDER, alone or under torchrun. Lightning starts its own ranks.
"""

import json
import sys
from pathlib import Path

import torch
from torch import distributed, nn

import cropfeed.torch

EPOCHS, STOP = 3, 8
OPTIONS = {"crop": 8, "outputs": ("input", "target", "key", "info")}


def make_network():
    torch.manual_seed(0)
    return nn.ConvTranspose2d(3, 3, 2, 2)


def make_optimizer(network):
    return torch.optim.SGD(network.parameters(), 0.1, momentum=0.9)


def loss_of(network, batch, seen):
    low, high, keys, info = batch
    seen.append([[key, *box] for key, box in zip(keys, info["box"].tolist(), strict=True)])
    return nn.functional.mse_loss(network(low), high)


def with_ddp(data, checkpoint, batch_size, resumes, stop):
    train = cropfeed.torch.train_loader(data, batch_size=batch_size, **OPTIONS)
    network = model = make_network()
    if distributed.is_initialized():
        model = nn.parallel.DistributedDataParallel(network)
    optimizer, first_epoch, seen = make_optimizer(network), 0, []
    if resumes:
        *states, first_epoch = torch.load(checkpoint)
        for part, state in zip((network, optimizer, train), states, strict=True):
            part.load_state_dict(state)
    for epoch in range(first_epoch, EPOCHS):
        for batch in train:
            optimizer.zero_grad()
            loss_of(model, batch, seen).backward()
            optimizer.step()
            if len(seen) == stop:
                if distributed.get_rank() == 0:
                    torch.save([network.state_dict(), optimizer.state_dict(), train.state_dict(), epoch], checkpoint)
                distributed.barrier()
                return network, seen
    return network, seen


def with_accelerate(data, checkpoint, batch_size, resumes, stop):
    from accelerate import Accelerator

    accelerator, network, seen = Accelerator(cpu=True), make_network(), []
    train = cropfeed.torch.train_loader(data, batch_size=batch_size, **OPTIONS)
    model, optimizer, train = accelerator.prepare(network, make_optimizer(network), train)
    if resumes:
        accelerator.load_state(checkpoint)
    for _ in range(train.state_dict()["pass_number"], EPOCHS):
        for batch in train:
            optimizer.zero_grad()
            accelerator.backward(loss_of(model, batch, seen))
            optimizer.step()
            if len(seen) == stop:
                accelerator.save_state(checkpoint)
                accelerator.wait_for_everyone()
                return network, seen
    return network, seen


def with_lightning(data, checkpoint, batch_size, resumes, stop, ranks):
    from lightning_module import Module, make_trainer

    # The loader is made before Lightning has started any rank.
    train, module = cropfeed.torch.train_loader(data, batch_size=batch_size, **OPTIONS), Module()
    trainer = make_trainer(devices=ranks, strategy="ddp" if ranks > 1 else "auto", max_steps=stop or -1)
    trainer.fit(module, train, ckpt_path=checkpoint if resumes else None)
    if stop:
        trainer.save_checkpoint(checkpoint)
    return module.network, module.seen


def main(framework, data, folder):
    if framework == "ddp":
        distributed.init_process_group("gloo")
    run = {"ddp": with_ddp, "accelerate": with_accelerate, "lightning": lambda *run: with_lightning(*run, 2)}[framework]
    results = {}
    for name, resumes, stop in (("unbroken", False, None), ("stopped", False, STOP), ("resumed", True, None)):
        network, seen = run(data, Path(folder, "checkpoint"), 2, resumes, stop)
        results[name] = {"weights": network.weight.flatten().tolist(), "seen": seen}
    Path(folder, f"{distributed.get_rank()}.json").write_text(json.dumps(results))
    distributed.barrier()


if __name__ == "__main__":
    main(*sys.argv[1:])
