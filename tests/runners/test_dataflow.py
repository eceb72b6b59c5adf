"""Builds on a stand-in for Dataflow, between buckets of an emulator."""

import json
import re
import signal
import subprocess
import sys

import pytest
from dataflow_stand_in import Dataflow
from making import ROOT, published_bytes, run_python, without_progress, write_images
from object_stores import serving

import cropfeed
from cropfeed.cli.flex_template import build_arguments
from cropfeed.runners.dataflow import DataflowLaunch
from cropfeed.runners.images import write_build_context
from cropfeed.storage.schemes import storage_at

WHEEL = f"cropfeed-{cropfeed.__version__}-py3-none-any.whl"
LINK = "https://console.cloud.google.com/dataflow/jobs/europe-west4/job-1?project=my-project"
PLACE = ["--project=my-project", "--region=europe-west4"]
BUCKETS = {"SOURCE": "gs://bucket/photos", "OUT": "gs://bucket/out"}

COMMAND_KEPT_TO_LOOPBACK = """
import os, sys

def refuse_strangers(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0] if "get" in event else arguments[1][0]
        if host not in ("localhost", "127.0.0.1", "::1"):
            print("Would have contacted", host, file=sys.stderr, flush=True)
            os._exit(99)

sys.addaudithook(refuse_strangers)
import cropfeed.runners.dataflow
from cropfeed.cli.main import main
cropfeed.runners.dataflow.POLL_SECONDS = 0.05
main()
"""


@pytest.fixture
def dataflow(gcs, monkeypatch):
    monkeypatch.setattr("cropfeed.runners.dataflow.POLL_SECONDS", 0.01)
    with serving(Dataflow()) as service:
        yield service


@pytest.fixture
def source(gcs, photos):
    return gcs.upload(photos, "photos")


@pytest.fixture
def build(dataflow, gcs, source):
    def build(*beam_args):
        return cropfeed.build("sr", source, f"{gcs.address}/out", scale=2, beam_args=[*dataflow.beam_args, *beam_args])

    return build


def test_the_command_builds_the_local_bytes_and_stays_on_loopback(dataflow, gcs, source, x2):
    out = f"{gcs.address}/My_Photos.x2"
    result = run_python(
        "-c", COMMAND_KEPT_TO_LOOPBACK, "build", "sr", source, out, "--scale=2", "--", *dataflow.beam_args
    )
    assert (result.returncode, without_progress(result.stderr)) == (0, f"Dataflow job: {LINK}\n")
    assert "Built 7 examples" in result.stdout
    assert gcs.published_bytes("My_Photos.x2") == published_bytes(x2)
    assert re.fullmatch(r"cropfeed-my-photos-x2-\d{8}-\d{6}-\w{4}", dataflow.job["name"])
    assert dataflow.options["temp_location"].startswith(f"{out}/.cropfeed/")
    assert dataflow.job["environment"]["workerPools"][0]["numThreadsPerWorker"] == 1
    assert set(dataflow.staged()) == {WHEEL, "extra_packages.txt", "pipeline.pb"}


def test_ctrl_c_cancels_the_job(dataflow, gcs, source):
    dataflow.work = lambda: "RUNNING"
    arguments = ["build", "sr", source, f"{gcs.address}/out", "--scale=2", "--", *dataflow.beam_args]
    command = [sys.executable, "-c", COMMAND_KEPT_TO_LOOPBACK, *arguments]
    # A shell starts background jobs with SIGINT ignored.
    listening = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **listening) as process:
        try:
            assert LINK in next(filter(without_progress, process.stderr))
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
    assert dataflow.state == "CANCELLED"


