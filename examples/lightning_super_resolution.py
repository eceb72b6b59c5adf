"""Super-resolution in Lightning, on all the GPUs of a machine. The checkpoint holds the loader's place too.

Usage: python examples/lightning_super_resolution.py DATA CHECKPOINT [STEPS]
"""

import sys
from pathlib import Path

import lightning
import torch
from scores import held_out, print_scores
from torch_super_resolution import Enlarger

import cropfeed.torch


class SuperResolution(lightning.LightningModule):
    def __init__(self, scale: int) -> None:
        super().__init__()
        self.network = Enlarger(scale)

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        low, high = batch
        return torch.nn.functional.l1_loss(self.network(low), high)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 2e-3)


def main(path: str, checkpoint: str, steps: str = "2000") -> None:
    torch.manual_seed(0)
    scale = cropfeed.open(path).scale
    module, train = SuperResolution(scale), cropfeed.torch.train_loader(path, crop=16 * scale, batch_size=16)
    trainer = lightning.Trainer(max_steps=int(steps), logger=False, enable_checkpointing=False)
    trainer.fit(module, train, ckpt_path=checkpoint if Path(checkpoint).exists() else None)
    trainer.save_checkpoint(checkpoint)
    if trainer.is_global_zero:
        print_scores(module.network, held_out(path))


if __name__ == "__main__":
    main(*sys.argv[1:])
