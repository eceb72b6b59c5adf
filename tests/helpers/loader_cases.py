"""Small datasets of each kind, and a loader with each option that every front end must serve alike and resume."""

import pytest
from making import noise, save

import cropfeed

CLIPS = {"a": 9, "b": 7, "c": 4}


@pytest.fixture(scope="session")
def clean(photos, tmp_path_factory):
    """The photos as tiles, without inputs."""
    out = tmp_path_factory.mktemp("clean")
    cropfeed.build("denoise", photos, out, min_size=1, encoding="tiles")
    return out


@pytest.fixture(scope="session")
def rain(tmp_path_factory):
    """Three pairs of one size, each with a whole number, a decimal one and a text."""
    source, out = tmp_path_factory.mktemp("rain_files"), tmp_path_factory.mktemp("rain")
    lines = ["input,target,iso,ratio,camera"]
    for number in range(3):
        for role in ("input", "target"):
            save(source / role / f"{number}.png", noise(f"{role}{number}", (20, 28)))
        lines.append(f"input/{number}.png,target/{number}.png,{100 << number},{number + 0.5},{'é' * (number + 1)}")
    (source / "pairs.csv").write_text("\n".join(lines), "utf-8")
    cropfeed.build("paired", source, out, pairs=source / "pairs.csv")
    return out


@pytest.fixture(scope="session")
def film(tmp_path_factory):
    """Clips of 9, 7 and 4 frames of noise, as tiles at scale 2."""
    source, out = tmp_path_factory.mktemp("film_files"), tmp_path_factory.mktemp("film")
    for clip, length in CLIPS.items():
        for number in range(length):
            save(source / clip / f"{number}.png", noise(f"{clip}{number}", (24, 36)))
    cropfeed.build("video", source, out, scale=2, encoding="tiles")
    return out


def _jitter(sample, rng):
    sample["target"] = sample["target"][:3, :3] + rng.normal()
    sample["points"], sample["word"] = rng.random((4, 2)), sample["key"] + "é"


def _cases(x2, clean, rain, film):
    """Gives the path and the options of each."""
    usual, stages = {"crop": 8, "batch_size": 3}, {2: {"crop": 12, "batch_size": 2}, 4: {"crop": 48}}
    tasks = {"dark": cropfeed.Task(clean, 2, lambda image, rng: image * rng.random()), "rain": cropfeed.Task(rain)}
    points = {"transform": _jitter, "outputs": ("input", "target", "points", "word")}
    return {
        "transform": (x2, {"scale": (1, 4), "input_crop": 8, "batch_size": 3, **points}),
        "points": (x2, {"scale": (1, 4), "input_crop": 8, "batch_size": 3, "points": 9, "outputs": ("input", "coord")}),
        "schedule": (x2, {**usual, "schedule": stages, "small": "pad", "mixup": 1.2, "mixup_probability": 0.7}),
        "resized": (x2, {**usual, "scale": 4, "rescale": (1, 0.5), "sample": "area", "align": 8}),
        "tasks": (tasks, {**usual, "outputs": ("input", "target", "task")}),
        "values": (rain, {**usual, "outputs": ("input", "iso", "ratio", "camera")}),
        "windows": (film, {**usual, "interval": (1, 2), "augment": "mirror", "input_frames": (0, 5)}),
        "clips": (film, {"crop": 8, "batch_size": 1, "frames": "clip", "outputs": ("target", "info")}),
    }


@pytest.fixture(params=list(_cases(*"abcd")))
def case(request, x2, clean, rain, film):
    return _cases(x2, clean, rain, film)[request.param]
