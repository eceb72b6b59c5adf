"""Puts a step of your own between cropfeed's Beam transforms: here, one that leaves out nearly flat pictures.

Usage: python examples/own_pipeline.py SOURCE OUT
"""

import sys

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import cropfeed
from cropfeed.pipelines.build import build_job
from cropfeed.pipelines.stages import BuildJob, Commit, Example, FindExamples, PlanShards, WriteShards


def is_detailed(example: Example, job: BuildJob) -> bool:
    try:
        return bool(job.source.pictures(example).target.std() > 5)
    except cropfeed.BadExample:
        return True  # The build then names it, together with all other bad examples.


def main(source: str, out: str) -> None:
    with build_job("sr", source, out, scale=4) as job, beam.Pipeline(FnApiRunner()) as pipeline:
        examples, summary = pipeline | FindExamples(job)
        detailed = examples | beam.Filter(is_detailed, job)
        receipts, counts = (detailed, summary) | PlanShards(job) | WriteShards(job)
        (receipts, counts, summary) | Commit(job)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except cropfeed.Error as error:
        sys.exit(f"{type(error).__name__}: {error}")
