"""Runs a job in this process, on Beam's embedded engine.

`DirectRunner` would try to download Prism, and Beam's own multi-process mode listens on every interface and hangs when
a worker dies. The cores are used inside the steps instead, by threads and by the workers of `processes`.
"""

from collections.abc import Sequence

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.runners.base import Launch, MakeTransform, new_pipeline
from cropfeed.runners.beam_options import parse_known
from cropfeed.runners.worker_errors import WorkerErrors


class LocalLaunch(Launch):
    is_local = True

    def __init__(self, beam_args: Sequence[str], addresses: dict[str, str]) -> None:
        # Every running mode means threads here.
        known, others = parse_known(beam_args, direct_num_workers={"type": int, "default": 0}, direct_running_mode={})
        if others:
            raise Error(f"A local job has no use for {others[0]}. It takes --direct_num_workers=N; or add a --runner.")
        self.local_threads = checks.whole_number("--direct_num_workers", known.direct_num_workers, 0, 1024) or None

    def _run(self, make_transform: MakeTransform, errors: WorkerErrors) -> None:
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner

        try:
            options = PipelineOptions([], pipeline_type_check=False, save_main_session=False)
            pipeline = new_pipeline(FnApiRunner(), options)
            pipeline | make_transform(self.local_threads)
            pipeline.runner.run_pipeline(pipeline, options).wait_until_finish()
        except RuntimeError as failure:
            # Beam wraps even Ctrl-C.
            if isinstance(failure.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
