"""Takes a remote address apart, so that its password and its query can be sent without ever being shown."""

import os
import re
from dataclasses import dataclass, field

from cropfeed.errors import Error

Address = str | os.PathLike[str]

_BUCKET_SCHEMES = ("s3", "gs")
# pathlib turns the two slashes of an address into one, so one slash is accepted too.
_SCHEME = re.compile(r"\s*(?:([\w+.-]+)://|(?i:(s3|gs|hf|https?)):/|([\w+.-]+):/(?=[^/]*:[^/]*@))")
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*)(:\d*)?")


@dataclass(frozen=True)
class Url:
    scheme: str
    location: str
    """The host or the bucket, followed by the path."""
    login: str = field(repr=False)
    """What stood before the `@`."""
    query: str = field(repr=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.location}"


def parse_url(address: Address) -> Url | None:
    """Returns None for a local path. Refuses an address whose secret cannot be told from the rest, and hides it."""
    text = os.fsdecode(address)
    if not (start := _SCHEME.match(text)):
        return None
    scheme, rest = next(filter(None, start.groups())), text[start.end() :]
    is_bucket = scheme in _BUCKET_SCHEMES
    # In a bucket a lone question mark is part of a name or a glob.
    place, query = re.split(r"\?(?=[\w-]+=)|\Z" if is_bucket else r"\?|\Z", rest, maxsplit=1)
    authority, slash, path = place.partition("/")
    login, _, host = authority.rpartition("@")
    has_odd_host = ":" in host if is_bucket else not _HOST_AND_PORT.fullmatch(host)
    is_ambiguous = (has_odd_host and "@" in path + query) or (login and "@" in path)
    if is_bucket and (login or query or is_ambiguous):
        raise Error(
            f"This {scheme}:// address has a key or a query, which a bucket's address cannot have. "
            "Leave it out, and put the credentials in the environment."
        )
    if is_ambiguous:
        raise Error(
            f"cropfeed cannot tell where the password ends in this {scheme}:// address. "
            "In a password write / as %2F and ? as %3F, and after it write @ as %40."
        )
    return Url(scheme, host + slash + path, login, query.strip())


def safe_to_show(address: Address) -> str:
    """Returns the address without its user name, password and query. A local path stays as it is.

    >>> safe_to_show("https://me:password@example.com/data?signature=secret")
    'https://example.com/data'
    """
    try:
        return str(parse_url(address) or os.fsdecode(address))
    except Error:
        return "(an address with a secret)"
