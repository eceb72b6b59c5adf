"""The recipes. Each is data: its options, its deterministic steps, and what the loader does by default."""

from dataclasses import dataclass, field
from typing import Any

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.pipelines.build import steps
from cropfeed.pipelines.build.steps import Pictures, Step
from cropfeed.pipelines.options import OPTION_NAMES, RECIPE_OPTIONS, BuildOptions, flag_name
from cropfeed.records.manifest import VIDEO

REQUIRED = object()


@dataclass(frozen=True)
class Recipe:
    name: str
    defaults: dict[str, Any]
    """Its own options, and any default that it changes."""
    steps: tuple[Step, ...]
    stores_input: bool = True
    loader_defaults: dict[str, Any] = field(default_factory=dict)

    @property
    def reads_input(self) -> bool:
        return "input" in self.defaults

    @property
    def is_video(self) -> bool:
        return self.name == VIDEO

    def options(self, given: dict[str, Any]) -> BuildOptions:
        checks.known_options(given, OPTION_NAMES)
        given = {name: value for name, value in given.items() if value is not None}
        for name in given:
            if name in RECIPE_OPTIONS and name not in self.defaults:
                takers = ", ".join(recipe.name for recipe in RECIPES.values() if name in recipe.defaults)
                raise Error(f"The recipe {self.name} takes no {flag_name(name)}. Drop it, or use one of: {takers}.")
        merged = {name: value for name, value in (self.defaults | given).items() if value is not None}
        for name, value in merged.items():
            if value is REQUIRED:
                raise Error(f"The recipe {self.name} needs {flag_name(name)}, as in {flag_name(name)} 4.")
        return BuildOptions.checked(merged)

    def apply(self, pictures: Pictures, options: BuildOptions) -> Pictures:
        for step in self.steps:
            pictures = step(pictures, options)
        return pictures


_TRIPLET = {"input": ("{id}_prev.*", "{id}_frame.*", "{id}_nxt.*"), "target": "{id}_res.*"}

RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe(
            "sr",
            {"scale": REQUIRED},
            (steps.chop_to_scale, steps.shrink_into_input),
            loader_defaults={"augment": ["hflip", "vflip", "rot90"]},
        ),
        Recipe(
            "paired",
            {"input": None, "scale": 1, "side_by_side": None, "pairs": None, "chop": None},
            (steps.part_halves, steps.align_target),
        ),
        Recipe(
            "triplets",
            {**_TRIPLET, "scale": 2, "chop": None, "warp": False},
            (steps.align_target, steps.warp_neighbours),
        ),
        Recipe(
            VIDEO,
            {
                "input": None,
                "scale": 1,
                "chop": None,
                "warp": False,
                "every": 1,
                "colour_matrix": None,
                "colour_range": None,
            },
            (steps.align_or_shrink,),
        ),
        Recipe(
            "denoise",
            {"min_size": 256, "small": "resize"},
            (steps.handle_small,),
            stores_input=False,
            loader_defaults={"noise_sigma": {"training": [0, 50], "evaluation": 25}},
        ),
        Recipe(
            "compress",
            {"min_size": 256, "small": "drop"},
            (steps.handle_small,),
            stores_input=False,
            loader_defaults={"outputs": "target", "small": "skip"},
        ),
    )
}


def recipe_named(name: str) -> Recipe:
    return RECIPES[checks.one_of("RECIPE", name, RECIPES)]
