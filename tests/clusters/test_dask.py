"""Jobs on a real Dask scheduler with two worker processes."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import apache_beam as beam
import pytest
from cluster_builds import (
    PHOTOS,
    RECIPES,
    SLOW,
    SLOW_EXAMPLES,
    check_audit,
    check_recipe,
    examples_done,
    failures_here_and_there,
    outcome,
    slow_command,
    wait_for,
    write_source,
)
from dask_processes import builds_with_kills, forking, running_dask, shard_writers
from making import published_bytes, without_progress, write_images
from object_stores import NO_METADATA_SERVER, free_port, new_bucket
from test_object_stores import seaweedfs  # noqa: F401

import cropfeed
from cropfeed.pipelines.dofns import step
from cropfeed.runners.launch import choose_launch
from cropfeed.runners.worker_errors import WorkerErrors
from cropfeed.storage.base import JsonFile
from cropfeed.storage.schemes import storage_at


@pytest.fixture(scope="module")
def forks(tmp_path_factory):
    with forking(tmp_path_factory.mktemp("dask")) as forks:
        yield forks


@pytest.fixture(scope="module")
def dask(forks):
    # Ten kills in one build may well hit the same task more often than the three times that Dask allows by default.
    with running_dask(forks, free_port(), workers=2, allowed_failures=100) as cluster:
        yield cluster


@pytest.fixture
def empty(forks):
    """A scheduler without workers, which gives a task up at the first loss."""
    with running_dask(forks, free_port(), workers=0, allowed_failures=0) as cluster:
        yield cluster


def run_transform(cluster, folder, make):
    errors = WorkerErrors(JsonFile(storage_at(folder), "error.json"))
    job = SimpleNamespace(errors=errors)
    choose_launch(cluster.beam_args, {"OUT": str(folder)}).run(lambda _: make(job), errors)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_gives_the_bytes_and_the_report_of_a_local_build(dask, tmp_path, recipe):
    check_recipe(recipe, tmp_path, dask.beam_args)


def test_an_audit_gives_the_local_result_and_keeps_no_shard_mapped(dask, tmp_path):
    check_audit(tmp_path, dask.beam_args)
    assert not list((tmp_path / "out/.cropfeed").glob("scans/*/*"))
    for worker in dask.workers():
        with open(f"/proc/{worker}/maps") as maps:
            assert str(tmp_path) not in maps.read()


def test_a_conversion_gives_the_bytes_of_a_local_one(dask, tmp_path):
    cropfeed.build("sr", write_source(tmp_path / "in", PHOTOS), tmp_path / "here", scale=2, shard_size=0.015)
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    here = cropfeed.convert(tmp_path / "here", encoding="tiles")
    there = cropfeed.convert(tmp_path / "there", encoding="tiles", beam_args=dask.beam_args)
    assert there.shards_written > 2 and outcome(there, tmp_path / "there") == outcome(here, tmp_path / "here")


def test_each_shard_is_a_task_and_both_workers_write(dask, slow_source, slow_outcome, tmp_path):
    seen = []
    with shard_writers(dask) as writers:
        report = cropfeed.build(
            "denoise",
            slow_source,
            tmp_path,
            beam_args=dask.beam_args,
            progress=lambda done, _: seen.append(done),
            **SLOW,
        )
    assert (len(writers), set(writers)) == (SLOW_EXAMPLES, set(dask.workers().values()))
    assert outcome(report, tmp_path) == slow_outcome
    assert any(0 < done < SLOW_EXAMPLES for done in seen)


def test_an_update_with_a_list_gives_the_local_report(dask, tmp_path):
    source, outcomes = write_source(tmp_path / "in", PHOTOS), []
    (tmp_path / "exclude.txt").write_text("3.png\nabsent.png\n")
    cropfeed.build("sr", source, tmp_path / "here", scale=2, shard_size=0.015)
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    write_images(source, ["new.png", "notes/.hidden.png"])
    options = {"scale": 2, "shard_size": 0.015, "exclude": tmp_path / "exclude.txt"}
    for out, beam_args in ((tmp_path / "here", []), (tmp_path / "there", dask.beam_args)):
        outcomes.append(outcome(report := cropfeed.build("sr", source, out, beam_args=beam_args, **options), out))
    assert (report.added, report.removed, report.passed_over["hidden"], report.shards_reused > 0) == (1, 1, 1, True)
    assert outcomes[0] == outcomes[1]


def test_a_build_from_and_into_s3(dask, seaweedfs, photos, x2, monkeypatch):  # noqa: F811
    bucket = new_bucket("s3", seaweedfs, monkeypatch)
    variables = NO_METADATA_SERVER | {"AWS_ENDPOINT_URL": seaweedfs.url}
    dask.client.run(lambda: os.environ.update(variables))
    out = f"{bucket.address}/out"
    cropfeed.build("sr", bucket.upload(photos, "in"), out, scale=2, beam_args=dask.beam_args)
    assert bucket.published_bytes("out") == published_bytes(x2)
    assert cropfeed.audit(out, beam_args=dask.beam_args) == cropfeed.audit(x2)


def test_beam_s_other_transforms_and_side_inputs(dask, tmp_path):
    @beam.ptransform_fn
    def everything(pipeline, path):
        def by_parity(number):
            yield beam.pvalue.TaggedOutput("odd", number) if number % 2 else number

        def save(_, total, sums, nothing, table):
            path.write_text(repr([total, sorted(sums), nothing, sorted(table.items())]))

        numbers = pipeline | beam.Create(range(50)) | beam.FlatMap(by_parity).with_outputs("odd", main="even")
        both = (numbers.odd, numbers.odd, numbers.even | beam.Reshuffle()) | beam.Flatten()
        sums = both | beam.Map(lambda number: (number % 7, number)) | beam.CombinePerKey(sum)
        nothing = both | beam.Filter(lambda _: False) | "none" >> beam.CombineGlobally(sum)
        total, table = both | beam.CombineGlobally(sum), numbers.even | beam.Map(lambda number: (number, -number))
        views = beam.pvalue.AsSingleton(total), beam.pvalue.AsIter(sums), beam.pvalue.AsList(nothing)
        return pipeline | beam.Impulse() | beam.Map(save, *views, table=beam.pvalue.AsDict(table))

    run_transform(dask, tmp_path, lambda _: everything(tmp_path / "result"))
    both = [*range(50), *range(1, 50, 2)]
    sums = [(key, sum(number for number in both if number % 7 == key)) for key in range(7)]
    assert (tmp_path / "result").read_text() == repr([sum(both), sums, [0], [(n, -n) for n in range(0, 50, 2)]])


def test_a_step_that_cannot_be_translated_is_named(dask, tmp_path):
    with pytest.raises(cropfeed.Error, match=r"cannot run the step .*WindowInto"):
        run_transform(dask, tmp_path, lambda _: beam.Impulse() | beam.WindowInto(beam.window.FixedWindows(1)))


def test_bad_examples_and_a_worker_s_error_are_reported_as_locally(dask, tmp_path):
    source, out = write_source(tmp_path / "in", PHOTOS), tmp_path / "out"
    cropfeed.build("sr", source, out, scale=2)
    for path in out.glob("*.tfrecord"):
        path.unlink()
        path.mkdir()
    here, there = failures_here_and_there(cropfeed.Error, source, out, dask.beam_args)
    assert "Is a directory" in there and there == here
    (source / "3.png").write_bytes((source / "3.png").read_bytes()[:-200])
    here, there = failures_here_and_there(cropfeed.BadExamples, source, out, dask.beam_args)
    assert "3.png" in there and there == here


def test_twenty_workers_killed_in_mid_shard_change_no_byte_and_no_count(dask, slow_source, slow_outcome, tmp_path):
    for report, out in builds_with_kills(dask, slow_source, tmp_path, 20, dask.add_worker):
        assert outcome(report, out) == slow_outcome
        assert not list(out.glob(".cropfeed/work/*"))


def test_ctrl_c_stops_the_workers_and_the_rerun_resumes(dask, slow_source, slow_outcome, tmp_path):
    with slow_command(slow_source, tmp_path, dask.beam_args) as launcher:
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait(120) == 130
        assert without_progress(launcher.stderr.read()).startswith("Interrupted.")
    assert not any(dask.client.run(lambda dask_worker: dask_worker.active_keys).values())
    done = examples_done(tmp_path)
    report = cropfeed.build("denoise", slow_source, tmp_path, beam_args=dask.beam_args, **SLOW)
    assert 0 < report.shards_reused == done < SLOW_EXAMPLES
    assert outcome(report, tmp_path)[1:] == slow_outcome[1:]


@pytest.mark.parametrize("how", [signal.SIGKILL, "shutdown"])
def test_a_lost_scheduler_gives_one_message_and_the_rerun_resumes(
    dask, empty, slow_source, slow_outcome, tmp_path, how
):
    worker = empty.add_worker()
    with slow_command(slow_source, tmp_path, empty.beam_args) as launcher:
        empty.client.shutdown() if how == "shutdown" else os.kill(empty.scheduler, how)
        assert launcher.wait(120) == 1
        (message,) = (line for line in without_progress(launcher.stderr.read()).splitlines() if "waits" not in line)
    assert message.startswith(f"Error: The Dask scheduler at {empty.address} has stopped")
    os.kill(worker, signal.SIGKILL)
    report = cropfeed.build("denoise", slow_source, tmp_path, beam_args=dask.beam_args, **SLOW)
    assert report.shards_reused and outcome(report, tmp_path)[1:] == slow_outcome[1:]


HIDE = """
from cropfeed.storage.local import LocalStorage
address = LocalStorage.address
LocalStorage.address = lambda storage, path: address(storage, path).replace("/{}/", "/unmounted/")
"""


@pytest.mark.parametrize(
    ("prologue", "message"),
    [
        ("import cropfeed.runners.dask.worker_check as c; c.code_version = lambda: 'another'", "has cropfeed another"),
        ("import sys; sys.modules['cropfeed.runners.dask.worker_check'] = None", "cannot import what it needs"),
        (HIDE.format("in"), r"cannot see SOURCE \S+/in: it does not find \d+\.png"),
        (HIDE.format("out"), r"cannot see OUT \S+/out"),
    ],
    ids=["version", "import", "source", "out"],
)
def test_one_unfit_worker_stops_the_job_before_any_work(empty, tmp_path, prologue, message):
    source = write_source(tmp_path / "in", PHOTOS)
    empty.add_worker()
    empty.add_worker(prologue=prologue)
    empty.client.wait_for_workers(2, timeout=180)
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.build("sr", source, tmp_path / "out", scale=2, beam_args=empty.beam_args)
    assert not list(tmp_path.glob("out/.cropfeed/side/*.found.json"))


def test_a_job_waits_for_a_worker_and_checks_it_when_it_joins(empty, tmp_path, monkeypatch):
    source, said = write_source(tmp_path / "in", PHOTOS), []
    monkeypatch.setattr("cropfeed.runners.dask.scheduler._QUIET_SECONDS", 0.1)
    monkeypatch.setattr("cropfeed.runners.dask.launch.announce", said.append)
    with ThreadPoolExecutor() as thread:
        build = thread.submit(cropfeed.build, "sr", source, tmp_path / "out", scale=2, beam_args=empty.beam_args)
        wait_for(lambda: said or build.done())
        empty.add_worker(prologue=HIDE.format("in"))
        with pytest.raises(cropfeed.Error, match="cannot see SOURCE"):
            build.result(180)
    assert said == [f"The Dask scheduler at {empty.address} has no workers. The job waits for one."]


def test_a_task_that_kills_its_workers_is_given_up(empty, tmp_path):
    def crash(*_):
        os._exit(1)

    empty.add_worker()
    with pytest.raises(cropfeed.Error, match=r"Dask workers were lost while they had the same task.*more memory"):
        run_transform(empty, tmp_path, lambda job: beam.Impulse() | step(crash, job))
