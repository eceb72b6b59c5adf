"""The recipes of docs/papers.md, beside PyTorch DataLoaders that do the same from memory."""
