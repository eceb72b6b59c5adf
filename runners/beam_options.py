"""Checks the user's Beam options. Beam itself ignores an unknown one, and exits at a wrong value."""

import argparse
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NoReturn

from cropfeed import checks
from cropfeed.errors import Error


class _Parser(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False, conflict_handler="resolve")

    def add_value_provider_argument(self, *names: str, **description: Any) -> None:
        self.add_argument(*names, **description)

    def error(self, message: str) -> NoReturn:
        raise Error(f"In the Beam options, {message}.")


def parse_known(beam_args: Sequence[str], **options: dict[str, Any]) -> tuple[argparse.Namespace, list[str]]:
    """Reads the named options, each described as for `add_argument`, without importing Beam. Returns the rest too."""
    parser = _Parser()
    for name, description in options.items():
        parser.add_argument(f"--{name}", **description)
    return parser.parse_known_args(beam_args)


def parse_leniently(beam_args: Sequence[str], also_known: Collection[str] = ()) -> tuple[argparse.Namespace, list[str]]:
    """Reads the options that Beam's Python side knows. Returns the rest too."""
    from apache_beam.options.pipeline_options import PipelineOptions

    parser = _Parser()
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    for name in also_known:
        parser.add_argument(f"--{name}", nargs="?")
    return parser.parse_known_args(beam_args)


def parse_all(runner: str, beam_args: Sequence[str], also_known: Collection[str] = ()) -> argparse.Namespace:
    values, unknown = parse_leniently(beam_args, also_known)
    if unknown:
        raise unknown_option(runner, unknown[0], vars(values))
    return values


def unknown_option(runner: str, argument: str, known: Iterable[str]) -> Error:
    name = argument.partition("=")[0]
    return Error(f"{runner} has no option {name}.{checks.suggestion(name, (f'--{one}' for one in known))}")
