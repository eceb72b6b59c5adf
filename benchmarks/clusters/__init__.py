"""Builds on Dask: their cost beside a local build, and how the scheduling and the planning scale."""
