"""`tfds:NAME`. The launching process asks TFDS where the dataset's files are; workers read them as plain TFRecords."""

import io
import os
import re
from typing import Any

from cropfeed.errors import Error, needs_extra
from cropfeed.pipelines.example import Example
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.containers.base import chosen_names
from cropfeed.pipelines.sources.listing import Tree
from cropfeed.pipelines.sources.records import RecordSource
from cropfeed.pipelines.sources.splits import split_named
from cropfeed.storage.base import Storage
from cropfeed.transforms.codecs.decode import Decoded, Header, decode_file, probe

PREFIX = "tfds:"


class TfdsImages(RecordSource):
    """The options `input` and `target` name image features."""

    def __init__(self, source: str, out: Storage, options: BuildOptions, paired: bool) -> None:
        builder = _prepared(source.removeprefix(PREFIX), may_download=not options.dry_run)
        super().__init__(Tree.at(os.fspath(builder.data_dir), out), options)
        self.address = source
        if not _is_tfrecord(builder):
            raise Error(
                f"{source} is stored as {builder.info.file_format.value}. Prepare it with file_format='tfrecord'."
            )
        self._file_start = f"{builder.name}-"
        features = sorted(_image_features(builder.info.features))
        self._names = chosen_names(f"{source} has the image features", features, options, paired)
        self.input_count = len(self._names) - 1

    def _split_of(self, path: str) -> str | None:
        name = path.removeprefix(self._file_start).rpartition(".tfrecord")[0]
        return split_named(name) or re.sub(r"\W", "_", name, flags=re.ASCII)

    def _wanted(self) -> dict[str, tuple[type, int]]:
        return dict.fromkeys(self._names, (memoryview, 1))

    def read_headers(self, example: Example) -> list[Header]:
        return [probe(io.BytesIO(file)) for file in self._files(example)]

    def decode(self, example: Example) -> list[Decoded]:
        return [decode_file(file, self.decoding) for file in self._files(example)]

    def _files(self, example: Example) -> list[bytes]:
        features = self._features(example)
        return [bytes(features[name][0]) for name in self._names]


def _prepared(name: str, may_download: bool) -> Any:
    with needs_extra("tfds", f"SOURCE {PREFIX}{name}"):
        import tensorflow_datasets as tfds
    try:
        try:
            # Unlike tfds.builder, this looks only at the disk.
            return tfds.core.read_only_builder.builder_from_files(name)
        except tfds.core.DatasetNotFoundError:
            if not may_download:
                raise ValueError("it is not prepared yet, and a dry run downloads nothing") from None
            builder = tfds.builder(name)
            builder.download_and_prepare()
            return builder
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise Error(f"TFDS cannot provide {name!r}: {reason}. Check the name, and TFDS_DATA_DIR.") from error


def _is_tfrecord(builder: Any) -> bool:
    return builder.info.file_format is None or builder.info.file_format.value == "tfrecord"


def _image_features(feature: Any, path: str = "") -> list[str]:
    import tensorflow_datasets as tfds

    if isinstance(feature, tfds.features.FeaturesDict):
        return [found for name, part in feature.items() for found in _image_features(part, f"{path}/{name}")]
    # TFDS packs the bytes of float images into RGBA, which is no picture.
    return [path[1:]] if isinstance(feature, tfds.features.Image) and feature.np_dtype != "float32" else []
