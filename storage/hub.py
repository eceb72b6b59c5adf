"""Datasets on the Hugging Face Hub, which are read like a folder on any web server.

The addresses and the environment variables are those of the Hub's own client, huggingface_hub.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from cropfeed.errors import Error
from cropfeed.storage.addresses import Url, parse_url
from cropfeed.storage.http import Request
from cropfeed.storage.remote import WebStorage

# Only the Hub's own kinds of reference may hold a slash. In any other revision it is written as %2F.
_LOCATION = re.compile(
    r"(?P<repository>datasets/[\w.-]+/[\w.-]+)"
    r"(@(?P<revision>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))?"
    r"(?P<folder>/.*)?"
)
_REMEDY = "if the dataset exists and is private or gated, set HF_TOKEN to a token that may read it"


class HubStorage(WebStorage):
    def __init__(self, url: Url) -> None:
        if url.login or url.query:
            raise Error("An hf:// address cannot have a login or a query. Leave it out, and set HF_TOKEN.")
        if not (parts := _LOCATION.fullmatch(url.location.rstrip("/"))):
            raise Error(f"{url} names no dataset on the Hub. Write hf://datasets/OWNER/NAME[@REVISION][/FOLDER].")
        endpoint = parse_url(os.environ.get("HF_ENDPOINT") or "https://huggingface.co")
        if not endpoint or endpoint.scheme not in ("http", "https"):
            raise Error("HF_ENDPOINT is not a web address. Set it to one that starts with https://, or unset it.")
        revision = quote(unquote(parts["revision"] or "main"), safe="")
        path = f"{parts['repository']}/resolve/{revision}{quote(parts['folder'] or '')}"
        super().__init__(Url(endpoint.scheme, f"{endpoint.location.rstrip('/')}/{path}", endpoint.login, ""))
        self.root = str(url).rstrip("/")

    def signed(self, path: str) -> Request:
        # The token is looked up each time, so that a pickled dataset does not hold it and a new one is noticed.
        request, token = super().signed(path), _token()
        headers = {"Authorization": f"Bearer {token}"} if token else request.headers
        return request._replace(headers=headers, remedy=_REMEDY)


def _token() -> str:
    """Returns HF_TOKEN, or else the token that `hf auth login` has saved, or else ""."""
    if os.environ.get("HF_HUB_DISABLE_IMPLICIT_TOKEN", "").upper() in ("1", "ON", "YES", "TRUE"):
        return ""
    if token := os.environ.get("HF_TOKEN", "").strip():
        return token
    home = os.environ.get("HF_HOME") or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    saved = os.environ.get("HF_TOKEN_PATH") or f"{home}/token"
    with suppress(OSError, UnicodeError):
        return Path(os.path.expandvars(os.path.expanduser(saved))).read_text().strip()
    return ""
