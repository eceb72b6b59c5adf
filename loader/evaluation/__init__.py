"""Runs a model over a dataset, and scores its results."""
