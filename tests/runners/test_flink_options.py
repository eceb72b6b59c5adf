"""What FlinkRunner checks and submits, against an imitation of Flink's REST interface."""

import hashlib
import io
import json
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import URLError

import apache_beam
import pytest
from apache_beam.portability.api import beam_runner_api_pb2
from google.protobuf import json_format
from object_stores import free_port, serving

import cropfeed
from cropfeed.runners.launch import choose_launch
from cropfeed.runners.worker_errors import root_cause

BUCKETS = {"SOURCE": "s3://bucket/in", "OUT": "s3://bucket/out"}
FOLDERS = {"SOURCE": "/data/in", "OUT": "/data/out"}


class Rest(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.endswith("/upload"):
            self.server.jar = zipfile.ZipFile(io.BytesIO(body[body.index(b"PK") : body.rindex(b"\r\n--")]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.pages.get(self.path.rpartition("/")[2], {})).encode())

    do_GET = do_POST = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass


def describe(version="2.2.1", takes_jars=True, hosts=("a.invalid", "b.invalid"), free=4):
    """The hosts are only named, never contacted."""
    manager = {"slotsNumber": 4, "freeSlots": free, "hardware": {"cpuCores": 16}}
    return {
        "config": {"flink-version": version, "features": {"web-submit": takes_jars}},
        "taskmanagers": {"taskmanagers": [manager | {"path": f"pekko.tcp://flink@{h}:6122/user/rpc"} for h in hosts]},
        "upload": {"filename": "/uploads/job.jar"},
        "status": {"status": "FINISHED"},
        "exceptions": {"exceptionHistory": {"entries": []}},
    }


HERE = describe(hosts=("127.0.0.1", "127.0.0.1"))


def write_jar(path, beam=apache_beam.__version__, flink="2.2.0", entry="FlinkPipelineRunner"):
    with zipfile.ZipFile(path, "w") as jar:
        jar.writestr(f"org/apache/beam/runners/flink/{entry}.class", "")
        jar.writestr("org/apache/beam/sdk/sdk.properties", f"# Beam\nversion={beam}\n")
        jar.writestr(".flink-runtime.version.properties", f"project.version={flink}\n")
    return f"--flink_job_server_jar={path}"


@pytest.fixture
def flink(tmp_path, monkeypatch, errors):
    monkeypatch.setattr("cropfeed.runners.flink_cluster._POLL_SECONDS", 0)
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Rest)) as server:
        server.pages, server.errors = describe(), errors
        server.arguments = ["--runner=FlinkRunner", f"--flink_master=127.0.0.1:{server.server_port}"]
        server.jar_argument = write_jar(tmp_path / "job-server.jar")
        yield server


def launch(flink, *arguments, addresses=BUCKETS):
    return choose_launch([*flink.arguments, flink.jar_argument, *arguments], addresses)


def submit(flink, *arguments):
    """Returns the options in the uploaded jar, and the threads of a step."""
    threads = []
    launch(flink, *arguments).run(lambda count: threads.append(count) or apache_beam.Create([1]), flink.errors)
    options = json.loads(flink.jar.read("BEAM-PIPELINE/pipeline/pipeline-options.json"))
    return {name.split(":")[2]: value for name, value in options.items()} | {"threads": threads[0]}


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--flink_master=", "needs --flink_master=HOST:PORT"),
        ("--flink_master=[local]", "needs --flink_master=HOST:PORT"),
        ("--flink_master=localhost:web", "cannot be 'localhost:web'"),
        ("--paralelism=3", "no option --paralelism. Did you mean '--parallelism'"),
        ("--parallelism=0", "--parallelism cannot be 0"),
        ("--max_parallelism=many", "--max_parallelism: invalid int value"),
        ("--threads_per_slot=0", "--threads_per_slot cannot be 0"),
        ("--checkpointing_interval=1000", "Drop --checkpointing_interval"),
        ("--use_data_stream_for_batch", "Drop --use_data_stream_for_batch: .* Flink 2.2 lacks it"),
        ("--shared_file_system", "cannot go with DOCKER workers.*PROCESS or .*EXTERNAL"),
        ("--flink_version=1.20", "--flink_version is 1.20, but .* runs Flink 2.2"),
        ("--environment_type=podman", "Choose from: DOCKER, PROCESS"),
        ("--environment_type=PROCESS", "needs --environment_option=process_command="),
        ("--environment_type=LOOPBACK", "needs TaskManagers on this machine"),
        ("--flink_job_server_jar=absent.jar", "absent.jar cannot be read .*beam-runners-flink-2.2-job-server"),
    ],
)
def test_a_wrong_option(flink, argument, message):
    with pytest.raises(cropfeed.Error, match=message):
        launch(flink, argument)


@pytest.mark.parametrize(
    ("pages", "message"),
    [
        (describe(version="1.12.0"), "runs Flink 1.12, but the installed Beam supports only"),
        (describe(takes_jars=False), "web.submit.enable"),
        (describe(free=0), "no free slot"),
        ({}, "is not Flink"),
    ],
)
def test_an_unfit_cluster(flink, pages, message):
    flink.pages = pages
    with pytest.raises(cropfeed.Error, match=message):
        launch(flink)


