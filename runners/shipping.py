"""Ships the running cropfeed to workers, as a wheel that asks only for what they need.

The wheel is zipped from the imported files, so it needs no network and no build tool, however cropfeed was installed.
A Beam container installs an `--extra_package` with pip: first alone, over any older copy, and then its dependencies.
"""

import base64
import hashlib
import zipfile
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module, metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from cropfeed import __version__
from cropfeed.errors import Error

# An editable install maps each from a folder of its own, so they cannot be found by listing `cropfeed`.
_SUBPACKAGES = ("cli", "loader", "pipelines", "records", "runners", "storage", "transforms")
_LAUNCHER_ONLY = {"rich", "typer"}
_EXTRA_BY_SCHEME = {"s3": "s3", "gs": "gcp"}
# Which kinds of file SOURCE holds is known only once the workers have listed it.
_EXTRAS_IF_INSTALLED = ("arrays", "exr", "heic", "lmdb", "raw", "video")


def stage_cropfeed(folder: Path, addresses: Iterable[str]) -> list[str]:
    """Writes the wheel into `folder`, which must last until the job is submitted. Returns Beam's options to ship it."""
    return [f"--extra_package={write_wheel(folder, addresses)}"]


def write_wheel(folder: Path, addresses: Iterable[str]) -> Path:
    """The same code and versions give the same bytes."""
    info = f"cropfeed-{__version__}.dist-info"
    fields = ["Metadata-Version: 2.1", "Name: cropfeed", f"Version: {__version__}"]
    fields += [f"Requires-Dist: {requirement}" for requirement in worker_requirements(addresses)]
    files = dict(sorted(_package_files()))
    files[f"{info}/METADATA"] = _lines(fields)
    files[f"{info}/WHEEL"] = _lines(["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"])
    files[f"{info}/RECORD"] = _lines([*(_record_line(*file) for file in files.items()), f"{info}/RECORD,,"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"cropfeed-{__version__}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return path


def worker_requirements(addresses: Iterable[str]) -> list[str]:
    """Pinned to what this process has, since another version of a decoder may give other pixels."""
    try:
        declared = [Requirement(line) for line in metadata.requires("cropfeed") or ()]
    except metadata.PackageNotFoundError:
        raise Error("cropfeed is not installed, so what its workers need is unknown. Install it with pip.") from None
    stores = [_EXTRA_BY_SCHEME.get(address.partition("://")[0], "") for address in addresses]
    needed: dict[str, str] = {}
    for requirement in declared:
        name = canonicalize_name(requirement.name)
        version = _installed_version(name)
        extras = ["", *stores, *(_EXTRAS_IF_INSTALLED if version else ())]
        marker = requirement.marker
        if name not in _LAUNCHER_ONLY and (not marker or any(marker.evaluate({"extra": extra}) for extra in extras)):
            # This drops the [gcp] of apache-beam[gcp], which only submits jobs.
            needed[name] = f"{name}=={version}" if version else f"{name}{requirement.specifier}"
    return sorted(needed.values())


def _installed_version(name: str) -> str | None:
    try:
        return Version(metadata.version(name)).public
    except metadata.PackageNotFoundError:
        return None


@cache
def code_version() -> str:
    """A hash of cropfeed's source, which is the same however it was installed."""
    files = sorted(dict(_package_files()).items())
    return hashlib.sha256(b"".join(content for name, content in files if name.endswith(".py"))).hexdigest()


def _package_files() -> Iterator[tuple[str, bytes]]:
    for package in ("cropfeed", *(f"cropfeed.{name}" for name in _SUBPACKAGES)):
        root = Path(next(iter(import_module(package).__path__)))
        for path in root.rglob("*"):
            parts = path.relative_to(root).parts
            if path.is_file() and not any(part == "__pycache__" or part.startswith(".") for part in parts):
                yield "/".join([*package.split("."), *parts]), path.read_bytes()


def _record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(content)}"


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
