"""Submits a job to Google Cloud Dataflow, and follows it to its end."""

import argparse
import os
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from cropfeed.errors import Error
from cropfeed.runners.base import Launch, MakeTransform, announce, import_beam, new_pipeline
from cropfeed.runners.beam_options import parse_all, parse_known
from cropfeed.runners.shipping import stage_cropfeed
from cropfeed.runners.worker_errors import WorkerErrors

POLL_SECONDS = 5.0
_POLLS_FOR_A_REASON = 10
"""The reason for a failure may come half a minute after the failure."""
_REQUIRED = {"project": "my-project", "region": "europe-west4"}
_NO_USE = {"streaming": "a build is a batch job", "update": "only a streaming job can be updated"}


class DataflowLaunch(Launch):
    def __init__(self, beam_args: Sequence[str], addresses: dict[str, str]) -> None:
        import_beam()
        own, others = parse_known(beam_args, ship_cropfeed={"action": "store_true"})
        self._arguments, values = _checked_arguments(others, addresses)
        try:
            import_module("apache_beam.runners.dataflow.internal.apiclient")
        except ImportError:
            raise Error("Dataflow needs Google's client libraries. Install cropfeed's extra `gcp`.") from None
        self._addresses, self._threads = list(addresses.values()), _threads_per_step(values)
        self._project, self._region = values.project, values.region
        is_in_image = values.sdk_container_image or values.worker_harness_container_image
        self._ships = own.ship_cropfeed or bool(values.prebuild_sdk_container_engine) or not is_in_image
        self.waits = not (values.dry_run or values.template_location)

    def _run(self, make_transform: MakeTransform, errors: WorkerErrors) -> None:
        result, client = self._submit(make_transform)
        if not self.waits:
            return
        job = _DataflowJob(result, client, self._project, self._region)
        try:
            announce(f"Dataflow job: {job.link}")
            job.follow(errors)
        except KeyboardInterrupt:
            job.cancel()
            raise

    def _submit(self, make_transform: MakeTransform) -> tuple[Any, Any]:
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.runners.dataflow import DataflowRunner

        runner = DataflowRunner()
        with tempfile.TemporaryDirectory() as folder, _explained("The job was not submitted to Dataflow"):
            shipping = stage_cropfeed(Path(folder), self._addresses) if self._ships else []
            pipeline = new_pipeline(runner, PipelineOptions([*shipping, *self._arguments]))
            pipeline | make_transform(self._threads)
            return pipeline.run(), getattr(runner, "dataflow_client", None)


def _checked_arguments(beam_args: Sequence[str], addresses: dict[str, str]) -> tuple[list[str], argparse.Namespace]:
    """Returns all the arguments, and their values. It contacts nobody."""
    for name, address in addresses.items():
        if "://" not in address:
            raise Error(f"{name} is {address}, on this machine, which Dataflow's workers cannot reach. Use gs://.")
    given = parse_all("DataflowRunner", beam_args)
    for name, example in _REQUIRED.items():
        if not getattr(given, name):
            raise Error(f"Dataflow needs --{name}. Add it to the Beam options, as in --{name}={example}.")
    for name, reason in _NO_USE.items():
        if getattr(given, name):
            raise Error(f"cropfeed has no use for --{name}, since {reason}. Drop it.")
    arguments = [*_defaults(given, addresses["OUT"]), *beam_args]
    _check_as_beam_would(arguments)
    return arguments, parse_all("DataflowRunner", arguments)


def _threads_per_step(values: argparse.Namespace) -> int | None:
    """Dataflow starts one Python process for each core, unless it is told to start one in all."""
    is_alone = "no_use_multiple_sdk_containers" in values.experiments and values.number_of_worker_harness_threads == 1
    return None if is_alone else 1


