"""Works out from its files and the options what kind of thing SOURCE is."""

import re
import sys
from contextlib import suppress
from typing import NamedTuple

from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources import tfds
from cropfeed.pipelines.sources.base import Source
from cropfeed.pipelines.sources.containers.arrays import ArrayImages
from cropfeed.pipelines.sources.containers.pages import Pages
from cropfeed.pipelines.sources.containers.parquet import ParquetRows
from cropfeed.pipelines.sources.images import ImageFiles, Rows, TabledPairs, TemplatedImages
from cropfeed.pipelines.sources.kinds import Kind, kind_of
from cropfeed.pipelines.sources.listing import Tree, is_hidden
from cropfeed.pipelines.sources.records import RawRecords
from cropfeed.records import tfrecord
from cropfeed.storage.base import File, JsonFile, Storage

_REMEDIES = {
    Kind.VIDEOS: "The recipe video takes those.",
    Kind.PARQUET: "The recipes for images take those.",
    Kind.ARRAYS: "The recipes for images take those.",
    Kind.ARCHIVES: "An archive inside another is not opened, so unpack the outer one.",
}
_OTHER_ARCHIVE = re.compile(r"\.(7z|rar|zst|lz4|gz|bz2|xz|iso|z01|(zip|7z|tar|gz)\.\w+)$", re.IGNORECASE)


class SourceRequest(NamedTuple):
    address: str
    out: Storage
    options: BuildOptions
    pairs: Rows | None
    pairs_file: JsonFile[Rows]
    """Where the workers will find the rows of `pairs`."""

    def tree(self, takes_videos: bool = False) -> Tree:
        """What is kept of its archives goes where the side files go, which in a dry run is not OUT."""
        return Tree.at(self.address, self.out, self.pairs_file.storage, takes_videos, _templates(self.options))


def _templates(options: BuildOptions) -> list[str]:
    return [*options.input, *filter(None, [options.target])]


def source_of_images(request: SourceRequest, reads_input: bool) -> Source:
    address, out, options, *_ = request
    is_paired = reads_input and not options.side_by_side
    if address.startswith(tfds.PREFIX):
        return tfds.TfdsImages(address, out, options, is_paired)
    tree = request.tree()
    kind = _kind_to_read(tree, options)
    if kind == Kind.IMAGES:
        files = _image_files(tree, request, is_paired)
        return Pages(files) if options.pages else files
    for name in ("pairs", "pages"):
        if getattr(options, name):
            raise Error(f"{option(name)} is for image files, and SOURCE {tree.address} holds {kind.value}. Drop it.")
    if kind != Kind.RECORDS:
        return (ParquetRows if kind == Kind.PARQUET else ArrayImages)(tree, options, is_paired)
    if options.input or options.target:
        raise Error(f"SOURCE {tree.address} holds TFRecords, which have no names to pair by. Drop the templates.")
    source = RawRecords(tree, options, is_paired)
    source.check_first_record()
    return source


def _image_files(tree: Tree, request: SourceRequest, is_paired: bool) -> Source:
    options = request.options
    templates = _templates(options)
    if request.pairs:
        if templates or options.side_by_side:
            raise Error(
                f"{option('pairs')} says which files belong together. "
                f"Drop {option('input')}, {option('target')} and {option('side_by_side')}."
            )
        return TabledPairs(tree, options, request.pairs_file, len(request.pairs[0]) - 1)
    if is_paired:
        if not (options.input and options.target):
            raise Error(
                f"This recipe needs {option('input')} and {option('target')}. "
                f"They are folders in SOURCE, as in {option('input', 'lq')} {option('target', 'gt')}, "
                f"or templates, as in {option('input', 'low/{id}.png')} {option('target', 'high/{id}.png')}. "
                f"You can also give {option('pairs', 'FILE')}, or {option('side_by_side', 'input-left')}. "
                f"For test images that have no target, add {option('no_target', True)}."
            )
        return TemplatedImages(tree, options, options.input, options.target)
    if len(templates) > 1:
        raise Error(
            f"{option('side_by_side')} reads one file for each pair, so it takes one template, not {len(templates)}."
        )
    return TemplatedImages(tree, options, (), templates[0]) if templates else ImageFiles(tree, options)


