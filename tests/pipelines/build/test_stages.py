"""The public Beam transforms, in pipelines such as users write."""

import logging

import apache_beam as beam
import pytest
from apache_beam.metrics import MetricsFilter
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from making import published_bytes, write_images

import cropfeed
from cropfeed.pipelines.build import build_job
from cropfeed.pipelines.options import BuildOption, BuildOptions
from cropfeed.pipelines.stages import (
    BuildDataset,
    Commit,
    Example,
    FindExamples,
    PlanShards,
    WriteShards,
)


@pytest.fixture
def source(tmp_path):
    write_images(tmp_path / "in", {f"{number}.png": (16, 16 + 2 * number) for number in range(6)})
    return tmp_path / "in"


def run(job, between=None):
    pipeline = beam.Pipeline(FnApiRunner())
    examples, summary = pipeline | FindExamples(job)
    receipts, counts = (examples | between if between else examples, summary) | PlanShards(job) | WriteShards(job)
    (receipts, counts, summary) | Commit(job)
    return pipeline.run()


def is_even(example: Example) -> bool:
    return isinstance(example, Example) and int(example.key[0]) % 2 == 0


def test_filter_works_on_the_examples(source, tmp_path):
    with build_job("sr", source, tmp_path / "out", scale=2) as job:
        run(job, beam.Filter(is_even))
    assert cropfeed.open(tmp_path / "out").keys == ["0.png", "2.png", "4.png"]


def test_the_stages_give_the_bytes_of_a_build(source, tmp_path):
    with build_job("sr", source, tmp_path / "own", scale=2) as job, beam.Pipeline(FnApiRunner()) as pipeline:
        pipeline | BuildDataset(job)
    cropfeed.build("sr", source, tmp_path / "usual", scale=2)
    assert published_bytes(tmp_path / "own") == published_bytes(tmp_path / "usual") != {}


def test_a_job_logs_and_reports_metrics(source, tmp_path, caplog):
    (source / "empty.png").touch()
    caplog.set_level(logging.INFO, "cropfeed")
    with build_job("sr", source, tmp_path / "out", scale=2, skip_bad=True) as job:
        counters = run(job).metrics().query(MetricsFilter().with_namespace("cropfeed"))["counters"]
    totals = dict.fromkeys((one.key.metric.name for one in counters), 0)
    for one in counters:
        totals[one.key.metric.name] += one.result
    assert totals == {"examples_found": 6, "bad_examples": 1, "examples_stored": 6, "shards_written": 1}
    said = [record.getMessage().split()[0] for record in caplog.records if record.name == "cropfeed"]
    assert said == ["Found", "Wrote", "Published"]


def test_bad_examples_keep_their_class_and_report(source, tmp_path):
    (source / "empty.png").touch()
    building = build_job("sr", source, tmp_path / "out", scale=2)
    with pytest.raises(cropfeed.BadExamples, match="skip_bad=True") as caught, building as job:
        run(job)
    assert caught.value.report.bad == [("empty.png", "is empty")]


def test_a_job_that_outlives_its_launcher_cannot_publish_over_a_later_build(source, tmp_path):
    with build_job("sr", source, tmp_path / "out", scale=2, overwrite=True) as orphan:
        pass
    cropfeed.build("sr", source, tmp_path / "out", scale=4)
    with pytest.raises(RuntimeError, match="Another build"):
        run(orphan)
    assert (cropfeed.open(tmp_path / "out").scale, cropfeed.verify(tmp_path / "out")) == (4, [])


def test_a_new_option_changes_the_fingerprint_unless_it_says_otherwise():
    assert BuildOption("Sharpen the targets.").changes == "pixels"
    assert BuildOptions(grey=True, skip_bad=True).that_change("pixels") == {"alpha": "white", "grey": True}


def test_no_collection_is_both_a_main_input_and_a_side_input(source, tmp_path):
    """Now and then, Beam's local runner gives an empty side input for such a collection."""
    cropfeed.build("sr", source, tmp_path / "out", scale=2)
    (tmp_path / "exclude.txt").write_text("0.png")
    with build_job("sr", source, tmp_path / "out", scale=2, exclude=tmp_path / "exclude.txt") as job:
        pipeline = beam.Pipeline(FnApiRunner())
        pipeline | BuildDataset(job)
    steps = [one for one in pipeline.to_runner_api().components.transforms.values() if not one.subtransforms]
    inputs = [(tag.startswith("python_side_input"), name) for one in steps for tag, name in one.inputs.items()]
    side, main = ({name for is_side, name in inputs if is_side == wanted} for wanted in (True, False))
    assert side and main and not side & main
    # On Flink each side input takes network buffers from every slot to every other.
    assert sum(is_side for is_side, _ in inputs) == 11


def test_a_shard_that_this_run_wrote_before_a_retry_counts_as_written(source, tmp_path):
    cropfeed.build("sr", source, tmp_path / "out", scale=2, shard_size=1e-6)
    write_images(source, ["new.png"])
    with build_job("sr", source, tmp_path / "out", scale=2, shard_size=1e-6) as job:
        with beam.Pipeline(FnApiRunner()) as first_try:
            first_try | FindExamples(job) | PlanShards(job) | WriteShards(job)
        run(job)
        report = job.side_files.read_report("report")
    assert (report.shards_written, report.shards_reused) == (1, 6)
