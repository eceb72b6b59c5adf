"""Lists SOURCE and plans its shards on Dask, and writes none.

Prints the wall seconds, the processor seconds and the number of examples in the plans.
Usage: python -m benchmarks.clusters.plan SOURCE OUT
"""

import sys
import time
from pathlib import Path

import apache_beam as beam

from benchmarks.clusters.cluster import dask_cluster, processor_seconds
from benchmarks.machine import CORES
from cropfeed.pipelines.build import build_job
from cropfeed.pipelines.stages import FindExamples, PlanShards
from cropfeed.runners.launch import choose_launch


def main(source: str, out: str) -> None:
    count = Path(out, "count")
    with dask_cluster(CORES) as beam_args, build_job("sr", source, out, scale=2, shard_size=0.12) as job:
        launch = choose_launch(beam_args, {"SOURCE": source, "OUT": out})
        launch.run(lambda _: beam.Impulse(), job.errors)

        @beam.ptransform_fn
        def plan(pipeline: beam.Pipeline) -> beam.PCollection:
            plans = pipeline | FindExamples(job) | PlanShards(job) | beam.Reshuffle()
            # The reshuffle makes a task of each plan, as in a build.
            sizes = plans | beam.Map(lambda plan: len(plan.examples))
            return sizes | beam.CombineGlobally(sum) | beam.Map(lambda total: count.write_text(str(total)))

        start, used = time.perf_counter(), processor_seconds()
        launch.run(lambda _: plan(), job.errors)
        print(time.perf_counter() - start, processor_seconds() - used, count.read_text())


if __name__ == "__main__":
    main(*sys.argv[1:])
