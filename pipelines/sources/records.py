"""Sources whose examples are records of existing TFRecord files. Only their positions travel through Beam."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from cropfeed.errors import BadExample, Error
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.example import Example, position_key
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.base import Found, Source
from cropfeed.pipelines.sources.kinds import Kind, kind_of
from cropfeed.pipelines.sources.listing import Tree, is_hidden
from cropfeed.pipelines.sources.splits import split_in_name, split_of_path
from cropfeed.records import tfrecord
from cropfeed.results import Bad
from cropfeed.storage.base import File, Folder
from cropfeed.transforms.codecs.decode import Decoded, Header, as_stored
from cropfeed.transforms.image import Image

Features = dict[str, Any]


def is_record_file(path: str) -> bool:
    return kind_of(path) == Kind.RECORDS and not is_hidden(path)


class RecordSource(Source):
    def _takes(self, path: str) -> bool:
        return is_record_file(path) or path == self.tree.glob

    def _split_of(self, path: str) -> str | None:
        return split_of_path(path) or split_in_name(path.rpartition("/")[2])

    def search(self, task: File | Folder, counts: BuildCounts) -> Iterator[tuple[str, Any]]:
        for file in self.tree.wanted_files(task, self._takes, "not TFRecords", counts):
            yield from ((one.key, one) for one in self.storage.retrying(file.path, partial(self._scan, file)))

    def _scan(self, file: File) -> list[Example | Bad]:
        found: list[Example | Bad] = []
        with self.storage.open(file, whole=True) as opened:
            try:
                for span in tfrecord.find_records(opened, file.size):
                    found.append(Example(position_key(file.path, len(found)), self._split_of(file.path), (file,), span))
            except ValueError as error:
                found.append(Bad(position_key(file.path, len(found)), f"the file {error}"))
        return found

    def join(self, items: list[Any]) -> Iterator[Found]:
        (example,) = items
        yield Found(example, [example.key, example.key.rpartition("#")[0]])

    def check_first_record(self) -> None:
        """Files of another layout are one mistake, and not a million bad examples."""
        file = next((file for file in self.tree.all_files() if self._takes(file.path) and file.size), None)
        if file is None:
            return
        address = self.storage.address(file.path)
        try:
            with self.storage.open(file) as opened:
                span = next(tfrecord.find_records(opened, file.size))
            self._features(Example(file.path, None, (file,), span))
        except ValueError as error:
            raise Error(f"{address} {error}; it must be an uncompressed TFRecord file.") from None
        except _OtherLayout as error:
            raise Error(f"{address} {error.text}.") from None
        except BadExample:
            return

    def _features(self, example: Example) -> Features:
        (file,), (start, length) = example.files, example.span or (0, 0)
        record = self.storage.retrying(file.path, partial(self.storage.read_exactly, file.path, start, length))
        try:
            features = tfrecord.parse(tfrecord.unframe(record))
        except ValueError as error:
            raise BadExample(f"is not a valid tf.train.Example: {error}") from None
        self._check_layout(features)
        return features

    @abstractmethod
    def _wanted(self) -> dict[str, tuple[type, int]]:
        """Gives the type and the number of values of each feature."""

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


class RawRecords(RecordSource):
    """Layout A is `shape` and `data`, channels first. Layout B is the pair `O` and `B`, with `height` and `width`."""

    def __init__(self, tree: Tree, options: BuildOptions, paired: bool) -> None:
        super().__init__(tree, options)
        self.input_count = int(paired)

    def _wanted(self) -> dict[str, tuple[type, int]]:
        if self.input_count:
            return {"O": (memoryview, 1), "B": (memoryview, 1), "height": (int, 1), "width": (int, 1)}
        return {"shape": (int, 3), "data": (memoryview, 1)}

    def read_headers(self, example: Example) -> list[Header]:
        return [Header(image.shape[0], image.shape[1], image.itemsize) for image in self._images(example)]

    def decode(self, example: Example) -> list[Decoded]:
        return [Decoded(as_stored(image, self.decoding)) for image in self._images(example)]

    def _images(self, example: Example) -> list[Image]:
        features = self._features(example)
        if self.input_count:
            return [_shaped(features, name, [*features["height"], *features["width"], 3]) for name in ("O", "B")]
        if features["shape"][0] not in (1, 3):
            raise BadExample(f"has the shape {features['shape']}; it must start with 1 or 3 channels")
        return [_shaped(features, "data", features["shape"]).transpose(1, 2, 0)]


def _shaped(features: Features, name: str, shape: list[int]) -> Image:
    (data,) = features[name]
    if min(shape) < 1 or math.prod(shape) != len(data):
        raise BadExample(f"has {len(data):,} bytes in {name}, which is not the shape {shape} in uint8")
    return np.frombuffer(data, np.uint8).reshape(shape)
