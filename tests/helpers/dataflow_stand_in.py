"""A stand-in for Dataflow's REST API, on loopback. Run as a program, it is a worker for a staged pipeline."""

import json
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from cropfeed.storage.schemes import storage_at


def run_pipeline(serialized):
    """Runs the graph as it was staged, in this process instead of in containers."""
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.portability import python_urns
    from apache_beam.portability.api import beam_runner_api_pb2
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    pipeline = beam_runner_api_pb2.Pipeline.FromString(serialized)
    for environment in pipeline.components.environments.values():
        environment.urn, environment.payload = python_urns.EMBEDDED_PYTHON, b""
        del environment.dependencies[:]
    FnApiRunner().run_via_runner_api(pipeline, PipelineOptions([])).wait_until_finish()


class Dataflow(ThreadingHTTPServer):
    """Takes one job at a time. At the second look at it, `work` starts, and gives the state from its end on."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Api)
        self.work, self.refusal = self.run_here, None
        self.job, self.state, self.errors, self.looks = None, None, [], 0
        self.beam_args = [
            "--runner=DataflowRunner",
            "--project=my-project",
            "--region=europe-west4",
            "--no_auth",
            # Beam speaks REST without TLS only to this name.
            f"--dataflow_endpoint=http://localhost:{self.server_port}",
        ]

    @property
    def options(self):
        return self.job["environment"]["sdkPipelineOptions"]["options"]

    def staged(self):
        storage = storage_at(self.options["staging_location"])
        return {file.path: storage.read(file.path) for file in storage.files()}

    def run_here(self):
        try:
            run_pipeline(self.staged()["pipeline.pb"])
        except Exception:
            return self.fail(f"Error message from worker: {traceback.format_exc()}", "Workflow failed.")
        return "DONE"

    def finish(self):
        if (state := self.work()) != "RUNNING":
            self.state = state

    def fail(self, *errors):
        self.errors = errors
        return "FAILED"

    def handle_error(self, request, client_address):
        # Ctrl-C may cut a request short.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def status(self):
        return {"id": "job-1", "name": self.job["name"], "currentState": f"JOB_STATE_{self.state}"}


class _Api(BaseHTTPRequestHandler):
    def do_POST(self):
        service, job = self.server, self.body()
        assert urlsplit(self.path).path == "/v1b3/projects/my-project/locations/europe-west4/jobs"
        if service.refusal:
            return self.answer({"error": {"code": 403, "message": service.refusal}}, 403)
        service.job, service.state, service.looks = job, "PENDING", 0
        return self.answer(service.status())

    def do_PUT(self):
        # Either the name or the number of the state.
        assert self.body()["requestedState"] in ("JOB_STATE_CANCELLED", 5)
        self.server.state = "CANCELLING"
        self.answer(self.server.status())

    def do_GET(self):
        service, url = self.server, urlsplit(self.path)
        if url.path.endswith("/messages"):
            # One to a page.
            at = int(parse_qs(url.query).get("pageToken", [0])[0])
            more = {"nextPageToken": str(at + 1)} if at + 1 < len(service.errors) else {}
            return self.answer({"jobMessages": [{"messageText": text} for text in service.errors[at : at + 1]]} | more)
        service.looks += 1
        if service.state == "CANCELLING":
            service.state = "CANCELLED"
        elif service.looks == 2 and service.state == "PENDING":
            service.state = "RUNNING"
            threading.Thread(target=service.finish, daemon=True).start()
        return self.answer(service.status())

    def body(self):
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def answer(self, value, status=200):
        content = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    run_pipeline(Path(sys.argv[1]).read_bytes())
