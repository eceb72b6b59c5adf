"""Hands a job to a Beam job server that the user runs, such as those for Spark and Flink, or Prism."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.runners.base import Launch, MakeTransform, import_beam, new_pipeline
from cropfeed.runners.beam_options import parse_known, parse_leniently
from cropfeed.runners.shipping import stage_cropfeed
from cropfeed.runners.worker_errors import WorkerErrors, root_cause


class PortableLaunch(Launch):
    def __init__(self, beam_args: Sequence[str], addresses: dict[str, str]) -> None:
        import_beam()
        own, self._beam_args = parse_known(beam_args, threads_per_slot={"type": int, "default": 1})
        self._threads = checks.whole_number("--threads_per_slot", own.threads_per_slot, 1, 1024)
        # The job server has options of its own, so none can be refused for being unknown.
        given, _ = parse_leniently(self._beam_args)
        if not given.job_endpoint:
            raise Error("PortableRunner needs --job_endpoint=HOST:PORT, the address of a Beam job server.")
        self._addresses, self._endpoint = addresses, given.job_endpoint
        self._environment = (given.environment_type or "DOCKER").upper()
        for name, address in addresses.items():
            if self._environment == "DOCKER" and "://" not in address:
                raise Error(
                    f"{name} {address} is on a disk, and Beam mounts none in the workers' Docker containers. Use an "
                    "s3:// or gs:// address, or give --environment_type=PROCESS, EXTERNAL or LOOPBACK."
                )

    def _run(self, make_transform: MakeTransform, errors: WorkerErrors) -> None:
        import grpc  # type: ignore[import-untyped, unused-ignore]
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.runners.portability.portable_runner import PortableRunner

        transform = make_transform(self._threads)
        with tempfile.TemporaryDirectory() as scratch:
            defaults = ["--job_name=cropfeed", "--sdk_location=container", "--no_pipeline_type_check"]
            if self._environment != "LOOPBACK":
                defaults += stage_cropfeed(Path(scratch), self._addresses.values())
            try:
                pipeline = new_pipeline(PortableRunner(), PipelineOptions([*defaults, *self._beam_args]))
                pipeline | transform
                result = pipeline.run()
            except grpc.FutureTimeoutError:
                raise Error(f"No Beam job server answers at {self._endpoint}. Check --job_endpoint.") from None
            except (grpc.RpcError, ValueError) as error:
                raise Error(f"The job was not submitted to {self._endpoint}: {' '.join(str(error).split())}") from None
        try:
            result.wait_until_finish()
        except KeyboardInterrupt:
            with suppress(grpc.RpcError):
                result.cancel()
            raise
        except grpc.RpcError:
            raise Error(
                f"Lost sight of the job at {self._endpoint}, which may still run. Cancel it, then run again."
            ) from None
        except RuntimeError as failure:
            cause = root_cause(str(failure)).rstrip(".")
            raise Error(f"The job at {self._endpoint} failed: {cause}. A rerun keeps the finished shards.") from None
