"""Works out whether SOURCE holds frames, or files that are whole clips."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from cropfeed.errors import BadExample, Error
from cropfeed.messages import option
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.base import Source
from cropfeed.pipelines.sources.choose import SourceRequest, holds_images
from cropfeed.pipelines.sources.images import is_image
from cropfeed.pipelines.sources.listing import Tree, is_hidden, suffix_of
from cropfeed.pipelines.sources.pairing import MatchedFile, Pairing
from cropfeed.pipelines.sources.video.files import VideoFiles, is_video
from cropfeed.pipelines.sources.video.frames import NumberedFrames, TemplatedFrames, template_for
from cropfeed.storage.base import File
from cropfeed.transforms.codecs.decode import IMAGE_SUFFIXES, Decoding
from cropfeed.transforms.codecs.sequence import ImageSequence
from cropfeed.transforms.video.frames import VIDEO_SUFFIXES
from cropfeed.transforms.video.stacks import STACK_SUFFIXES

_YUV = frozenset({"yuv"})
_VIDEOS = VIDEO_SUFFIXES - _YUV
_MOST_OPENED = 20
"""After so many files with one suffix, the others are taken to be of the same kind."""


def source_of_frames(request: SourceRequest) -> Source:
    tree, options = request.tree(takes_videos=True), request.options
    if options.warp and len(options.input) > 1:
        raise Error(
            f"{option('warp')} stacks a frame's neighbours as its input, so it takes one {option('input')} at most."
        )
    if options.input and not options.target:
        raise Error(
            f"{option('input')} needs {option('target')} too, such as {option('target', 'high/{clip}/{t:d}.png')} "
            f"or {option('target', 'high/{clip}.mp4')}."
        )
    for name in ("pages", "axes"):
        if getattr(options, name):
            raise Error(f"{option(name)} is for the recipes that take single images. Drop it.")
    suffixes = _suffixes_of_clips(tree, options)
    for names, kind, own in (
        (("colour_matrix", "colour_range"), "video files", VIDEO_SUFFIXES),
        (("yuv_size", "yuv_format"), ".yuv files", _YUV),
    ):
        for name in names:
            if getattr(options, name) and not suffixes & own:
                raise Error(f"{option(name)} is for {kind}, and this build reads none from {tree.address}. Drop it.")
    if suffixes:
        return VideoFiles(tree, options, suffixes, options.input, options.target)
    if not holds_images(tree):
        raise Error(f"SOURCE {tree.address} holds TFRecords. The recipe video takes frames or video files.")
    return TemplatedFrames(tree, options, options.target) if options.target else NumberedFrames(tree, options)


def _suffixes_of_clips(tree: Tree, options: BuildOptions) -> frozenset[str]:
    """Returns none if the build reads frames."""
    if not options.target:
        return _suffixes_among(tree, tree.all_files, has_template=False)
    if suffix_of(options.target) not in VIDEO_SUFFIXES and "{t:d}" in options.target:
        return frozenset()
    *inputs, target = (_suffixes_for(tree, template, options) for template in (*options.input, options.target))
    return target.union(*inputs) if target else target


def _suffixes_for(tree: Tree, template: str, options: BuildOptions) -> frozenset[str]:
    if suffix_of(template) in VIDEO_SUFFIXES:
        return _YUV if suffix_of(template) in _YUV else _VIDEOS
    pairing = Pairing((), template, bool(options.split))

    def fitting() -> Iterator[File]:
        matched = pairing.match_all(tree.all_files(), BuildCounts())
        return (one.file for one in matched if isinstance(one, MatchedFile))

    suffixes = _suffixes_among(tree, fitting, has_template=True)
    # If nothing fits among videos, the build says so with examples of their paths.
    is_open = suffix_of(template) not in IMAGE_SUFFIXES
    return _VIDEOS if not suffixes and is_open and any(is_video(file.path) for file in tree.all_files()) else suffixes


def _suffixes_among(tree: Tree, files: Callable[[], Iterable[File]], has_template: bool) -> frozenset[str]:
    """Animations and .yuv files often lie beside videos or frames, as previews or originals, so those come first."""
    video = frame = yuv = None
    for file in files():
        suffix = "" if is_hidden(file.path) else suffix_of(file.path)
        video = video or (file.path if suffix in _VIDEOS else None)
        frame = frame or (None if has_template or not template_for(file.path) else file.path)
        yuv = yuv or suffix in _YUV
        if video and has_template:
            break
        if video and frame:
            raise Error(
                f"SOURCE {tree.address} has video files, such as {video}, and also frames, such as {frame}.",
                f"For the frames, give a template such as {option('target', template_for(frame))}.",
                f"For the video files, give one such as {option('target', '{name:path}.' + suffix_of(video))}.",
            )
    if video:
        return _VIDEOS
    if yuv and not frame:
        return _YUV
    return _suffixes_of_stacks(tree, (file for file in files() if is_image(file.path)), not has_template)


def _suffixes_of_stacks(tree: Tree, images: Iterable[File], yields_to_frames: bool) -> frozenset[str]:
    """Returns the suffixes of the images that have several frames, unless a still that is a frame has precedence."""
    opened: Counter[str] = Counter()
    found = set()
    for file in images:
        suffix = suffix_of(file.path)
        if suffix in found and opened[suffix] >= _MOST_OPENED:
            continue
        count = 1
        if suffix in STACK_SUFFIXES and opened[suffix] < _MOST_OPENED:
            opened[suffix] += 1
            count = _count_frames(tree, file)
        if count > 1:
            found.add(suffix)
        elif count == 1 and yields_to_frames and template_for(file.path):
            return frozenset()
    return frozenset(found)


def _count_frames(tree: Tree, file: File) -> int:
    """A bad file has none. The build reports it later."""

    def count() -> int:
        with tree.storage.open(file) as opened, ImageSequence(opened, Decoding(keep_channels=True)) as frames:
            return len(frames)

    with suppress(BadExample):
        return tree.storage.retrying(file.path, count) if file.size else 0
    return 0
