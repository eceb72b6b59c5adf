"""Tells from a file's name what kind of thing it holds."""

import re
from enum import Enum

from cropfeed.storage.archives.base import archive_kind
from cropfeed.transforms.codecs.decode import IMAGE_SUFFIXES
from cropfeed.transforms.video.frames import VIDEO_SUFFIXES


class Kind(Enum):
    """The values are what messages call such files."""

    IMAGES = "images"
    VIDEOS = "video files"
    RECORDS = "TFRecords"
    PARQUET = "Parquet files"
    ARRAYS = "files of arrays"
    ARCHIVES = "unopened archives"


ARRAY_SUFFIXES = ("h5", "hdf5", "mat")

_KINDS = {
    **dict.fromkeys(VIDEO_SUFFIXES, Kind.VIDEOS),
    **dict.fromkeys(IMAGE_SUFFIXES, Kind.IMAGES),
    **dict.fromkeys(ARRAY_SUFFIXES, Kind.ARRAYS),
    "parquet": Kind.PARQUET,
}
_RECORD_NAME = re.compile(r"\.(tfrecords?|tfrec|tfr|records?)\b|-\d+-of-\d+$", re.IGNORECASE)


def kind_of(path: str) -> Kind | None:
    """Gives None for what cropfeed does not read.

    >>> kind_of("train-00000-of-00002").name, kind_of("train-00000-of-00002.parquet").name, kind_of("notes.txt")
    ('RECORDS', 'PARQUET', None)
    """
    name = path.rpartition("/")[2]
    _, dot, suffix = name.rpartition(".")
    if dot and (kind := _KINDS.get(suffix.lower())):
        return kind
    return Kind.ARCHIVES if archive_kind(name) else Kind.RECORDS if _RECORD_NAME.search(name) else None
