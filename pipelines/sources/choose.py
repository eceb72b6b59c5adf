"""Works out what kind of thing SOURCE is."""

from cropfeed.errors import Error
from cropfeed.pipelines.build.recipes import Recipe
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources import tfds
from cropfeed.pipelines.sources.base import Source
from cropfeed.pipelines.sources.frames import NumberedFrames, TemplatedFrames, is_frame, template_for
from cropfeed.pipelines.sources.images import EveryImage, TabledPairs, TemplatedImages, is_image
from cropfeed.pipelines.sources.listing import Tree, is_hidden, suffix_of
from cropfeed.pipelines.sources.records import RawRecords, is_record_file
from cropfeed.pipelines.sources.video import VideoFiles, is_video
from cropfeed.storage.base import JsonFile, Storage
from cropfeed.transforms.codecs.decode import IMAGE_SUFFIXES
from cropfeed.transforms.video.frames import VIDEO_SUFFIXES

Pairs = list[list[str]]


def choose_source(
    address: str, out: Storage, recipe: Recipe, options: BuildOptions, letter: JsonFile[Pairs], pairs: Pairs | None
) -> Source:
    """`letter` will bring the rows of `--pairs` to the workers."""
    if recipe.is_video:
        return _video_source(Tree.at(address, out), options)
    paired = recipe.reads_input and not options.side_by_side
    if address.startswith(tfds.PREFIX):
        return tfds.TfdsImages(address, out, options, paired)
    if _holds_images(tree := Tree.at(address, out)):
        return _image_source(tree, recipe, options, letter, pairs)
    return _record_source(tree, options, paired)


def _video_source(tree: Tree, options: BuildOptions) -> Source:
    if options.warp and len(options.input) > 1:
        raise Error("--warp stacks a frame's neighbours as its input, so it takes one --input at most.")
    if _means_video_files(tree, options.target):
        return VideoFiles(tree, options)
    if options.colour_matrix or options.colour_range:
        flag = "--colour-matrix" if options.colour_matrix else "--colour-range"
        raise Error(f"{flag} is for video files, and this build reads frames from {tree.address}. Drop it.")
    if not _holds_images(tree):
        raise Error(f"SOURCE {tree.address} holds TFRecords. The recipe video takes frames or video files.")
    if options.input and not options.target:
        raise Error(
            "--input needs --target too, as in --input 'low/{clip}/{t:d}.png' --target 'high/{clip}/{t:d}.png'."
        )
    return TemplatedFrames(tree, options, options.target) if options.target else NumberedFrames(tree, options)


def _means_video_files(tree: Tree, target: str | None) -> bool:
    """Otherwise the build reads frames. Where SOURCE has both, only `--target` can say which."""
    if (
        target
        and suffix_of(target) not in VIDEO_SUFFIXES
        and ("{t:d}" in target or suffix_of(target) in IMAGE_SUFFIXES)
    ):
        return False
    video = frame = None
    for file in tree.all_files():
        video = video or (file.path if is_video(file.path) else None)
        frame = frame or (file.path if is_frame(file.path) else None)
        if video and target:
            break
        if video and frame:
            raise Error(
                f"SOURCE {tree.address} has video files, such as {video}, and also frames, such as {frame}.",
                f"For the frames, give a template such as --target '{template_for(frame)}'.",
                f"For the video files, give one such as --target '{{name:path}}.{suffix_of(video)}'.",
            )
    return bool(video)


def _image_source(
    tree: Tree, recipe: Recipe, options: BuildOptions, letter: JsonFile[Pairs], pairs: Pairs | None
) -> Source:
    templates = [*options.input, *filter(None, [options.target])]
    if pairs:
        if templates or options.side_by_side:
            raise Error("--pairs says which files belong together. Drop --input, --target and --side-by-side.")
        return TabledPairs(tree, options, letter, len(pairs[0]) - 1)
    if recipe.reads_input and not options.side_by_side:
        if not (options.input and options.target):
            raise Error(
                f"The recipe {recipe.name} needs --input and --target, as in --input 'low/{{id}}.png' "
                "--target 'high/{id}.png'; or --pairs FILE; or --side-by-side input-left."
            )
        return TemplatedImages(tree, options, options.input, options.target)
    if len(templates) > 1:
        raise Error(f"--side-by-side reads one file for each pair, so it takes one template, not {len(templates)}.")
    return TemplatedImages(tree, options, (), templates[0]) if templates else EveryImage(tree, options)


def _record_source(tree: Tree, options: BuildOptions, paired: bool) -> Source:
    if options.input or options.target or options.pairs:
        raise Error(f"SOURCE {tree.address} holds TFRecords, which have no names to pair by. Drop the templates.")
    source = RawRecords(tree, options, paired)
    source.check_first_record()
    return source


def _holds_images(tree: Tree) -> bool:
    """Otherwise it holds TFRecords."""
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
