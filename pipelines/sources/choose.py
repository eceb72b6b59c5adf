"""Works out from its files and the options what kind of thing SOURCE is."""

from typing import NamedTuple

from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources import tfds
from cropfeed.pipelines.sources.base import Source
from cropfeed.pipelines.sources.frames import NumberedFrames, TemplatedFrames, template_for
from cropfeed.pipelines.sources.images import ImageFiles, Rows, TabledPairs, TemplatedImages, is_image
from cropfeed.pipelines.sources.listing import Tree, is_hidden, suffix_of
from cropfeed.pipelines.sources.records import RawRecords, is_record_file
from cropfeed.pipelines.sources.video import VideoFiles, is_video
from cropfeed.storage.base import JsonFile, Storage
from cropfeed.transforms.codecs.decode import IMAGE_SUFFIXES
from cropfeed.transforms.video.frames import VIDEO_SUFFIXES


class SourceRequest(NamedTuple):
    address: str
    out: Storage
    options: BuildOptions
    pairs: Rows | None
    pairs_file: JsonFile[Rows]
    """Where the workers will find the rows of `pairs`."""


def source_of_images(request: SourceRequest, reads_input: bool) -> Source:
    address, out, options, *_ = request
    is_paired = reads_input and not options.side_by_side
    if address.startswith(tfds.PREFIX):
        return tfds.TfdsImages(address, out, options, is_paired)
    tree = Tree.at(address, out)
    if _holds_images(tree):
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


def source_of_frames(request: SourceRequest) -> Source:
    tree, options = Tree.at(request.address, request.out), request.options
    if options.warp and len(options.input) > 1:
        raise Error(
            f"{option('warp')} stacks a frame's neighbours as its input, so it takes one {option('input')} at most."
        )
    if _means_video_files(tree, options.target):
        return VideoFiles(tree, options)
    for name in ("colour_matrix", "colour_range"):
        if getattr(options, name):
            raise Error(f"{option(name)} is for video files, and this build reads frames from {tree.address}. Drop it.")
    if not _holds_images(tree):
        raise Error(f"SOURCE {tree.address} holds TFRecords. The recipe video takes frames or video files.")
    if options.input and not options.target:
        raise Error(
            f"{option('input')} needs {option('target')} too, such as {option('target', 'high/{clip}/{t:d}.png')}."
        )
    return TemplatedFrames(tree, options, options.target) if options.target else NumberedFrames(tree, options)


def _means_video_files(tree: Tree, target: str | None) -> bool:
    """Otherwise the build reads frames. Where SOURCE has both, only the target's template can say which."""
    suffix = suffix_of(target or "")
    if suffix not in VIDEO_SUFFIXES and ("{t:d}" in (target or "") or suffix in IMAGE_SUFFIXES):
        return False
    video = frame = None
    for file in tree.all_files():
        video = video or (file.path if is_video(file.path) else None)
        frame = frame or (file.path if template_for(file.path) else None)
        if video and target:
            break
        if video and frame:
            raise Error(
                f"SOURCE {tree.address} has video files, such as {video}, and also frames, such as {frame}.",
                f"For the frames, give a template such as {option('target', template_for(frame))}.",
                f"For the video files, give one such as {option('target', '{name:path}.' + suffix_of(video))}.",
            )
    return bool(video)


def _holds_images(tree: Tree) -> bool:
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
