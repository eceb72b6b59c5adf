"""Loaders for PyTorch, Lightning and Accelerate.

train = cropfeed.torch.train_loader("data/x4", crop=192, batch_size=16)
for epoch in range(100):
    for low, high in train: ...
"""

from cropfeed.loader.front_ends.torch_loader import Loader, eval_loader, train_loader

__all__ = ["Loader", "eval_loader", "train_loader"]
