"""A conversion as a Beam transform, with one task for each shard. A runner may repeat any of its steps."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton

from cropfeed.pipelines.convert.shards import ConvertJob, OldShard, write_again
from cropfeed.pipelines.dofns import JobTransform, count_metric, step
from cropfeed.records.manifest import Manifest
from cropfeed.records.output import Receipt
from cropfeed.records.statistics import extend_statistics


class ConvertDataset(JobTransform[ConvertJob]):
    def expand(self, pipeline: Any) -> Any:
        job, start = self.job, pipeline | beam.Impulse()
        receipts = start | step(_list_shards, job) | beam.Reshuffle() | step(_convert_shard, job, self.threads)
        # Until all are written no shard gets its final name, so that `train-*.tfrecord` matches each example once.
        # Beam's local runner may lose a side input that is also a main input, so the names are a collection apart.
        names = receipts | "names" >> beam.Map(lambda receipt: receipt.shard.name)
        all_written = AsSingleton(start | step(_wait_for_shards, job, AsIter(names)))
        published = receipts | step(_publish_shard, job, all_written)
        return start | step(_commit, job, AsIter(published))


def _list_shards(_: Any, job: ConvertJob) -> Iterator[OldShard]:
    return (OldShard(*fields) for fields in job.side_files.file("shards").read())


def _convert_shard(old: OldShard, threads: int | None, job: ConvertJob) -> Iterator[Receipt]:
    receipt = job.output.finished(old.split, old.fingerprint) or write_again(old, job, threads)
    job.side_files.mark_done(old.fingerprint, old.examples)
    count_metric("examples_converted", old.examples)
    yield receipt


def _wait_for_shards(_: Any, _names: Iterable[str], job: ConvertJob) -> Iterator[bool]:
    job.side_files.require_current()
    yield True


def _publish_shard(receipt: Receipt, _all_written: bool, job: ConvertJob) -> Iterator[Receipt]:
    job.output.publish(receipt)
    yield receipt


def _commit(_: Any, published: Iterable[Receipt], job: ConvertJob) -> None:
    output, receipts = job.output, sorted(published, key=lambda receipt: receipt.order)
    job.side_files.require_current()
    old = Manifest.read(output.storage)
    converted = {
        name: output.publish_index(name, job.encoding, list(own), old.splits[name].values)
        for name, own in groupby(receipts, lambda receipt: receipt.split)
    }
    new = replace(old, splits=old.splits | converted)
    job.side_files.require_current()
    extend_statistics(output.storage, old, new)
    output.commit(new, receipts)
