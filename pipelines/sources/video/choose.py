"""Works out whether SOURCE holds video files or frames."""

from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.sources.base import Source
from cropfeed.pipelines.sources.choose import SourceRequest, holds_images
from cropfeed.pipelines.sources.listing import Tree, suffix_of
from cropfeed.pipelines.sources.video.files import VideoFiles, is_video
from cropfeed.pipelines.sources.video.frames import NumberedFrames, TemplatedFrames, template_for
from cropfeed.transforms.codecs.decode import IMAGE_SUFFIXES
from cropfeed.transforms.video.frames import VIDEO_SUFFIXES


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
    if not holds_images(tree):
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
