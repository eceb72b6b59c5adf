"""Submits a job to Google Cloud Dataflow, and follows it to its end."""

import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from cropfeed.errors import Error
from cropfeed.runners.beam_import import import_beam
from cropfeed.runners.beam_options import parse_known
from cropfeed.runners.failures import reported_error
from cropfeed.runners.launch import Launch, MakeTransform
from cropfeed.runners.shipping import stage_cropfeed

POLL_SECONDS = 5.0
_POLLS_FOR_A_REASON = 10
"""The reason for a failure may come half a minute after the failure."""


class DataflowLaunch(Launch):
    def __init__(self, beam_args: Sequence[str], addresses: dict[str, str]) -> None:
        import_beam(for_local_job=False)
        from cropfeed.runners.dataflow_options import checked_arguments, threads_per_step

        own, others = parse_known(beam_args, ship_cropfeed={"action": "store_true"})
        self._arguments, values = checked_arguments(others, addresses)
        try:
            import_module("apache_beam.runners.dataflow.internal.apiclient")
        except ImportError:
            raise Error("Dataflow needs Google's client libraries. Install cropfeed's extra `gcp`.") from None
        self._addresses, self._threads = list(addresses.values()), threads_per_step(values)
        self._project, self._region = values.project, values.region
        is_in_image = values.sdk_container_image or values.worker_harness_container_image
        self._ships = own.ship_cropfeed or bool(values.prebuild_sdk_container_engine) or not is_in_image
        self.waits = not (values.dry_run or values.template_location)

    def _run(self, make_transform: MakeTransform) -> None:
        result, client = self._submit(make_transform)
        if not self.waits:
            return
        job = _Job(result, client, self._project, self._region)
        try:
            _say(f"Dataflow job: {job.link}")
            job.follow()
        except KeyboardInterrupt:
            job.cancel()
            raise

    def _submit(self, make_transform: MakeTransform) -> tuple[Any, Any]:
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.runners.dataflow import DataflowRunner

        runner = DataflowRunner()
        with tempfile.TemporaryDirectory() as folder, _explained("The job was not submitted to Dataflow"):
            shipping = stage_cropfeed(Path(folder), self._addresses) if self._ships else []
            pipeline = beam.Pipeline(runner, PipelineOptions([*shipping, *self._arguments]))
            pipeline | make_transform(self._threads)
            return pipeline.run(), getattr(runner, "dataflow_client", None)


class _Job:
    """Beam's own wait keeps one message of a failure, and none if the job has failed before the first look."""

    def __init__(self, result: Any, client: Any, project: str, region: str) -> None:
        self._result, self._client = result, client
        self.link = f"https://console.cloud.google.com/dataflow/jobs/{region}/{result.job_id()}?project={project}"

    def follow(self) -> None:
        with _explained(f"Lost sight of the Dataflow job {self.link}, which may still be running"):
            state = self._final_state()
            if state == "DONE":
                return
            messages = self._errors() if state == "FAILED" else []
        if state != "FAILED":
            raise Error(f"The Dataflow job was {state.lower()}: {self.link}. The same command goes on from there.")
        # The last are those that ended the job; earlier ones may have been retried with success.
        raise next(filter(None, map(reported_error, reversed(messages))), None) or self._failure(messages)

    def cancel(self) -> None:
        """Waits, so that OUT stays locked for as long as workers write to it."""
        _say("Cancelling the Dataflow job. Press Ctrl-C again to stop waiting for that.")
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
            # Beam's older client keeps the names of the REST API.
            yield from (one.message_text if hasattr(one, "message_text") else one.messageText for one in page)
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


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
