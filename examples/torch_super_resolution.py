"""Super-resolution in PyTorch, on one device or on several.

Usage: python examples/torch_super_resolution.py DATA CHECKPOINT [STEPS]
       torchrun --nproc-per-node 4 examples/torch_super_resolution.py DATA CHECKPOINT [STEPS]
"""

import os
import sys
from itertools import islice
from pathlib import Path

import torch
from scores import held_out, print_scores
from torch import distributed, nn

import cropfeed.torch


class Enlarger(nn.Module):
    def __init__(self, scale: int) -> None:
        super().__init__()
        hidden = [layer for width in (3, 32, 32) for layer in (nn.Conv2d(width, 32, 3, padding=1), nn.ReLU())]
        self.change = nn.Sequential(*hidden, nn.Conv2d(32, 3 * scale**2, 3, padding=1), nn.PixelShuffle(scale))
        self.plain = nn.Upsample(scale_factor=scale, mode="bicubic")

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.plain(images) + 0.1 * self.change(images - 0.5)


def main(path: str, checkpoint: str, steps: str = "2000") -> None:
    torch.manual_seed(0)
    scale, is_first_rank = cropfeed.open(path).scale, os.environ.get("RANK", "0") == "0"
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    network = model = Enlarger(scale).to(device)
    if distributed.is_torchelastic_launched():
        distributed.init_process_group()
        model = nn.parallel.DistributedDataParallel(network)

    # Each rank gets its own samples. They cross to the device as bytes, and become floats there.
    train = cropfeed.torch.train_loader(path, crop=16 * scale, batch_size=16, epochs=None, device=device)
    optimizer, done = torch.optim.Adam(network.parameters(), 2e-3), 0
    parts = {"model": network, "optimizer": optimizer, "data": train}
    if Path(checkpoint).exists():
        saved = torch.load(checkpoint, device)
        done = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    for step, (low, high) in enumerate(islice(train, max(int(steps) - done, 0)), done + 1):
        optimizer.zero_grad()
        nn.functional.l1_loss(model(low), high).backward()
        optimizer.step()
        if is_first_rank and (step % 500 == 0 or step == int(steps)):
            torch.save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, checkpoint)
    if is_first_rank:
        print_scores(network, held_out(path))


if __name__ == "__main__":
    main(*sys.argv[1:])
