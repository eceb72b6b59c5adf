"""What one Dask task does. It passes a bundle of elements through the steps of one stage."""

import pickle
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from apache_beam.runners.common import DoFnRunner, Receiver
from apache_beam.transforms.core import Windowing
from apache_beam.transforms.sideinputs import SideInputMap
from apache_beam.transforms.window import GlobalWindows

Division = Literal["whole", "by element", "by key"]
"""How a task divides the elements of a collection that it returns."""


class Packet:
    """Some elements of a collection. They are pickled, so that the launcher can hold them without reading them."""

    def __init__(self, elements: list[Any]) -> None:
        self._content = zlib.compress(pickle.dumps(elements, pickle.HIGHEST_PROTOCOL), 1)

    def __iter__(self) -> Iterator[Any]:
        return iter(pickle.loads(zlib.decompress(self._content)))


@dataclass(frozen=True)
class KeyGroup:
    """One element of the result of a `GroupByKey`."""

    key: Hashable
    packets: list[Packet]

    def __iter__(self) -> Iterator[Any]:
        yield self.key, elements_of(self.packets)


Part = Packet | KeyGroup


def elements_of(parts: Iterable[Part]) -> list[Any]:
    return [element for part in parts for element in part]


class _Collector(Receiver):
    def __init__(self) -> None:
        self.elements: list[Any] = []

    def receive(self, windowed: Any) -> None:
        self.elements.append(windowed.value)


@dataclass(frozen=True)
class ParDoCall:
    """Collections are named by numbers here."""

    fn: Any
    args: Any
    kwargs: Any
    main_input: int
    side_inputs: list[tuple[int, type, dict[str, Any]]]
    """Each has its collection, and the class and options of its view."""
    outputs: dict[str | None, int]

    def run(self, collections: dict[int, list[Any]]) -> None:
        """Adds its outputs to `collections`."""
        windowed = GlobalWindows.windowed_value
        views = [
            SideInputMap(view, options, list(map(windowed, collections[number])))
            for number, view, options in self.side_inputs
        ]
        collectors: defaultdict[str | None, _Collector] = defaultdict(_Collector)
        runner = DoFnRunner(self.fn, self.args, self.kwargs, views, Windowing(GlobalWindows()), collectors)
        runner.setup()
        runner.start()
        for element in collections[self.main_input]:
            runner.process(windowed(element))
        runner.finish()
        runner.teardown()
        collections |= {number: collectors[tag].elements for tag, number in self.outputs.items()}


@dataclass
class FusedStage:
    """Steps that one task runs in turn. Only the first may have side inputs."""

    main_input: int
    calls: list[ParDoCall] = field(default_factory=list)
    results: dict[int, tuple[int, Division]] = field(default_factory=dict)
    """For each collection that the tasks return, the one that it is made from, and how that is divided."""

    @property
    def side_inputs(self) -> list[int]:
        return [number for call in self.calls for number, *_ in call.side_inputs]

    def run(self, side_inputs: dict[int, list[Part]], bundle: bytes) -> bytes:
        """The bundle and the result are pickled, so that Dask's scheduler needs none of our classes."""
        given = side_inputs | {self.main_input: pickle.loads(bundle)}
        collections = {number: elements_of(parts) for number, parts in given.items()}
        for call in self.calls:
            call.run(collections)
        return pickle.dumps(
            {number: _divide(collections[source], division) for number, (source, division) in self.results.items()}
        )


def _divide(elements: list[Any], division: Division) -> list[tuple[Hashable, Packet]]:
    if division == "by element":
        return [(None, Packet([element])) for element in elements]
    if division == "whole":
        return [(None, Packet(elements))] if elements else []
    by_key = defaultdict(list)
    for key, value in elements:
        by_key[key].append(value)
    return [(key, Packet(values)) for key, values in by_key.items()]
