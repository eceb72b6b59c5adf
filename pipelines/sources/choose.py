"""Works out from its files and the options what kind of thing SOURCE is."""

from typing import NamedTuple

from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources import tfds
from cropfeed.pipelines.sources.base import Source
from cropfeed.pipelines.sources.images import ImageFiles, Rows, TabledPairs, TemplatedImages, is_image
from cropfeed.pipelines.sources.listing import Tree, is_hidden
from cropfeed.pipelines.sources.records import RawRecords, is_record_file
from cropfeed.storage.base import JsonFile, Storage


class SourceRequest(NamedTuple):
    address: str
    out: Storage
    options: BuildOptions
    pairs: Rows | None
    pairs_file: JsonFile[Rows]
    """Where the workers will find the rows of `pairs`."""

    def tree(self, takes_videos: bool = False) -> Tree:
        return Tree.at(self.address, self.out)


def source_of_images(request: SourceRequest, reads_input: bool) -> Source:
    address, out, options, *_ = request
    is_paired = reads_input and not options.side_by_side
    if address.startswith(tfds.PREFIX):
        return tfds.TfdsImages(address, out, options, is_paired)
    tree = Tree.at(address, out)
    if holds_images(tree):
        return _image_files(tree, request, is_paired)
    if options.input or options.target or options.pairs:
        raise Error(f"SOURCE {tree.address} holds TFRecords, which have no names to pair by. Drop the templates.")
    source = RawRecords(tree, options, is_paired)
    source.check_first_record()
    return source


def _image_files(tree: Tree, request: SourceRequest, is_paired: bool) -> Source:
    options = request.options
    templates = [*options.input, *filter(None, [options.target])]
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
                f"This recipe needs {option('input')} and {option('target')}, "
                f"such as {option('input', 'low/{id}.png')} and {option('target', 'high/{id}.png')}. "
                f"You can also give {option('pairs', 'FILE')}, or {option('side_by_side', 'input-left')}."
            )
        return TemplatedImages(tree, options, options.input, options.target)
    if len(templates) > 1:
        raise Error(
            f"{option('side_by_side')} reads one file for each pair, so it takes one template, not {len(templates)}."
        )
    return TemplatedImages(tree, options, (), templates[0]) if templates else ImageFiles(tree, options)


def holds_images(tree: Tree) -> bool:
    """Gives False if it holds TFRecords, and raises if it holds neither."""
    other, has_records = None, False
    for file in tree.all_files():
        if is_image(file.path):
            return True
        has_records |= is_record_file(file.path) or file.path == tree.glob
        other = other or (None if is_hidden(file.path) else file.path)
    if has_records:
        return False
    what = f"no images, only files such as {other}" if other else "no files"
    raise Error(f"SOURCE {tree.address} has {what}. Give a folder with PNG, JPEG or other images, at any depth.")