@pytest.mark.parametrize("way", ["templates", "list", "pairs"])
def test_the_graph_does_not_grow_with_the_files(dataflow, gcs, tmp_path, way):
    dataflow.work = lambda: "CANCELLED"
    sizes = []
    for name, count in (("a", 2), ("b", 60)):
        # The lists alone are longer still, since only workers look for what they name.
        names = [f"{number}.png" for number in range(count if count == 2 else 20_000)]
        write_images(tmp_path / name, [f"{role}/{file}" for role in ("low", "high") for file in names[:count]])
        table = tmp_path / f"{name}.txt"
        rows = [f"low/{file},high/{file}" if way == "pairs" else f"low/{file}" for file in names]
        table.write_text("\n".join(["input,target"] * (way == "pairs") + rows))
        options = {} if way == "pairs" else {"input": "low/{id}.png", "target": "high/{id}.png"}
        options |= {} if way == "templates" else {way: table}
        source, out = gcs.upload(tmp_path / name, name), f"{gcs.address}/out-{name}"
        with pytest.raises(cropfeed.Error, match="was cancelled"):
            cropfeed.build("paired", source, out, beam_args=dataflow.beam_args, **options)
        sizes.append(len(dataflow.staged()["pipeline.pb"]) + len(json.dumps(dataflow.job)))
    # Compression and Beam's counters move it a little.
    assert sizes[1] == pytest.approx(sizes[0], abs=300)


def test_a_worker_s_error_comes_back_as_it_is(dataflow, gcs, build):
    def work():
        gcs.proxy.refuses = lambda method, path: "3.png" in path
        return dataflow.run_here()

    dataflow.work = work
    with pytest.raises(cropfeed.Error, match=r"(?s)^Cannot read gs://\w+/photos/3.png: .* Restore access"):
        build()


def test_workers_with_other_code_refuse_the_job(dataflow, gcs, build, monkeypatch):
    def work():
        monkeypatch.setattr("cropfeed.runners.worker_errors.code_version", lambda: "another")
        return dataflow.run_here()

    dataflow.work = work
    with pytest.raises(cropfeed.Error, match=r"^The workers have another cropfeed"):
        build()
    assert gcs.published_bytes("out") == {}


def test_bad_examples_come_back_in_the_report(source, build):
    storage_at(source).write("broken.png", b"no image")
    with pytest.raises(cropfeed.BadExamples, match=r"broken\.png"):
        build()


@pytest.mark.parametrize(
    ("errors", "cause"),
    [
        (["Startup of the worker pool failed: QUOTA_EXCEEDED"], "QUOTA_EXCEEDED"),
        (["Slow.", "Traceback:\nZeroDivisionError", "Workflow failed."], "ZeroDivisionError"),
        (["Traceback:\nModuleNotFoundError: No module named 'cropfeed'"], "Add --ship_cropfeed"),
        ([], "gave no reason"),
    ],
)
def test_any_other_failure_names_its_cause_and_the_job(dataflow, build, errors, cause):
    dataflow.work = lambda: dataflow.fail(*errors)
    with pytest.raises(cropfeed.Error, match=f"(?s)job failed: {re.escape(LINK)}.*{cause}"):
        build()


def test_a_refused_job_names_the_cause(dataflow, build):
    dataflow.refusal = "Dataflow API has not been used in this project"
    with pytest.raises(cropfeed.Error, match=f"not submitted.*{dataflow.refusal}"):
        build()


@pytest.mark.parametrize("ships", [False, True])
def test_a_custom_container_is_sent_cropfeed_only_on_request(dataflow, build, ships):
    dataflow.work = lambda: "CANCELLED"
    with pytest.raises(cropfeed.Error, match="was cancelled"):
        build("--sdk_container_image=registry.example/worker:1", "--job_name=mine", *["--ship_cropfeed"] * ships)
    assert (WHEEL in dataflow.staged(), dataflow.job["name"]) == (ships, "mine")


def test_a_dry_run_translates_the_job_and_submits_nothing(dataflow, gcs, build):
    assert not build("--dry_run=True").has_run
    assert (dataflow.job, gcs.published_bytes("out")) == (None, {})


@pytest.mark.parametrize(
    ("beam_args", "threads"),
    [
        ([], 1),
        (["--experiments=no_use_multiple_sdk_containers"], None),
        (["--experiments=no_use_multiple_sdk_containers", "--number_of_worker_harness_threads=4"], 1),
    ],
)
def test_a_step_takes_every_core_only_if_it_is_alone(dataflow, errors, beam_args, threads):
    import apache_beam as beam

    asked = []
    launch = DataflowLaunch([*dataflow.beam_args[1:], "--dry_run=True", *beam_args], BUCKETS)
    launch.run(lambda threads: asked.append(threads) or beam.Impulse(), errors)
    assert asked == [threads]


