"""Chooses a runner from the user's Beam options."""

import pkgutil
from collections.abc import Sequence

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.runners.base import Launch, leaving_logging_alone
from cropfeed.runners.beam_options import parse_known

_LAUNCHES = {
    "DirectRunner": "local:LocalLaunch",
    "DaskRunner": "dask.launch:DaskLaunch",
    "FlinkRunner": "flink:FlinkLaunch",
    "DataflowRunner": "dataflow:DataflowLaunch",
    "PortableRunner": "portable:PortableLaunch",
}


def choose_launch(beam_args: Sequence[str], addresses: dict[str, str]) -> Launch:
    if isinstance(beam_args, str):
        raise Error(f"beam_args cannot be the string {beam_args!r}. Give a list, such as ['--runner=FlinkRunner'].")
    known, others = parse_known(beam_args, runner={"default": "DirectRunner"})
    # Beam takes these names in any case, with or without "Runner".
    spellings = {spelling.lower(): name for name in _LAUNCHES for spelling in (name, name.removesuffix("Runner"))}
    runner = checks.one_of("--runner", spellings.get(known.runner.lower(), known.runner), _LAUNCHES)
    with leaving_logging_alone():
        return pkgutil.resolve_name(f"cropfeed.runners.{_LAUNCHES[runner]}")(others, addresses)
