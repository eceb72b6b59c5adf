"""Runs a job on dask.distributed, on a scheduler that the user has started or on workers that SLURM starts."""