@pytest.mark.parametrize(
    ("beam_args", "addresses", "message"),
    [
        (PLACE, {"SOURCE": "/data/photos"}, "SOURCE is /data/photos, on this machine"),
        (PLACE, {"OUT": "/data/out"}, "OUT is /data/out, on this machine"),
        (PLACE, {"OUT": "s3://bucket/out"}, "Add --temp_location=gs://"),
        (PLACE[1:], {}, "needs --project"),
        (PLACE[:1], {}, "needs --region"),
        ([*PLACE, "--max_workers=3"], {}, "no option --max_workers. Did you mean .?--max_num_workers"),
        ([*PLACE, "--num_workers=many"], {}, "--num_workers: invalid int value: 'many'"),
        ([*PLACE, "--num_workers=4", "--max_num_workers=2"], {}, "cannot exceed max_num_workers"),
        ([*PLACE, "--temp_location=/tmp"], {}, "--temp_location cannot be /tmp"),
        ([*PLACE, "--job_name=My Job"], {}, r"Invalid job_name \(My Job\)"),
        ([*PLACE, "--streaming"], {}, "no use for --streaming"),
    ],
)
def test_mistakes_are_refused_before_any_request(gcs, beam_args, addresses, message):
    gcs.proxy.reset()
    with pytest.raises(cropfeed.Error, match=message):
        DataflowLaunch(beam_args, BUCKETS | addresses)
    assert not gcs.proxy.requests


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam.runners.dataflow.internal.apiclient", None)
    with pytest.raises(cropfeed.Error, match="extra `gcp`"):
        DataflowLaunch(PLACE, BUCKETS)


def test_the_flex_launcher_describes_a_job_that_builds_alone(dataflow, gcs, source, x2, tmp_path, monkeypatch):
    write_build_context(tmp_path)
    monkeypatch.setenv("CROPFEED_WORKER_IMAGE", "registry.example/worker:1")
    values = {"recipe": "sr", "source": source, "out": f"{gcs.address}/out", "build_options": "--scale '2'"}
    assert [one["name"] for one in json.loads((tmp_path / "metadata.json").read_text())["parameters"]] == list(values)
    values["template_location"] = f"{gcs.address}/launch/job_object"
    arguments = [f"--{name}={value}" for name, value in values.items()]
    result = run_python(tmp_path / "launcher.py", *arguments, *dataflow.beam_args)
    assert (result.returncode, without_progress(result.stderr), dataflow.job) == (0, "", None)
    dataflow.job = json.loads(storage_at(gcs.address).read("launch/job_object"))
    assert dataflow.options["sdk_container_image"] == "registry.example/worker:1"
    assert dataflow.run_here() == "DONE"
    assert gcs.published_bytes("out") == published_bytes(x2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--recipe=sr", "--source=gs://a/b"], "needs the parameter out"),
        (["--recipe=sr", "--source=gs://a/b", "--out=gs://a/c", "--build_options=--target 'a"], "No closing quotation"),
    ],
)
def test_the_flex_launcher_names_a_wrong_parameter(arguments, message):
    with pytest.raises(cropfeed.Error, match=message):
        build_arguments(arguments, None)


def test_the_flex_launcher_passes_over_arguments_that_google_adds(capsys):
    arguments = build_arguments(["--recipe=sr", "--source=gs://a/b", "--out=gs://a/c", "--added=1", *PLACE], None)
    assert arguments == ["build", "sr", "gs://a/b", "gs://a/c", "--", "--runner=DataflowRunner", *PLACE]
    assert capsys.readouterr().err == "Ignoring --added, which Beam does not know.\n"


def test_the_manual_s_command_is_accepted():
    command = re.search(r"--runner=DataflowRunner (.*)", (ROOT / "docs/dataflow.md").read_text())
    assert DataflowLaunch(command[1].split(), BUCKETS).waits
