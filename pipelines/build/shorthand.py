"""Spells out what stands for templates, which is `layout` or a folder, and hints at a layout where none was given."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.build.recipes import recipe_named
from cropfeed.pipelines.sources import tfds
from cropfeed.pipelines.sources.folders import folders_as_templates, names_folders
from cropfeed.pipelines.sources.layouts import ROLE_OPTIONS, layout_hint, with_layout
from cropfeed.pipelines.sources.listing import Tree
from cropfeed.records.output import Output
from cropfeed.storage.addresses import Address
from cropfeed.storage.schemes import storage_at


def spelled_out(recipe_name: str, source: Address, out: Address, scratch: Address, **given: Any) -> dict[str, Any]:
    """Returns the options of a build with templates in place of any shorthand."""
    recipe = recipe_named(recipe_name)
    options = recipe.options(**given)

    def tree() -> Tree:
        # The lists of archives are kept in OUT, where the build will look for them.
        storage = storage_at(out)
        Output(storage).check_ownership()
        work = storage_at(scratch) if options.dry_run else storage
        return Tree.at(os.fsdecode(source), storage, work, recipe.has_frames, [*options.input, options.target or ""])

    if options.layout:
        return with_layout(given, tree(), recipe.takes("input"))
    if names_folders(options) and not os.fsdecode(source).startswith(tfds.PREFIX):
        return given | folders_as_templates(options, tree(), recipe.has_frames)
    return given


@contextmanager
def explaining_layouts(source: Address, out: Address, given: dict[str, Any], spelled: dict[str, Any]) -> Iterator[None]:
    """Adds to a refusal what `layout` stood for or, if no option chose the files, which layout would."""
    try:
        yield
    except Error as error:
        if layout := given.get("layout"):
            meaning = " ".join(option(name, value) for name, value in spelled.items() if name not in given)
            error.args += (f"{option('layout', layout)} stands for {meaning}.",)
        elif not any(given.get(name) for name in ROLE_OPTIONS):
            # SOURCE itself may be what is wrong.
            with suppress(Error, OSError):
                error.args += tuple(layout_hint(Tree.at(os.fsdecode(source), storage_at(out))))
        raise
