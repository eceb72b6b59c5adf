"""What travels through Beam: names, never pixels."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from cropfeed.records.index import key_bytes
from cropfeed.storage.base import File

T = TypeVar("T")

_SPLIT_FOLDERS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_SPLIT_WORD = re.compile(r"(?<![a-z])(train(ing)?|val(id(ation)?)?|test(ing)?)(?![a-z])", re.IGNORECASE)


class Frame(NamedTuple):
    """Where an example stands in a video."""

    clip: str
    variant: str
    """Tells apart the clips of several inputs for one target."""
    number: int
    times: tuple[int, int | None] = (0, None)
    """In a video file: its own time, and that of the next frame that is wanted."""
    starts_group: bool = True
    """Decoding can start here, without the frames before."""
    size: tuple[int, int, int] = (0, 0, 0)
    """In a video file: height, width and bytes in a value."""

    @property
    def full_clip(self) -> str:
        return f"{self.clip}/{self.variant}" if self.variant else self.clip


class Example(NamedTuple):
    key: str
    split: str | None
    """None while nothing has named one."""
    files: tuple[File, ...]
    """The inputs, then the target."""
    span: tuple[int, int] | None = None
    """Where it lies in its file, if the file holds many."""
    raw_bytes: int = 0
    shortest_side: int = 0
    frame: Frame | None = None

    @property
    def family(self) -> str:
        """What stays together, in this order, when examples are divided among workers: a clip, or one example."""
        return self.frame.full_clip if self.frame else self.key

    @property
    def order(self) -> tuple[str, int]:
        return self.family, self.frame.number if self.frame else 0

    def comes_just_before(self, other: "Example", every: int) -> bool:
        return other.order == (self.family, self.order[1] + every)

    @property
    def shares_its_file(self) -> bool:
        return self.key.startswith(f"{self.files[0].path}#")

    @property
    def target_name(self) -> str:
        return self.frame.clip if self.frame else self.key if self.span else self.files[-1].path


class Bad(NamedTuple):
    key: str
    reason: str


@dataclass(frozen=True)
class Bundle(Generic[T]):
    """Many small things as one Beam element: Beam's cost per element is many times that of a name."""

    items: list[T]


def split_named(word: str) -> str | None:
    """The split that a folder of this name is."""
    return _SPLIT_FOLDERS.get(word.lower())


def split_of_path(path: str) -> str | None:
    folder, slash, _ = path.partition("/")
    return split_named(folder) if slash else None


def folders_above(path: str) -> list[str]:
    """From the highest down.

    >>> folders_above("a/b/c.png")
    ['a/', 'a/b/']
    """
    return [path[: end + 1] for end, letter in enumerate(path) if letter == "/" and end]


def split_in_name(name: str) -> str | None:
    """The split that one word of a file's name names, as in div2k-train.tfrecord."""
    splits = {split_named(word) for word in re.findall(r"[A-Za-z]+", name)} - {None}
    return splits.pop() if len(splits) == 1 else None


def split_hint(key: str) -> tuple[str, bool] | None:
    """For a key with a word such as train or test in it: the pattern that its siblings fit, and whether it is train.

    >>> split_hint("DIV2K_valid_HR/0801.png"), split_hint("images/train_17.png")
    (('DIV2K_{split}_HR/', False), ('images/{split}', True))
    """
    found = _SPLIT_WORD.search(key)
    if not found:
        return None
    rest, slash, _ = key[found.end() :].partition("/")
    return f"{key[: found.start()]}{{split}}{rest + slash if slash else ''}", found[0].lower().startswith("train")


def chance(name: str, purpose: bytes) -> float:
    """A number in [0, 1) that is fixed by the name, on every machine, and independent between purposes."""
    return int.from_bytes(hashlib.blake2b(key_bytes(name), digest_size=6, person=purpose).digest()) / 2**48


def in_lists(items: Iterable[T], length: int) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, length)), [])