def test_an_unreachable_cluster_leaves_out_alone(photos, tmp_path):
    arguments = ["--runner=FlinkRunner", f"--flink_master=127.0.0.1:{free_port()}"]
    with pytest.raises(cropfeed.Error, match=r"No Flink cluster answers at .*refused"):
        cropfeed.build("sr", photos, tmp_path / "out", scale=2, beam_args=arguments)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"beam": "2.7.0"}, "is of Beam 2.7, but Beam .* is installed"),
        ({"flink": "1.20.1"}, "is for Flink 1.20, but the cluster runs Flink 2.2"),
        ({"entry": "Other"}, "is not Beam's job server"),
    ],
)
def test_a_wrong_jar(flink, tmp_path, contents, message):
    with pytest.raises(cropfeed.Error, match=message):
        launch(flink, write_jar(tmp_path / "wrong.jar", **contents))


def test_a_failed_download_names_the_jar(flink, monkeypatch):
    def offline(*_):
        raise URLError("offline")

    monkeypatch.setattr("apache_beam.utils.subprocess_server.JavaJarServer.local_jar", offline)
    with pytest.raises(cropfeed.Error, match=r"flink-2\.2-job-server:\S+ could not be downloaded"):
        choose_launch(flink.arguments, BUCKETS).run(lambda _: apache_beam.Create([1]), flink.errors)


@pytest.mark.parametrize(
    ("pages", "arguments", "are_seen"),
    [
        (describe(), [], False),
        (describe(), ["--shared_file_system", "--environment_type=EXTERNAL", "--environment_config=a:1"], True),
        (HERE, [], True),
        (HERE, ["--environment_type=DOCKER"], False),
        (HERE, ["--environment_type=EXTERNAL", "--environment_config=localhost:50000"], True),
        (HERE, ["--environment_type=EXTERNAL", "--environment_config=pool.invalid:50000"], False),
    ],
)
def test_local_paths_need_workers_that_see_them(flink, monkeypatch, pages, arguments, are_seen):
    flink.pages = pages
    monkeypatch.setattr("shutil.which", lambda program: program)
    if are_seen:
        assert launch(flink, *arguments, addresses=FOLDERS).waits
    else:
        with pytest.raises(cropfeed.Error, match=r"SOURCE /data/in is on this machine.*--shared_file_system"):
            launch(flink, *arguments, addresses=FOLDERS)


def test_task_managers_at_localhost_are_elsewhere_if_their_master_is(flink, monkeypatch, capsys):
    flink.pages = describe(hosts=("localhost",))
    assert submit(flink)["environment_type"] == "LOOPBACK"
    assert "in this process (LOOPBACK)" in capsys.readouterr().err
    # The master's address, 127.0.0.1, now stands for another machine.
    monkeypatch.setattr("cropfeed.runners.flink_cluster.is_this_machine", lambda host: host == "localhost")
    monkeypatch.setenv("no_proxy", "*")
    assert submit(flink)["environment_type"] == "DOCKER"
    assert "(DOCKER)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("trace", "message"),
    [
        ("java.io.IOException: Insufficient number of network buffers: required 65", "memory.network.fraction"),
        ("a.Outer: Traceback:\nModuleNotFoundError: No module named 'cropfeed'\n\tat a.B", "cannot load the job"),
    ],
)
def test_a_fault_that_no_restart_cures_ends_the_job_at_once(flink, monkeypatch, trace, message):
    monkeypatch.setattr("cropfeed.runners.flink_cluster._CANCEL_SECONDS", 0)
    history = {"exceptionHistory": {"entries": [{"stacktrace": trace}]}}
    flink.pages |= {"status": {"status": "RESTARTING"}, "exceptions": history}
    with pytest.raises(cropfeed.Error, match=message):
        submit(flink)


def test_docker_must_be_where_the_task_managers_are(flink, monkeypatch):
    flink.pages = HERE
    monkeypatch.setenv("PATH", "")
    with pytest.raises(cropfeed.Error, match="needs Docker"):
        launch(flink, "--environment_type=DOCKER")


def test_the_defaults_follow_the_cluster_and_cropfeed_is_in_the_jar(flink):
    expected = {"parallelism": "8", "sdk_worker_parallelism": "4", "threads": 4, "environment_type": "DOCKER"}
    expected |= {"number_of_execution_retries": "10", "flink_master": "[auto]"}
    options = submit(flink)
    assert expected.items() <= options.items()
    assert not {"runner", "checkpointing_interval"} & options.keys()
    pipeline = json_format.Parse(flink.jar.read("BEAM-PIPELINE/pipeline/pipeline.json"), beam_runner_api_pb2.Pipeline())
    (environment,) = pipeline.components.environments.values()
    (wheel,) = (artifact for artifact in environment.dependencies if artifact.role_payload.endswith(b".whl"))
    staged = beam_runner_api_pb2.ArtifactFilePayload.FromString(wheel.type_payload)
    content = flink.jar.read(staged.path.removeprefix("classpath://"))
    assert hashlib.sha256(content).hexdigest() == staged.sha256
    assert "cropfeed/pipelines/stages.py" in zipfile.ZipFile(io.BytesIO(content)).namelist()


def test_slots_on_one_machine_share_its_cores_and_options_beat_defaults(flink):
    flink.pages = HERE
    options = submit(flink, "--parallelism=3", "--number_of_execution_retries", "1")
    assert (options["threads"], options["parallelism"], options["number_of_execution_retries"]) == (2, "3", "1")


@pytest.mark.parametrize(
    ("trace", "cause"),
    [
        ("a.Outer: halted\n\tat a.B\nCaused by: a.Inner: no slot\n\tat a.C\n\t... 3 more", "a.Inner: no slot"),
        ("a.Outer: Traceback (most recent call last):\n  File 'x'\nImportError: cv2\n\n\tat a.B", "ImportError: cv2"),
    ],
)
def test_the_root_cause(trace, cause):
    assert root_cause(trace) == cause
