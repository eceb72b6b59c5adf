"""A web server on loopback that serves ranges of a folder's files, notes each request, and can be made to misbehave."""

import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from object_stores import serving


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        self.server.answer(self)

    do_HEAD = do_GET

    def serve_file(self, send_body=None):
        path = self.server.folder / unquote(self.path.partition("?")[0]).lstrip("/")
        if not path.is_file():
            return self.reply(self.server.status_if_missing)
        content, status, headers = path.read_bytes(), 200, {}
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            status, headers = 206, {"Content-Range": f"bytes {span[1]}-{span[2]}/{len(content)}"}
            content = content[int(span[1]) : int(span[2]) + 1]
        self.reply(status, headers | {"Content-Length": len(content)})
        return (send_body or self.wfile.write)(content) if self.command == "GET" else None

    def reply(self, status, headers=None):
        self.send_response_only(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class WebServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.requests, self.status_if_missing = folder, [], 404
        self.answer = Handler.serve_file
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"

    def handle_error(self, request, client_address):
        pass


@contextmanager
def web_server(folder):
    with serving(WebServer(folder)) as server:
        yield server
