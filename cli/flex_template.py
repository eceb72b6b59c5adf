"""Turns the arguments of a Dataflow Flex Template into `cropfeed build`, and runs that."""

import os
import shlex
import sys
from collections.abc import Sequence

from cropfeed.cli.display import say
from cropfeed.cli.main import main
from cropfeed.errors import Error
from cropfeed.runners.base import import_beam
from cropfeed.runners.beam_options import parse_known, parse_leniently

_POSITIONAL = ("recipe", "source", "out")


def build_arguments(arguments: Sequence[str], worker_image: str | None) -> list[str]:
    """Dataflow gives the template's parameters and Beam's options in one list, all as --name=value."""
    known, beam_args = parse_known(arguments, build_options={"default": ""}, **{name: {} for name in _POSITIONAL})
    for name in _POSITIONAL:
        if not getattr(known, name):
            raise Error(f"The template needs the parameter {name}. Add it to --parameters.")
    try:
        options = shlex.split(known.build_options)
    except ValueError as error:
        raise Error(f"build_options cannot be {known.build_options!r}: {error}. Quote it as in a shell.") from None
    # Google may add arguments of its own at any time.
    import_beam()
    _, unknown = parse_leniently(beam_args, ["ship_cropfeed"])
    if unknown:
        names = (argument.partition("=")[0] for argument in unknown)
        say(f"Ignoring {', '.join(names)}, which Beam does not know.", stream=sys.stderr)
    beam_args = [argument for argument in beam_args if argument not in unknown]
    image = [f"--sdk_container_image={worker_image}"] if worker_image else []
    places = [getattr(known, name) for name in _POSITIONAL]
    return ["build", *places, *options, "--", "--runner=DataflowRunner", *image, *beam_args]


if __name__ == "__main__":
    try:
        sys.argv[1:] = build_arguments(sys.argv[1:], os.environ.get("CROPFEED_WORKER_IMAGE"))
    except Error as error:
        sys.exit(f"Error: {error}")
    main()
