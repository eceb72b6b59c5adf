"""Sources whose examples are records of existing TFRecord files. Only their positions travel through Beam."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from cropfeed.errors import BadExample, Error
from cropfeed.pipelines.counts import Tally
from cropfeed.pipelines.example import Bad, Example, split_in_name, split_of_path
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.base import Found, Source
from cropfeed.pipelines.sources.listing import Tree, is_hidden
from cropfeed.records import tfrecord
from cropfeed.storage.base import File, Folder
from cropfeed.transforms.codecs.decode import Decoded, as_stored
from cropfeed.transforms.image import Image

Features = dict[str, Any]

_RECORD_NAME = re.compile(r"\.(tfrecords?|tfrec|tfr|records?)\b|-\d+-of-\d+$", re.IGNORECASE)


def is_record_file(path: str) -> bool:
    return bool(_RECORD_NAME.search(path.rpartition("/")[2])) and not is_hidden(path)


class RecordSource(Source):
    def _takes(self, path: str) -> bool:
        return is_record_file(path) or path == self.tree.glob

    def _split_of(self, path: str) -> str | None:
        return split_of_path(path) or split_in_name(path.rpartition("/")[2])

    def members(self, task: File | Folder, tally: Tally) -> Iterator[tuple[str, Any]]:
        for file in self.tree.files(task):
            if self._takes(file.path):
                yield from ((made.key, made) for made in self.storage.retrying(file.path, partial(self._scan, file)))
            else:
                tally.count("passed_over", "not TFRecords")

    def _scan(self, file: File, most: float = math.inf) -> list[Example | Bad]:
        found: list[Example | Bad] = []
        with self.storage.open(file, whole=most > 1) as opened:
            try:
                for span in tfrecord.find_records(opened, file.size):
                    found.append(Example(position_key(file.path, len(found)), self._split_of(file.path), (file,), span))
                    if len(found) >= most:
                        break
            except ValueError as error:
                hint = "; it must be an uncompressed TFRecord file" if not found else ""
                found.append(Bad(position_key(file.path, len(found)), f"the file {error}{hint}"))
        return found

    def join(self, members: list[Example | Bad]) -> Iterator[Found]:
        (made,) = members
        yield made, [made.key, made.key.rpartition("#")[0]]

    def check_first_record(self) -> None:
        """A file of another layout is one mistake, and not a million bad examples."""
        files = (file for file in self.tree.all_files() if self._takes(file.path))
        first = next((made for file in files for made in self._scan(file, most=1)), None)
        try:
            if isinstance(first, Example):
                self._check_layout(self._features(first))
            elif first:
                raise _OtherLayout(first.reason.removeprefix("the file "))
        except _OtherLayout as error:
            raise Error(f"{self.storage.address(first.key.rpartition('#')[0] if first else '')} {error}.") from None
        except BadExample:
            return

    def images(self, example: Example, sketches: bool) -> list[Decoded]:
        features = self._features(example)
        self._check_layout(features)
        return self._unpack(features, sketches)

    def _features(self, example: Example) -> Features:
        (file,), (start, length) = example.files, example.span or (0, 0)
        record = self.storage.retrying(file.path, partial(self.storage.read_exactly, file.path, start, length))
        try:
            return tfrecord.parse(tfrecord.unframe(record))
        except ValueError as error:
            raise BadExample(f"is no sound tf.train.Example: {error}") from None

    @abstractmethod
    def _wanted(self) -> dict[str, tuple[type, int]]:
        """The type and the number of values of each feature."""

    @abstractmethod
    def _unpack(self, features: Features, sketches: bool) -> list[Decoded]: ...

    def _check_layout(self, features: Features) -> None:
        wanted = self._wanted()
        for name, (kind, count) in wanted.items():
            values = features.get(name, [])
            if len(values) != count or not isinstance(values[0], kind):
                needs = (
                    f"{name} ({'bytes' if kind is memoryview else f'{n} int64'})" for name, (kind, n) in wanted.items()
                )
                raise _OtherLayout(
                    f"has the features {', '.join(sorted(features))}; this recipe needs {', '.join(needs)}"
                )


class _OtherLayout(BadExample):
    pass


def position_key(path: str, position: int) -> str:
    return f"{path}#{position:08d}"


class RawRecords(RecordSource):
    """Layout A is `shape` and `data`, channels first. Layout B is the pair `O` and `B`, with `height` and `width`."""

    def __init__(self, tree: Tree, options: BuildOptions, paired: bool) -> None:
        super().__init__(tree, options)
        self.input_count = int(paired)

    def _wanted(self) -> dict[str, tuple[type, int]]:
        if self.input_count:
            return {"O": (memoryview, 1), "B": (memoryview, 1), "height": (int, 1), "width": (int, 1)}
        return {"shape": (int, 3), "data": (memoryview, 1)}

    def _unpack(self, features: Features, sketches: bool) -> list[Decoded]:
        if self.input_count:
            images = [_shaped(features, name, [*features["height"], *features["width"], 3]) for name in ("O", "B")]
        elif features["shape"][0] in (1, 3):
            images = [_shaped(features, "data", features["shape"]).transpose(1, 2, 0)]
        else:
            raise BadExample(f"has the shape {features['shape']}; it must start with 1 or 3 channels")
        if sketches:
            return [self._sketch(image.shape[0], image.shape[1], image.itemsize) for image in images]
        return [Decoded(as_stored(image, self._decoding)) for image in images]


def _shaped(features: Features, name: str, shape: list[int]) -> Image:
    (data,) = features[name]
    if min(shape) < 1 or math.prod(shape) != len(data):
        raise BadExample(f"has {len(data):,} bytes in {name}, which is not the shape {shape} in uint8")
    return np.frombuffer(data, np.uint8).reshape(shape)
