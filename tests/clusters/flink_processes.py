"""A real Flink JobManager with two TaskManagers, and a pool of Beam workers, all on loopback."""

import json
import os
import signal
import subprocess
import sys
import zipfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cluster_builds import wait_for
from object_stores import free_port

from cropfeed.errors import Error
from cropfeed.runners.flink_cluster import Cluster

STAND_IN = Path(__file__).parent / "stand_in"

WORKER_POOL = """
import sys
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer
BeamFnExternalWorkerPoolServicer.start(port=int(sys.argv[1]))[1].wait_for_termination()
"""
# Flink's start scripts would work these out, and its wheel has none.
_MEMORY = {
    "network.min": "32m",
    "network.max": "32m",
    "task.heap.size": "256m",
    "task.off-heap.size": "128m",
    "managed.size": "64m",
    "framework.heap.size": "128m",
    "framework.off-heap.size": "128m",
    "jvm-metaspace.size": "256m",
    "jvm-overhead.min": "192m",
    "jvm-overhead.max": "192m",
}
_OPENED = ("lang", "net", "io", "nio", "text", "time", "util", "util.concurrent", "util.concurrent.atomic")


def class_path():
    library = Path(os.environ.get("FLINK_HOME", "")) / "lib"
    jars = [*library.glob("flink-dist*.jar"), *library.glob("log4j*.jar")]
    assert jars, "FLINK_HOME holds no Flink. Run these tests with `make test-clusters`."
    return os.pathsep.join(map(str, jars))


def stand_in_jar(folder):
    subprocess.run(["javac", "-proc:none", "-cp", class_path(), "-d", folder, *STAND_IN.glob("*.java")], check=True)
    with zipfile.ZipFile(folder / "stand-in.jar", "w") as jar:
        for path in folder.rglob("*.class"):
            jar.write(path, path.relative_to(folder))
    return folder / "stand-in.jar"


class Flink:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.processes = folder, stack, []
        port, pool_port = free_port(), free_port()
        self.master, self.pool = f"127.0.0.1:{port}", f"localhost:{pool_port}"
        hosts = ["jobmanager.rpc.address", "jobmanager.bind-host", "rest.address", "rest.bind-address"]
        settings = dict.fromkeys([*hosts, "taskmanager.host", "taskmanager.bind-host"], "127.0.0.1") | {
            "rest.port": port,
            "jobmanager.rpc.port": free_port(),
            # Nothing replaces a lost TaskManager here, so the job must go on with fewer slots.
            "jobmanager.scheduler": "adaptive",
            "jobmanager.adaptive-scheduler.submission.resource-stabilization-timeout": "1 s",
            "heartbeat.interval": "1 s",
            "web.refresh-interval": "100 ms",
            "taskmanager.numberOfTaskSlots": 1,
            "taskmanager.cpu.cores": 1,
            **{f"taskmanager.memory.{name}": size for name, size in _MEMORY.items()},
        }
        (folder / "config.yaml").write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items()))
        self._pool = self._start("pool", [sys.executable, "-c", WORKER_POOL, str(pool_port)])
        self._start_java("jobmanager", "entrypoint.StandaloneSessionClusterEntrypoint")
        self.task_managers = {}
        self.fill_up()

    def fill_up(self):
        """Starts TaskManagers until there are two."""
        while len(self.task_managers) < 2:
            name = f"taskmanager-{len(self.processes)}"
            setting = f"-Dtaskmanager.resource-id={name}"
            self.task_managers[name] = self._start_java(name, "taskexecutor.TaskManagerRunner", setting)
        self.rest = wait_for(self._cluster_if_whole, pause=0.2)

    def _start(self, name, command):
        variables = os.environ | {"STAND_IN_PYTHON": sys.executable, "STAND_IN_ENGINE": str(STAND_IN / "engine.py")}
        with open(self.folder / f"{name}.log", "w") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, env=variables, cwd=self.folder)
        self.processes.append(process)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def _start_java(self, name, entry, *settings):
        flags = ["-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", f"-Djava.io.tmpdir={self.folder}"]
        flags += [f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in _OPENED]
        entry = f"org.apache.flink.runtime.{entry}"
        return self._start(name, ["java", *flags, "-cp", class_path(), entry, "--configDir", self.folder, *settings])

    def _cluster_if_whole(self):
        assert all(process.poll() is None for process in [*self.processes[:2], *self.task_managers.values()]), (
            f"see the logs in {self.folder}"
        )
        with suppress(Error):
            cluster = Cluster(self.master)
            names = {entry["id"] for entry in cluster.ask("taskmanagers")["taskmanagers"]}
            return cluster if names == self.task_managers.keys() else None

    def last_job(self):
        newest = max(self.rest.ask("jobs/overview")["jobs"], key=lambda job: job["start-time"])
        # The details come from a cache, and the status does not.
        return self.rest.ask(f"jobs/{newest['jid']}") | self.rest.ask(f"jobs/{newest['jid']}/status")

    def last_tasks(self):
        """The parallel tasks of the newest job's last step."""
        job = self.last_job()
        return self.rest.ask(f"jobs/{job['jid']}/vertices/{job['vertices'][-1]['id']}")["subtasks"]

    @contextmanager
    def paused_workers(self):
        """Holds a job where it is. It could otherwise end while a test is still asking Flink about it."""
        self._pool.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._pool.send_signal(signal.SIGCONT)

    def kill_a_busy_task_manager(self):
        def running():
            return [task["taskmanager-id"] for task in self.last_tasks() if task["status"] == "RUNNING"]

        self.task_managers.pop(wait_for(running)[0]).kill()


@contextmanager
def running_flink(folder):
    with ExitStack() as stack:
        yield Flink(folder, stack)
