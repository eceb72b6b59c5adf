"""Translates a bounded Beam pipeline in the global window into stages, and has Dask run them one after another.

Beam's own DaskRunner merges tagged outputs, ignores `Reshuffle` and groups in one partition, so it cannot run our jobs.

The results of each stage return to the launcher, which makes the next stage's tasks from them. That is cheap, since
only names travel through our jobs. It lets every shard be a task, though their number is not known at the start. And no
task depends on a worker's memory, so a lost worker never makes an earlier stage run again on an OUT that has changed.
"""

import pickle
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

import apache_beam as beam
import cloudpickle  # type: ignore[import-untyped, unused-ignore]

from cropfeed.errors import Error
from cropfeed.runners.base import new_pipeline
from cropfeed.runners.dask.bundles import Division, FusedStage, KeyGroup, Packet, ParDoCall, Part
from cropfeed.runners.dask.scheduler import DaskConnection

_BUNDLES_PER_THREAD = 4
_LEAST_BUNDLES = 8


def run_on_dask(transform: Any, connection: DaskConnection) -> None:
    pipeline = new_pipeline(None, beam.options.pipeline_options.PipelineOptions([], pipeline_type_check=False))
    pipeline | transform
    _Translation(pipeline).run(connection)


def _primitives(node: Any) -> Iterator[Any]:
    """The applied transforms, each after those that it reads from."""
    if node.parts and not isinstance(node.transform, beam.Reshuffle):
        for part in node.parts:
            yield from _primitives(part)
    # A composite transform may only pass its input on.
    elif node.parts or any(output.producer is node for output in node.outputs.values()):
        yield node


class _Translation:
    def __init__(self, pipeline: Any) -> None:
        self._numbers: defaultdict[Any, int] = defaultdict(count().__next__)
        self._stages: list[tuple[str, FusedStage]] = []
        self._makers: dict[int, FusedStage] = {}
        """The stage that makes each collection, for those collections that a later step can share a task with."""
        self._flattened: dict[int, list[int]] = {}
        self._reshuffled: set[int] = set()
        self._parts: dict[int, list[Part]] = {}
        """The collections that the launcher holds."""
        for node in _primitives(pipeline.transforms_stack[0]):
            self._add(node)

    def _add(self, node: Any) -> None:
        transform, inputs = node.transform, [self._numbers[one] for one in node.inputs]
        outputs = {output.tag: self._numbers[output] for output in node.outputs.values()}
        if isinstance(transform, beam.Impulse):
            self._parts[outputs[None]] = [Packet([b""])]
        elif isinstance(transform, beam.Flatten):
            self._flattened[outputs[None]] = list(map(self._returned, inputs))
        elif isinstance(transform, beam.GroupByKey):
            self._stage_for(node, inputs[0]).results[outputs[None]] = (inputs[0], "by key")
        elif isinstance(transform, beam.Reshuffle):
            self._stage_for(node, inputs[0]).results[outputs[None]] = (inputs[0], "by element")
            self._reshuffled.add(outputs[None])
        elif isinstance(transform, beam.ParDo) and all(one.windowing.is_default() for one in node.outputs.values()):
            views = [
                (self._returned(self._numbers[side.pvalue]), type(side), side._view_options())
                for side in node.side_inputs
            ]
            stage = self._stage_for(node, inputs[0])
            stage.calls.append(ParDoCall(transform.fn, transform.args, transform.kwargs, inputs[0], views, outputs))
            self._makers |= dict.fromkeys(outputs.values(), stage)
        else:
            raise Error(f"DaskRunner cannot run the step {node.full_label}. Choose another --runner.")

    def _stage_for(self, node: Any, main_input: int) -> FusedStage:
        """A step joins the stage that makes its input, unless it must wait for a side input."""
        if main_input in self._makers and not node.side_inputs:
            return self._makers[main_input]
        stage = FusedStage(self._returned(main_input))
        self._stages.append((re.sub(r"\W+", "_", node.full_label), stage))
        return stage

    def _returned(self, number: int) -> int:
        """Sees to it that the launcher gets this collection."""
        if number in self._makers:
            self._makers[number].results[number] = (number, "whole")
        return number

    def _parts_of(self, number: int) -> list[Part]:
        if number in self._flattened:
            return [part for source in self._flattened[number] for part in self._parts_of(source)]
        return self._parts[number]

    def run(self, connection: DaskConnection) -> None:
        for name, stage in self._stages:
            parts = self._parts_of(stage.main_input)
            tasks = len(parts)
            if stage.main_input not in self._reshuffled:
                tasks = min(tasks, max(_LEAST_BUNDLES, _BUNDLES_PER_THREAD * connection.threads()))
            bundles = [pickle.dumps(parts[first::tasks]) for first in range(tasks)]
            function = partial(stage.run, {number: self._parts_of(number) for number in stage.side_inputs})
            results = [pickle.loads(result) for result in connection.map(name, cloudpickle.dumps(function), bundles)]
            for number, (_, division) in stage.results.items():
                self._parts[number] = _joined([pair for result in results for pair in result[number]], division)


def _joined(keyed_packets: list[tuple[Any, Packet]], division: Division) -> list[Part]:
    if division != "by key":
        return [packet for _, packet in keyed_packets]
    by_key = defaultdict(list)
    for key, packet in keyed_packets:
        by_key[key].append(packet)
    return [KeyGroup(key, packets) for key, packets in by_key.items()]