def _defaults(given: argparse.Namespace, out: str) -> list[str]:
    # Left alone, Beam would create a bucket.
    temp = given.temp_location or given.staging_location
    if not (temp or out.startswith("gs://")):
        raise Error(f"Dataflow cannot keep its own files in OUT, {out}. Add --temp_location=gs://BUCKET/FOLDER.")
    temp = temp or f"{out}/.cropfeed/dataflow"
    return [
        f"--temp_location={temp}",
        f"--staging_location={temp}",
        f"--job_name={_job_name(out)}",
        # One shard at a time in each process: more would share its core and multiply its memory.
        "--number_of_worker_harness_threads=1",
        # That runs pip, to warn of versions that differ on the workers; ours are pinned.
        "--experiments=disable_logging_submission_environment",
        "--no_save_main_session",
        "--no_pipeline_type_check",
    ]


def _job_name(out: str) -> str:
    words = re.findall(r"[a-z0-9]+", out.rpartition("/")[2].lower()[:30])
    return "-".join(["cropfeed", *words, time.strftime("%Y%m%d-%H%M%S", time.gmtime()), os.urandom(2).hex()])


def _check_as_beam_would(arguments: list[str]) -> None:
    """Beam replaces a wrong location by another, with no more than a warning."""
    from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, WorkerOptions
    from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator

    options = PipelineOptions(arguments)
    validator, cloud = PipelineOptionsValidator(options, None), options.view_as(GoogleCloudOptions)
    for name in ("temp_location", "staging_location"):
        if validator.validate_gcs_path(cloud, name):
            raise Error(f"--{name} cannot be {getattr(cloud, name)}. Give gs://BUCKET/FOLDER.")
    workers = validator.validate_num_workers(options.view_as(WorkerOptions))
    for fault in [*validator.validate_cloud_options(cloud), *workers, *validator.validate()]:
        # This check refuses a port, which Beam allows on localhost. It looks at the endpoint again when it submits.
        if not (cloud.dataflow_endpoint and cloud.dataflow_endpoint in fault):
            raise Error(f"In the Beam options: {fault}")


class _DataflowJob:
    """Beam's own wait keeps one message of a failure, and none if the job has failed before the first look."""

    def __init__(self, result: Any, client: Any, project: str, region: str) -> None:
        self._result, self._client = result, client
        self.link = f"https://console.cloud.google.com/dataflow/jobs/{region}/{result.job_id()}?project={project}"

    def follow(self, errors: WorkerErrors) -> None:
        with _explained(f"Lost sight of the Dataflow job {self.link}, which may still be running"):
            state = self._final_state()
            if state == "DONE":
                return
            if state == "FAILED" and (error := errors.recorded()):
                raise error
            messages = self._errors() if state == "FAILED" else []
        if state != "FAILED":
            raise Error(f"The Dataflow job was {state.lower()}: {self.link}. The same command goes on from there.")
        raise self._failure(messages)

    def cancel(self) -> None:
        """Waits, so that OUT stays locked for as long as workers write to it."""
        announce("Cancelling the Dataflow job. Press Ctrl-C again to stop waiting for that.")
        with _explained(f"Cancel the Dataflow job at {self.link}, since cropfeed could not"):
            self._result.cancel()
            self._final_state()

    def _final_state(self) -> str:
        from apache_beam.runners.runner import PipelineState

        while not PipelineState.is_terminal(state := self._result.state):
            time.sleep(POLL_SECONDS)
        return state

    def _errors(self) -> list[str]:
        for _ in range(_POLLS_FOR_A_REASON):
            if messages := list(self._errors_so_far()):
                return messages
            time.sleep(POLL_SECONDS)
        return []

    def _errors_so_far(self) -> Iterator[str]:
        token = None
        while True:
            page, token = self._client.list_messages(
                self._result.job_id(), page_token=token, minimum_importance="JOB_MESSAGE_ERROR"
            )
            yield from (one.message_text for one in page)
            if not token:
                return

    def _failure(self, messages: list[str]) -> Error:
        tracebacks = [text for text in messages if "Traceback" in text]
        cause = (tracebacks or messages or ["Dataflow gave no reason."])[-1].strip()
        if "No module named 'cropfeed'" in cause:
            cause = "The workers' image lacks cropfeed. Add --ship_cropfeed to the Beam options."
        return Error(f"The Dataflow job failed: {self.link}", *cause.splitlines())


@contextmanager
def _explained(what_happened: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as cause:
        raise Error(f"{what_happened}: {type(cause).__name__}: {cause}") from cause
