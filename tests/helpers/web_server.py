"""A web server on loopback that serves ranges of a folder's files, notes each request, and can be made to misbehave."""

import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pytest
from object_stores import serving

import cropfeed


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


class Hub:
    """Makes two web servers act as the Hugging Face Hub and its file server, for one repository with revisions.

    The folder of each revision is named as in a URL. Small files are redirected within the Hub, and shards to the file
    server, by URLs that work only for the method and the range of the request that got them, until `expire` is called.
    """

    def __init__(self, front, files, limit=3000, token=None):
        self.front, self.files, self.limit, self.token, self.epoch = front, files, limit, token, 0
        front.answer, files.answer = self.resolve, self.download

    def expire(self):
        self.epoch += 1

    def signature(self, method, span):
        # A client that rewrites the escapes in this query breaks the signature.
        return f"?signature=SIGNED%2f%7e{self.epoch}-{method}-{span or 'any'}"

    def resolve(self, handler):
        if len(self.front.requests) > self.limit:
            return handler.reply(429, {"RateLimit": '"resolvers";r=0;t=3000'})
        if self.token and handler.headers["Authorization"] != f"Bearer {self.token}":
            return handler.reply(401)
        kind, path = re.fullmatch(r"(?:/datasets/me/data/(resolve)|/cache)?(.*)", handler.path).groups()
        if handler.path == path or not (self.front.folder / path.lstrip("/")).is_file():
            return handler.reply(404)
        if path.endswith(".tfrecord"):
            signed = self.files.url + path + self.signature(handler.command, handler.headers["Range"])
            return handler.reply(302, {"Location": signed})
        if kind:
            return handler.reply(307, {"Location": f"/cache{path}"})
        handler.path = quote(path)
        return handler.serve_file()

    def download(self, handler):
        path, mark, query = handler.path.partition("?")
        if mark + query not in [self.signature(handler.command, span) for span in (None, handler.headers["Range"])]:
            return handler.reply(403)
        handler.path = quote(path)
        return handler.serve_file()


@contextmanager
def web_server(folder):
    with serving(WebServer(folder)) as server:
        yield server


def all_that_is_raised(call, *arguments):
    """The text of the error, and of every error that is chained to it, whether a traceback would show it or not."""
    with pytest.raises(cropfeed.Error) as raised:
        call(*arguments)
    text, error = "", raised.value
    while error:
        text, error = f"{text}\n{error} {error!r}", error.__cause__ or error.__context__
    return text