def holds_images(tree: Tree) -> bool:
    """Gives False if it holds TFRecords, and raises if it holds neither."""
    found = _first_files(tree)
    if not found.keys() & {Kind.IMAGES, Kind.RECORDS}:
        raise _nothing_to_read(tree, found)
    return Kind.IMAGES in found


def _first_files(tree: Tree, stops_at_an_image: bool = True) -> dict[Kind | None, File]:
    """Gives a file of each kind."""
    found: dict[Kind | None, File] = {}
    for file in tree.all_files():
        if not is_hidden(file.path):
            kind = kind_of(file.path) or (Kind.RECORDS if _is_named_record_file(tree, file) else None)
            found.setdefault(kind, file)
            if kind == Kind.IMAGES and stops_at_an_image:
                break
    return found


def _is_named_record_file(tree: Tree, file: File) -> bool:
    """A TFRecord file may have any name, if it is all of SOURCE."""
    if file.path != tree.glob:
        return False
    with tree.storage.open(file) as opened, suppress(ValueError):
        return bool(next(tfrecord.find_records(opened, sys.maxsize)))
    return False


def _kind_to_read(tree: Tree, options: BuildOptions) -> Kind:
    """Images come before all else, unless the options can only mean something else."""
    names = _templates(options)
    may_be_columns = bool(names) and all(re.fullmatch(r"[^{/.]+", name) for name in names)
    found = _first_files(tree, stops_at_an_image=not (options.axes or may_be_columns))
    if options.axes and Kind.ARRAYS not in found:
        raise Error(f"{option('axes')} is for .h5 and .mat files, and SOURCE {tree.address} has none. Drop it.")
    if options.axes:
        return Kind.ARRAYS
    if may_be_columns and Kind.PARQUET in found:
        return Kind.PARQUET
    if Kind.IMAGES in found:
        return Kind.IMAGES
    if Kind.RECORDS in found:
        if isinstance(tree.storage.stat(found[Kind.RECORDS].path), File):
            return Kind.RECORDS
        raise Error(f"SOURCE {tree.address} holds TFRecords inside an archive, which cropfeed cannot read. Unpack it.")
    if Kind.PARQUET in found and Kind.ARRAYS in found:
        raise Error(
            f"SOURCE {tree.address} holds Parquet files, such as {found[Kind.PARQUET].path}, and also files of arrays, "
            f"such as {found[Kind.ARRAYS].path}. Give a SOURCE or a glob that has only one kind."
        )
    if readable := found.keys() & {Kind.PARQUET, Kind.ARRAYS}:
        return Kind(readable.pop())
    raise _nothing_to_read(tree, found)


def _nothing_to_read(tree: Tree, found: dict[Kind | None, File]) -> Error:
    for kind, remedy in _REMEDIES.items():
        if kind in found:
            return Error(f"SOURCE {tree.address} has no images, only {kind.value} such as {found[kind].path}. {remedy}")
    start = f"SOURCE {tree.address} has "
    if None not in found:
        return Error(f"{start}no files. Give a folder with PNG, JPEG or other images, at any depth.")
    for file in tree.all_files():
        if _OTHER_ARCHIVE.search(file.path) and not is_hidden(file.path):
            return Error(
                f"{start}no images, and cropfeed cannot open {file.path}. Unpack it, or give a zip or tar file."
            )
    return Error(
        f"{start}no images, only files such as {found[None].path}. Give a folder with PNG, JPEG or other images at any "
        "depth, or zip, tar, LMDB, Parquet, HDF5, MATLAB or TFRecord files."
    )
