"""Runs a job on a Flink session cluster: the checks, the defaults and the translation."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.runners.base import Launch, MakeTransform, announce, import_beam, new_pipeline
from cropfeed.runners.beam_options import parse_all, parse_known
from cropfeed.runners.flink_cluster import Cluster, is_this_machine
from cropfeed.runners.flink_jar import ENTRY_CLASS, check_jar, download_jar, pack_job
from cropfeed.runners.shipping import stage_cropfeed
from cropfeed.runners.worker_errors import WorkerErrors

_OWN_OPTIONS: dict[str, dict[str, Any]] = {
    "flink_master": {},
    "flink_version": {},
    "flink_job_server_jar": {},
    "jar_cache_dir": {},
    "parallelism": {"type": int},
    "environment_type": {"type": str.upper},
    "shared_file_system": {"action": "store_true"},
    "threads_per_slot": {"type": int},
}
_JAVA_OPTIONS = (
    "disable_metrics",
    "execution_mode_for_batch",
    "execution_retry_delay",
    "faster_copy",
    "flink_conf_dir",
    "max_bundle_size",
    "max_bundle_time_mills",
    "number_of_execution_retries",
    "object_reuse",
    "operator_chaining",
    "state_backend",
    "state_backend_storage_path",
    "use_data_stream_for_batch",
)
"""Only Beam's Java side knows these, and it would drop a misspelt one in silence."""
_REFUSED = {
    "checkpointing_interval": "with checkpoints the job never ends, and finished shards already serve as such",
    "streaming": "a build is a batch job",
    "job_endpoint": "the job goes straight to --flink_master",
    "output_executable_path": "the job goes straight to --flink_master",
}
_SETTING_BY_ENVIRONMENT = {
    "DOCKER": None,
    "PROCESS": "process_command",
    "EXTERNAL": "external_service_address",
    "LOOPBACK": None,
}
_WHERE = {
    "LOOPBACK": "in this process (LOOPBACK), since the whole cluster seems to be on this machine",
    "DOCKER": "in containers that the TaskManagers start (DOCKER)",
}


class FlinkLaunch(Launch):
    def __init__(self, beam_args: Sequence[str], addresses: dict[str, str]) -> None:
        own, self._beam_args = parse_known(beam_args, **_OWN_OPTIONS)
        if not own.flink_master or own.flink_master in ("[auto]", "[local]"):
            raise Error("FlinkRunner needs --flink_master=HOST:PORT. To build on this machine alone, drop --runner.")
        import_beam()
        given = _beam_options(self._beam_args)
        self._addresses, self._jar_cache = addresses, own.jar_cache_dir
        self._cluster = cluster = Cluster(own.flink_master)
        _check_cluster(cluster, own.flink_version)
        if int(cluster.version.partition(".")[0]) > 1 and "use_data_stream_for_batch" in _names(self._beam_args):
            raise Error(f"Drop --use_data_stream_for_batch: Beam's runner for Flink {cluster.version} lacks it.")
        self._parallelism = _parallelism(own.parallelism, cluster)
        threads = cluster.cores_per_slot if own.threads_per_slot is None else own.threads_per_slot
        self._threads = checks.whole_number("--threads_per_slot", threads, 1, 1024)
        self._environment = own.environment_type or ("LOOPBACK" if cluster.is_on_this_machine else "DOCKER")
        self._has_chosen = not own.environment_type
        _check_environment(self._environment, given, cluster)
        if own.shared_file_system and self._environment == "DOCKER":
            raise Error(
                "--shared_file_system cannot go with DOCKER workers, since Beam mounts no volumes in them. "
                "Give --environment_type=PROCESS or --environment_type=EXTERNAL."
            )
        if not (own.shared_file_system or _workers_see_this_disk(self._environment, given, cluster)):
            _refuse_local_paths(addresses)
        self._jar = Path(own.flink_job_server_jar).expanduser() if own.flink_job_server_jar else None
        if self._jar:
            check_jar(self._jar, cluster.version)

    def _defaults(self) -> list[str]:
        return [
            "--job_name=cropfeed",
            # The jar runs inside the JobManager, and must submit to that.
            "--flink_master=[auto]",
            f"--flink_version={self._cluster.version}",
            f"--parallelism={self._parallelism}",
            f"--environment_type={self._environment}",
            # A Python process for each slot, or they would share one GIL.
            f"--sdk_worker_parallelism={max((manager.slots for manager in self._cluster.task_managers), default=1)}",
            "--number_of_execution_retries=10",
            "--execution_retry_delay=10000",
            # On Flink 1, stages then run in turn, on whatever slots are left. Flink 2 ignores it.
            "--execution_mode_for_batch=BATCH_FORCED",
            "--sdk_location=container",
            "--no_pipeline_type_check",
        ]

    def _run(self, make_transform: MakeTransform, errors: WorkerErrors) -> None:
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.runners.portability.portable_runner import JobServiceHandle, PortableRunner

        if self._has_chosen:
            announce(f"The Python workers run {_WHERE[self._environment]}. --environment_type chooses another place.")
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as workers:
            job_server = self._jar or download_jar(self._cluster.version, self._jar_cache)
            shipping = (
                [] if self._environment == "LOOPBACK" else stage_cropfeed(Path(scratch), self._addresses.values())
            )
            options = PipelineOptions([*self._defaults(), *shipping, *self._beam_args])
            pipeline = _translate(make_transform(self._threads), options)
            for stop in PortableRunner.start_and_replace_loopback_environments(pipeline, options):
                workers.callback(stop)
            settings = JobServiceHandle.encode_pipeline_options(options.get_all_options(retain_unknown_options=True))
            jar = Path(scratch, "job.jar")
            pack_job(job_server, pipeline, settings, jar)
            self._cluster.run(jar, ENTRY_CLASS, errors.recorded)


