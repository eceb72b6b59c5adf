"""Super-resolution in PyTorch, without TensorFlow. Batches cross to the device as bytes, and become floats there.

Usage: python examples/torch_super_resolution.py DATA CHECKPOINT [STEPS]
"""

import sys
from itertools import islice
from pathlib import Path

import torch
from scores import held_out, print_scores
from torch import nn

import cropfeed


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
    data, device = cropfeed.open(path), "cuda" if torch.cuda.is_available() else "cpu"
    model = Enlarger(data.scale).to(device)
    optimizer, done = torch.optim.Adam(model.parameters(), 2e-3), 0
    if Path(checkpoint).exists():
        weights, moments, done = torch.load(checkpoint)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)

    # Iterating works ahead on threads, so no DataLoader is needed.
    batches = data.batches(crop=16 * data.scale, batch_size=16, dtype="uint8", layout="NCHW", start_step=done)
    for step, batch in enumerate(islice(batches, max(int(steps) - done, 0)), done + 1):
        low, high = (cropfeed.to_float(torch.from_numpy(images).to(device)) for images in batch)
        optimizer.zero_grad()
        nn.functional.l1_loss(model(low), high).backward()
        optimizer.step()
        if step % 500 == 0 or step == int(steps):
            torch.save((model.state_dict(), optimizer.state_dict(), step), checkpoint)

    @torch.no_grad()
    def enlarge(low: object) -> torch.Tensor:
        return model(torch.as_tensor(low, device=device).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).cpu()

    print_scores(enlarge, cropfeed.open(held_out(path)).eval_batches())


if __name__ == "__main__":
    main(*sys.argv[1:])
