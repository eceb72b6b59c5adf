"""Divides the making of batches among threads. Nothing here changes a batch."""
