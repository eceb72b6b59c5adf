"""Puts a step of your own between cropfeed's Beam transforms: here, one that leaves out nearly flat pictures.

Usage: python examples/own_pipeline.py SOURCE OUT
"""

import sys

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import cropfeed
from cropfeed.pipelines.build import build_job
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.example import Bundle, Example
from cropfeed.pipelines.stages import Commit, FindExamples, PlanShards, WriteShards


def is_detailed(example: Example, job: BuildJob) -> bool:
    try:
        return job.source.pictures(example).target.std() > 5
    except cropfeed.BadExample:
        return True  # The build then names it, together with all other bad examples.


def keep_detailed(examples: Bundle[Example], job: BuildJob) -> Bundle[Example]:
    return Bundle([example for example in examples.items if is_detailed(example, job)])


def main(source: str, out: str) -> None:
    with build_job("sr", source, out, scale=4) as job, beam.Pipeline(FnApiRunner()) as pipeline:
        examples, survey = pipeline | FindExamples(job)
        detailed = examples | beam.Map(keep_detailed, job)
        receipts, tallies = (detailed, survey) | PlanShards(job) | WriteShards(job)
        (receipts, tallies, survey) | Commit(job)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except cropfeed.Error as error:
        sys.exit(f"{type(error).__name__}: {error}")
