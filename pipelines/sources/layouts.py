"""The layouts of public datasets. `--layout`, the hint that names one, and the manual's table all come from here."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.sources.images import is_image
from cropfeed.pipelines.sources.listing import Tree
from cropfeed.pipelines.sources.pairing import Pairing
from cropfeed.records.templates import literal
from cropfeed.storage.base import File

GivenOptions = dict[str, Any]

ROLE_OPTIONS = ("input", "target", "pairs", "side_by_side")
"""These say which files a build takes."""
_SCALE = "<scale>"
_SCALES = (4, 2, 3, 8)
"""The first is the default."""
_MOST_FILES_FOR_A_HINT = 200_000
_LONG_NUMBER = re.compile(r"[0-9]{3,}")


class DatasetLayout(NamedTuple):
    title: str
    forms: tuple[GivenOptions, ...]
    """The options for each form in which the dataset is passed around. The first that fits SOURCE is used."""

    def at_scale(self, scale: int = _SCALES[0]) -> list[GivenOptions]:
        return [
            {name: scale if value == _SCALE else value.replace(_SCALE, str(scale)) for name, value in form.items()}
            for form in self.forms
        ]


def _pairs(title: str, *templates: tuple[str, str], **more: str) -> DatasetLayout:
    scale = {"scale": _SCALE} if _SCALE in templates[0][0] else {}
    return DatasetLayout(title, tuple({"input": low, "target": high} | scale | more for low, high in templates))


def _only(title: str, **options: str) -> DatasetLayout:
    return DatasetLayout(title, (options,))


_REALBLUR = ("RealBlur-J_{v}/scene{s:d}/blur/blur_{n:d}.png", "RealBlur-J_{v}/scene{s:d}/gt/gt_{n:d}.png")
_VIMEO = "sequences/{video}/{shot}/im{t:d}.png"

LAYOUTS = {
    "div2k": _pairs("DIV2K", ("DIV2K_{split}_LR_bicubic/X<scale>/{id}x<scale>.png", "DIV2K_{split}_HR/{id}.png")),
    "flickr2k": _pairs("Flickr2K", ("Flickr2K_LR_bicubic/X<scale>/{id}x<scale>.png", "Flickr2K_HR/{id}.png")),
    "set5": _pairs("Set5 and others, as in EDSR's benchmark", ("LR_bicubic/X<scale>/{id}x<scale>.png", "HR/{id}.png")),
    "set5-mod12": _pairs("Set5 and others, as in BasicSR", ("LRbicx<scale>/{id}.png", "GTmod12/{id}.png")),
    "set5-srf": _pairs(
        "Set5 and others, as in SelfExSR",
        ("image_SRF_<scale>/img_{id:d}_SRF_<scale>_LR.png", "image_SRF_<scale>/img_{id:d}_SRF_<scale>_HR.png"),
    ),
    "realsr": _pairs("RealSR V3", ("{cam}/{split}/<scale>/{id}_LR<scale>.png", "{cam}/{split}/<scale>/{id}_HR.png")),
    "rain100": _pairs("Rain100H and L, train", ("rain-{id:d}.png", "norain-{id:d}.png")),
    "rain100-test": _pairs("Rain100H and L, test", ("rainy/rain-{id:d}.png", "norain-{id:d}.png")),
    "rain100-later": _pairs(
        "Rain100H and L, the later release",
        ("rain/norain-{id:d}x2.png", "norain/norain-{id:d}.png"),
        ("rain/X2/norain-{id:d}x2.png", "norain/norain-{id:d}.png"),
        ("rain/norain-{id:d}.png", "norain/norain-{id:d}.png"),
    ),
    "rain1400": _pairs("Rain1400", ("rainy_image/{id:d}_{k:d}.jpg", "ground_truth/{id:d}.jpg")),
    "rain800": _only("Rain800", input="training/{id}.*", side_by_side="input-right"),
    "reside-its": _pairs("RESIDE ITS", ("hazy/{id:d}_{k:d}_{haze}.png", "clear/{id:d}.png")),
    "reside-ots": _pairs("RESIDE OTS", ("hazy/{id:d}_{a}_{b}.jpg", "clear/{id:d}.*")),
    "sots-outdoor": _pairs(
        "RESIDE SOTS outdoor",
        ("outdoor/hazy/{id:d}_{a}_{b}.*", "outdoor/gt/{id:d}.*"),
        ("outdoor/hazy/{id:d}_{a}_{b}.*", "outdoor/clear/{id:d}.*"),
    ),
    "sots-indoor": _pairs(
        "RESIDE SOTS indoor",
        ("indoor/hazy/{id:d}_{k:d}.png", "indoor/gt/{id:d}.png"),
        ("indoor/hazy/{id:d}_{k:d}.png", "indoor/clear/{id:d}.png"),
        chop="centre",
    ),
    "gopro": _pairs("GoPro", ("{split}/{clip}/blur/{t:d}.png", "{split}/{clip}/sharp/{t:d}.png")),
    "realblur-j": _pairs("RealBlur-J, train", _REALBLUR, list="RealBlur_J_train_list.txt"),
    "realblur-j-test": _pairs("RealBlur-J, test", _REALBLUR, list="RealBlur_J_test_list.txt"),
    "sidd": _pairs("SIDD Medium", ("Data/{scene}/{n:d}_NOISY_SRGB_{k:d}.png", "Data/{scene}/{n:d}_GT_SRGB_{k:d}.png")),
    "polyu": _pairs("PolyU", ("CroppedImages/{id}_real.jpg", "CroppedImages/{id}_mean.jpg")),
    "lol": _pairs("LOL, train", ("our485/low/{id}.png", "our485/high/{id}.png")),
    "lol-test": _pairs("LOL, test", ("eval15/low/{id}.png", "eval15/high/{id}.png")),
    "dpdd": _only("DPDD", pairs="pairs.csv"),
    "facades": _only("pix2pix facades", input="{split}/{id}.jpg", side_by_side="input-right"),
    "reds": _pairs(
        "REDS",
        ("{split}_sharp_bicubic/X<scale>/{clip}/{t:d}.png", "{split}_sharp/{clip}/{t:d}.png"),
        ("{split}/{split}_sharp_bicubic/X<scale>/{clip}/{t:d}.png", "{split}/{split}_sharp/{clip}/{t:d}.png"),
    ),
    "vid4": _pairs("Vid4", ("BIx<scale>/{clip}/{t:d}.png", "GT/{clip}/{t:d}.png")),
    "vimeo90k": _only("Vimeo-90K, train", target=_VIMEO, list="sep_trainlist.txt"),
    "vimeo90k-test": _only("Vimeo-90K, test", target=_VIMEO, list="sep_testlist.txt"),
    "clic": _only("CLIC 2020", target="train/{id}.png"),
    "imagenet": _only("ImageNet", target="{synset}/{id}.jpeg"),
}


def with_layout(given: GivenOptions, tree: Tree, takes_input: bool) -> GivenOptions:
    """Replaces the option `layout` by the options that it stands for. A recipe without inputs takes the targets."""
    name = given["layout"]
    if clash := next((role for role in ROLE_OPTIONS if given.get(role)), None):
        raise Error(f"{option('layout')} says which files to take, so it cannot go with {option(clash)}. Drop one.")
    given = {key: value for key, value in given.items() if value is not None and key not in ("layout", *ROLE_OPTIONS)}
    if f"{name}-test" in LAYOUTS and given.get("split") in ("val", "test") and not given.get("list"):
        raise Error(
            f"{option('layout', name)} takes the training images, which must not become {given['split']}. "
            f"Give {option('layout', f'{name}-test')}."
        )
    forms = LAYOUTS[name].at_scale(given.get("scale") or _SCALES[0])
    if given.get("split") and any("{split}" in str(value) for value in forms[0].values()):
        raise Error(
            f"{option('layout', name)} finds the splits itself, and {option('split')} would put all of them into one. "
            "Drop it."
        )
    if not takes_input:
        if "target" not in forms[0]:
            raise Error(f"{option('layout', name)} is for the recipe paired.")
        forms = [{key: form[key] for key in ("target", "list") if key in form} for form in forms]
    if "pairs" in forms[0]:
        return forms[0] | given
    found = _fitting(forms, _unlike_images(tree.all_files()))
    if len(found) > 1:
        raise Error(f"{option('layout', name)} fits {' and '.join(found)} in {tree.address}. Give one as SOURCE.")
    # If nothing fits, the build says which template, and what the paths look like.
    return next(iter(found.values()), forms[0]) | given


def layout_hint(tree: Tree) -> list[str]:
    """Gives a line for a message if SOURCE fits any layouts. Those that would fit almost any folder are left out."""
    files, hints = _unlike_images(islice(tree.all_files(), _MOST_FILES_FOR_A_HINT)), []
    for name, layout in LAYOUTS.items():
        if {"input", "target"} <= layout.forms[0].keys() or "list" in layout.forms[0]:
            scales = _SCALES if "scale" in layout.forms[0] else _SCALES[:1]
            if scale := next((scale for scale in scales if _fitting(layout.at_scale(scale), files)), None):
                other_scale = f" with {option('scale', scale)}" * (scale != _SCALES[0])
                hints.append(f"{option('layout', name)}{other_scale} ({layout.title})")
    return [f"SOURCE fits a known dataset: give {', or '.join(hints)}."] if hints else []


def _unlike_images(files: Iterable[File]) -> list[File]:
    """Keeps one of the images whose paths differ only in long numbers, since a layout fits all of those or none."""
    return list({_LONG_NUMBER.sub("0", file.path): file for file in files if is_image(file.path)}.values())


def _fitting(forms: list[GivenOptions], files: list[File]) -> dict[str, GivenOptions]:
    """Gives the first form that fits, for SOURCE and for each folder in it, since archives often wrap a dataset."""
    by_folder: dict[str, list[File]] = {"": files}
    for file in files:
        if "/" in file.path:
            by_folder.setdefault(file.path.partition("/")[0] + "/", []).append(file)
    found: dict[str, GivenOptions] = {}
    for folder, own in by_folder.items():
        for form in (_inside(folder, form) for form in forms):
            if folder not in found and "" not in found and _fits(form, own):
                found[folder] = form
    return found


def _inside(folder: str, form: GivenOptions) -> GivenOptions:
    templates = {role: literal(folder) + form[role] for role in ("input", "target") if role in form}
    return form | templates | ({"list": folder + form["list"]} if "list" in form else {})


def _fits(form: GivenOptions, files: list[File]) -> bool:
    *inputs, target = templates = [form[role] for role in ("input", "target") if role in form]
    counts = BuildCounts()
    matches = Pairing(inputs, target, whole_source=False).match_all(files, counts)
    return any(len(counts.template_hits) == len(templates) for _ in matches)
