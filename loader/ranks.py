"""Finds this process's place among the processes that train one model."""

import os
import sys

from cropfeed.errors import Error


def current_shard() -> tuple[int, int]:
    """Returns this process's rank and the number of ranks.

    Ask at each use: Lightning starts its processes only after the user has made the loaders.
    """
    # A framework that has not been imported has not started any ranks.
    distributed, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, ranks = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    # Launchers set RANK to -1 to say that there is one process.
    if rank and ranks and rank != "-1":
        if not (rank.isdecimal() and ranks.isdecimal() and int(rank) < int(ranks)):
            raise Error(f"RANK={rank} and WORLD_SIZE={ranks} name no rank. Correct them, or give shard=(index, count).")
        return int(rank), int(ranks)
    if jax and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return 0, 1
