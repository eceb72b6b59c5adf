"""`manifest.json` says what a dataset holds. A build publishes a dataset by writing it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from cropfeed.errors import DamagedDataset, Error
from cropfeed.messages import option
from cropfeed.records.index import ValueType
from cropfeed.storage.base import Storage

MANIFEST = "manifest.json"
OWN_FOLDER = ".cropfeed"
FORMAT_VERSION = 2
OLD_TILES = "tiles-v1"
"""The encoding that format version 1 calls `tiles`. It can be read, but not written."""
VIDEO = "video"
"""The recipe whose examples are frames."""


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:20]


def digest_of_json(value: object) -> str:
    return digest(json.dumps(value, sort_keys=True).encode())


@dataclass(frozen=True)
class Shard:
    name: str
    examples: int
    bytes: int
    checksum: str
    """This is the digest of its records' own checksums, in order."""
    ending: str
    """Its last four bytes tell a shard from another of the same size, without reading it whole."""


@dataclass(frozen=True)
class IndexFile:
    name: str
    bytes: int
    crc32c: int


@dataclass(frozen=True)
class Split:
    examples: int
    encoding: str
    index: IndexFile
    shards: list[Shard]
    values: dict[str, ValueType] = field(default_factory=dict)
    """The named values that its records and its index hold."""

    def file_names(self) -> list[str]:
        return [self.index.name, *(shard.name for shard in self.shards)]

    @property
    def bytes(self) -> int:
        return sum(shard.bytes for shard in self.shards)

    @property
    def has_old_tiles(self) -> bool:
        """Whether it has the slow tiles of format version 1, which `cropfeed convert` replaces."""
        return self.encoding == OLD_TILES


@dataclass(frozen=True)
class Selected:
    """What selected the examples of a build command, and what divided them into splits."""

    val_fraction: float = 0
    list: str | None = None
    exclude: Sequence[str] = ()
    """The paths of the list files."""
    excluded: Sequence[str] = ()
    """The names that the lines of the `exclude` files matched."""


@dataclass(frozen=True)
class Provenance:
    """What one build command contributed to a dataset, and how."""

    address: str
    options: dict[str, Any]
    """The options that change pixels."""
    pairing: dict[str, Any]
    """The options that say which file is which role."""
    added_as: str | None
    """The value of `--split`."""
    splits: list[str]
    left_out: list[dict[str, str]]
    dropped_small: int
    libraries: dict[str, str]
    selection: Selected = Selected()


@dataclass(frozen=True)
class Manifest:
    recipe: str
    scale: int
    channels: dict[str, int]
    """The number of channels of each stored role."""
    loader_defaults: dict[str, Any]
    sources: list[Provenance]
    splits: dict[str, Split]
    input_channels: list[int] = field(default_factory=list)
    """If the build kept the files' channels, those of each image that is stacked in the input."""

    @property
    def is_video(self) -> bool:
        """Whether the examples are frames of clips. The columns of the index follow from this."""
        return self.recipe == VIDEO

    @property
    def has_target(self) -> bool:
        """A dataset of inputs alone has none. Its `scale` is that of the results which a model should give."""
        return "target" in self.channels

    @property
    def main_role(self) -> str:
        """The role that stands for an example: the target, if there is one."""
        return "target" if self.has_target else "input"

    @property
    def is_warped(self) -> bool:
        """Whether each frame's input is already a whole window of aligned frames."""
        return self.is_video and bool(self.sources[0].options.get("warp"))

    @property
    def keeps_channels(self) -> bool:
        """Whether channels are what the files had, and so need not be colours."""
        return any(source.options.get("channels") == "keep" for source in self.sources)

    @property
    def stacked_inputs(self) -> list[int]:
        """The channels of each image in a stored input."""
        if self.input_channels or "input" not in self.channels:
            return self.input_channels
        each = 1 if self.sources[0].options.get("grey") else self.channels.get("target", 3)
        return [each] * (self.channels["input"] // each)

    @property
    def format_version(self) -> int:
        """The oldest version that can describe the dataset, so that as many readers as possible can open it."""
        is_newer = any(split.encoding == "tiles" or split.values for split in self.splits.values())
        return 2 if is_newer or not self.has_target or self.keeps_channels else 1

    def file_names(self) -> set[str]:
        return {name for split in self.splits.values() for name in split.file_names()}

    def serialize(self) -> bytes:
        content: dict[str, Any] = {"format_version": self.format_version, **asdict(self)}
        if self.format_version == 1:
            _rename_encoding(content, OLD_TILES, "tiles")
        # The selection goes inside `pairing`, since the first readers of this format refuse an unknown field.
        for source in content["sources"]:
            source["pairing"]["selection"] = source.pop("selection")
        for split in content["splits"].values():
            if not split["values"]:
                del split["values"]
        if not self.input_channels:
            del content["input_channels"]
        return json.dumps({**content, "checksum": digest_of_json(content)}, indent=1).encode() + b"\n"

    @classmethod
    def read(cls, storage: Storage) -> "Manifest":
        if storage.size(MANIFEST) is None:
            raise Error(_why_no_dataset(storage))
        text = storage.retrying(MANIFEST, lambda: storage.read(MANIFEST))
        try:
            content = json.loads(text)
            version = content["format_version"]
            if version > FORMAT_VERSION:
                raise Error(
                    f"{storage.root} has format version {version}, and this cropfeed reads up to {FORMAT_VERSION}. "
                    "Upgrade cropfeed."
                )
            if content.pop("checksum") != digest_of_json(content):
                raise ValueError("its checksum is wrong")
            return cls._from_json(content)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DamagedDataset(
                f"{storage.address(MANIFEST)} is damaged, or is not cropfeed's ({error}). "
                f"Run the build again with {option('overwrite', True)}: it reuses the shards."
            ) from error

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> "Manifest":
        if content.pop("format_version") == 1:
            _rename_encoding(content, "tiles", OLD_TILES)
        content["sources"] = [
            Provenance(**source, selection=Selected(**source["pairing"].pop("selection", {})))
            for source in content["sources"]
        ]
        for name, split in content["splits"].items():
            files = {"index": IndexFile(**split["index"]), "shards": [Shard(**shard) for shard in split["shards"]]}
            content["splits"][name] = Split(**split | files)
        return cls(**content)


def _rename_encoding(content: dict[str, Any], old: str, new: str) -> None:
    for split in content["splits"].values():
        if split["encoding"] == old:
            split["encoding"] = new


def _why_no_dataset(storage: Storage) -> str:
    if storage.stat(OWN_FOLDER):
        return f"The build or copy of {storage.root} has not finished. Run its command again: it resumes."
    what = f"holds no {MANIFEST}, so it is not a dataset" if storage.stat("") else "does not exist"
    return f"{storage.root} {what}. Give the OUT folder of `cropfeed build RECIPE SOURCE OUT`."
