"""The recipes. Each says which options it takes, where its examples come from, and what it does to them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.options import declared_options
from cropfeed.pipelines.build import steps
from cropfeed.pipelines.example import ExampleImages
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.base import Source
from cropfeed.pipelines.sources.choose import SourceRequest, source_of_images
from cropfeed.pipelines.sources.video.choose import source_of_frames
from cropfeed.records.manifest import VIDEO, Provenance

WindowStep = Callable[[ExampleImages | None, ExampleImages, ExampleImages | None, BuildOptions], ExampleImages]
"""A step that also sees the examples before and after."""


@dataclass(frozen=True)
class Recipe:
    name: str
    own_options: tuple[str, ...]
    """The options that it takes beside those of all recipes."""
    steps: tuple[steps.RecipeStep, ...]
    defaults: dict[str, Any] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    stores_input: bool = True
    loader_defaults: dict[str, Any] = field(default_factory=dict)

    has_frames: ClassVar[bool] = False
    libraries: ClassVar[tuple[str, ...]] = ()
    """What decodes its files, beside the libraries for images."""

    def takes(self, name: str) -> bool:
        return name in self.own_options or declared_options(BuildOptions)[name].about.for_all_recipes

    def options(self, **given: Any) -> BuildOptions:
        options, usual = BuildOptions(**given), BuildOptions()
        for name in given:
            if not self.takes(name) and getattr(options, name) != getattr(usual, name):
                takers = ", ".join(recipe.name for recipe in RECIPES.values() if recipe.takes(name))
                raise Error(f"The recipe {self.name} takes no {option(name)}. Drop it, or use one of: {takers}.")
        for name in self.required:
            if name not in given:
                raise Error(f"The recipe {self.name} needs {option(name)}, as in {option(name, 4)}.")
        if options.no_target and options.target:
            raise Error(f"{option('no_target')} cannot go with {option('target')}. Give only {option('input')}.")
        for name in ("warp", "grey") if options.channels == "keep" else ():
            if getattr(options, name):
                raise Error(f"{option('channels', 'keep')} cannot go with {option(name)}. Drop one of them.")
        if options.no_target and options.develop_raw:
            raise Error(f"{option('develop_raw')} is for targets, so it cannot go with {option('no_target')}.")
        settled = {*given, *["target"] * options.no_target}
        return replace(options, **{name: value for name, value in self.defaults.items() if name not in settled})

    def source(self, request: SourceRequest) -> Source:
        request = _with_last_input_as_target(request)
        is_single = request.options.no_target and not request.options.input
        return source_of_images(request, reads_input=self.takes("input") and not is_single)

    def stored_inputs(self, given_inputs: int, options: BuildOptions) -> int:
        """How many images are stacked in a stored input."""
        return given_inputs or int(self.stores_input)

    def has_given_input(self, provenance: Provenance) -> bool:
        """Whether the inputs of a built dataset came from the user's files, and were not computed."""
        return self.takes("input")

    def window_step(self, options: BuildOptions) -> WindowStep | None:
        return None

    def apply(self, images: ExampleImages, options: BuildOptions) -> ExampleImages:
        for step in self.steps:
            images = step(images, options)
        return images


def _with_last_input_as_target(request: SourceRequest) -> SourceRequest:
    """With `no_target`, a source reads the last input in the target's place. `steps.as_inputs_alone` moves it back."""
    options = request.options
    if not (options.no_target and options.input):
        return request
    return request._replace(options=replace(options, input=options.input[:-1], target=options.input[-1]))


class VideoRecipe(Recipe):
    """Its examples are frames, and each is stored once."""

    has_frames = True
    libraries = ("av",)

    def source(self, request: SourceRequest) -> Source:
        if request.options.no_target and request.options.warp and len(request.options.input) > 1:
            raise Error(f"{option('warp')} takes one {option('input')} at most.")
        return source_of_frames(_with_last_input_as_target(request))

    def stored_inputs(self, given_inputs: int, options: BuildOptions) -> int:
        return 3 if options.warp else given_inputs or int(options.scale > 1)

    def has_given_input(self, provenance: Provenance) -> bool:
        return "input" in provenance.pairing

    def window_step(self, options: BuildOptions) -> WindowStep | None:
        return steps.warp_neighbours if options.warp else None


RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe(
            "sr",
            ("scale",),
            (steps.shrink_into_input,),
            required=("scale",),
            loader_defaults={"augment": ["hflip", "vflip", "rot90"]},
        ),
        Recipe(
            "paired",
            ("input", "scale", "side_by_side", "pairs", "columns", "no_target", "chop"),
            (steps.as_inputs_alone, steps.separate_halves, steps.align_target),
        ),
        Recipe(
            "triplets",
            ("input", "scale", "no_target", "chop", "warp"),
            (steps.as_inputs_alone, steps.align_target, steps.warp_inputs),
            defaults={"input": ("{id}_prev.*", "{id}_frame.*", "{id}_nxt.*"), "target": "{id}_res.*", "scale": 2},
        ),
        VideoRecipe(
            VIDEO,
            (
                *("input", "scale", "no_target", "chop", "warp", "every"),
                *("colour_matrix", "colour_range", "yuv_size", "yuv_format"),
            ),
            (steps.as_inputs_alone, steps.align_or_shrink),
        ),
        Recipe(
            "denoise",
            ("min_size", "small"),
            (steps.handle_small,),
            defaults={"min_size": 256, "small": "resize"},
            stores_input=False,
            loader_defaults={"noise_sigma": {"training": [0, 50], "evaluation": 25}},
        ),
        Recipe(
            "compress",
            ("min_size", "small"),
            (steps.handle_small,),
            defaults={"min_size": 256, "small": "drop"},
            stores_input=False,
            loader_defaults={"outputs": "target", "small": "skip"},
        ),
    )
}


def recipe_named(name: str) -> Recipe:
    return RECIPES[checks.one_of("RECIPE", name, RECIPES)]