def _translate(transform: Any, options: Any) -> Any:
    from apache_beam.runners.pipeline_utils import group_by_key_input_visitor
    from apache_beam.runners.portability.portable_runner import PortableRunner

    try:
        pipeline = new_pipeline(PortableRunner(), options)
    except ValueError as error:
        raise Error(" ".join(str(error).split())) from None
    pipeline | transform
    # Flink groups by the bytes of a key, so equal keys need equal bytes.
    pipeline.visit(group_by_key_input_visitor())
    return PortableRunner.get_proto_pipeline(pipeline, options)


def _names(beam_args: list[str]) -> list[str]:
    return [argument.partition("=")[0].removeprefix("--") for argument in beam_args if argument.startswith("--")]


def _beam_options(beam_args: list[str]) -> Any:
    """Refuses what neither side of Beam knows, and what a build cannot use."""
    from apache_beam.options.pipeline_options import PortableOptions

    for name in _names(beam_args):
        if name in _REFUSED:
            raise Error(f"Drop --{name}: {_REFUSED[name]}.")
    parse_all("FlinkRunner", beam_args, [*_JAVA_OPTIONS, *_OWN_OPTIONS])
    return PortableOptions(beam_args)


def _check_cluster(cluster: Cluster, asked_version: str | None) -> None:
    from apache_beam.options.pipeline_options import FlinkRunnerOptions

    supported, runs = FlinkRunnerOptions.PUBLISHED_FLINK_VERSIONS, f"{cluster.url} runs Flink {cluster.version}"
    if cluster.version not in supported:
        raise Error(f"{runs}, but the installed Beam supports only {', '.join(supported)}. Change one of them.")
    if asked_version not in (None, cluster.version):
        raise Error(f"--flink_version is {asked_version}, but {runs}. Drop the option.")
    if not cluster.takes_jars:
        raise Error(f"{cluster.url} takes no jars. Start it with web.submit.enable: true.")


def _parallelism(asked: int | None, cluster: Cluster) -> int:
    if asked is not None:
        # It may exceed the slots: on Kubernetes and YARN, Flink starts TaskManagers as they are needed.
        return checks.whole_number("--parallelism", asked, 1, 32768)
    if free := sum(manager.free_slots for manager in cluster.task_managers):
        return free
    raise Error(f"{cluster.url} has no free slot. Add TaskManagers, or give --parallelism=N if it starts its own.")


def _check_environment(environment: str, given: Any, cluster: Cluster) -> None:
    setting = _SETTING_BY_ENVIRONMENT[checks.one_of("--environment_type", environment, _SETTING_BY_ENVIRONMENT)]
    if setting and not (given.environment_config or given.lookup_environment_option(setting)):
        raise Error(f"--environment_type={environment} needs --environment_option={setting}=...")
    if environment == "LOOPBACK" and not cluster.is_on_this_machine:
        raise Error("--environment_type=LOOPBACK needs TaskManagers on this machine. Use DOCKER, PROCESS or EXTERNAL.")
    if environment == "DOCKER" and cluster.is_on_this_machine and not shutil.which("docker"):
        raise Error("--environment_type=DOCKER needs Docker on this machine. Install it, or drop the option.")


def _workers_see_this_disk(environment: str, given: Any, cluster: Cluster) -> bool:
    if environment == "EXTERNAL":
        pool = given.environment_config or given.lookup_environment_option("external_service_address")
        with suppress(ValueError):
            return cluster.is_on_this_machine and is_this_machine(urlsplit(f"//{pool}").hostname or "")
    return cluster.is_on_this_machine and environment in ("LOOPBACK", "PROCESS")


def _refuse_local_paths(addresses: dict[str, str]) -> None:
    for name, address in addresses.items():
        if "://" not in address:
            raise Error(
                f"{name} {address} is on this machine, and Flink's workers are elsewhere or in containers. Use an "
                "s3:// or gs:// address, or add --shared_file_system if PROCESS or EXTERNAL workers all have that path."
            )
