"""The `cropfeed` command. Each subcommand imports what it needs only when it runs, so that help is instant."""

import gc
import logging
import sys
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand, TyperOption

import cropfeed
from cropfeed.cli.display import ProgressBar, say
from cropfeed.messages import flag, size_text
from cropfeed.options import declared_options
from cropfeed.pipelines.options import BuildOptions, RecipeName
from cropfeed.storage.addresses import safe_to_show

app = typer.Typer(
    help="Builds datasets for image and video restoration once, and serves exactly paired crops from them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Out = Annotated[str, typer.Argument(metavar="OUT", help="The dataset's folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Split = Annotated[str | None, typer.Option(metavar="NAME", help="The split to read (train).")]
Crop = Annotated[int | None, typer.Option(metavar="N", help="The crop's side in target pixels (192, if that fits).")]
BatchSize = Annotated[int, typer.Option(metavar="N", help="Samples in a batch.")]
Preset = Annotated[str | None, typer.Option(metavar="realesrgan", help="Make the inputs by this degradation model.")]
Scale = Annotated[int | None, typer.Option(metavar="N", help="Make inputs at this scale, if it is not the stored one.")]
_FLAG_TYPES: dict[str, Any] = {"N": int, "F": float, "MB": float, "LOW HIGH": tuple[float, float]}


def _option(help_text: str, metavar: str | None = None, name: str | None = None) -> Any:
    return typer.Option(*filter(None, [name]), help=help_text, metavar=metavar, show_default=False)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"cropfeed {cropfeed.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_show_version)] = False,
    verbose: Annotated[bool, _option("Show the log of cropfeed and of Beam.", name="--verbose")] = False,
) -> None:
    if verbose:
        logging.basicConfig(level=logging.INFO)


class _BuildCommand(TyperCommand):
    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        """`build RECIPE --help` shows only the options of that recipe."""
        if "--help" in arguments and (names := set(arguments) & set(get_args(RecipeName))):
            from cropfeed.pipelines.build.recipes import recipe_named

            recipe = recipe_named(min(names, key=arguments.index))
            for parameter in self.params:
                if isinstance(parameter, TyperOption):
                    parameter.hidden = not recipe.takes(str(parameter.name))
        return super().parse_args(context, arguments)


def _with_build_options(command: Any) -> Any:
    """Gives the command a flag for each option of a build. Their values are checked later, as those from Python are."""
    *leading, _ = signature(command).parameters.values()
    flags = []
    for name, declared in declared_options(BuildOptions).items():
        kind = list[str] if declared.default == () else _FLAG_TYPES.get(declared.about.metavar, str)
        default = f" The default is {declared.default}." if declared.default and declared.about.for_all_recipes else ""
        described = _option(
            declared.about.help + default, declared.about.metavar or "|".join(declared.choices), flag(name)
        )
        annotation: Any = Annotated[bool if declared.type is bool else kind | None, described]
        flags.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    command.__signature__ = Signature([*leading, *flags])
    return command


@app.command(cls=_BuildCommand, context_settings={"allow_extra_args": True})
@_with_build_options
def build(
    context: typer.Context,
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help=f"One of {', '.join(get_args(RecipeName))}.")],
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A folder, a glob in quotes, a file or tfds:NAME.")],
    out: Out,
    **options: Any,
) -> None:
    """Build or update a dataset. Options after -- go to Beam."""
    from cropfeed.cli.build import build_and_show

    if context.args:
        raise cropfeed.Error(
            f"build takes one SOURCE and one OUT, and was also given {safe_to_show(context.args[0])}.",
            "To pair two folders, give the folder above them as SOURCE, and name them, as in --input lq --target gt.",
            "If SOURCE or a template has a *, put it in quotes.",
        )
    given = {name: value for name, value in options.items() if value is not None}
    raise typer.Exit(build_and_show(recipe, source, out, beam_args=context.obj, **given))


@app.command()
def inspect(out: Out, as_json: AsJson = False) -> None:
    """Show a dataset's recipe, options, sizes and skipped files."""
    from cropfeed.cli.inspect import show_dataset

    show_dataset(out, as_json)


@app.command()
def verify(out: Out) -> None:
    """Check every checksum. Exits 1 naming each damaged file, and how to repair it."""
    with ProgressBar("Reading") as bar:
        findings = cropfeed.verify(out, bar.show)
    say(*findings or [f"{safe_to_show(out)} is sound."])
    raise typer.Exit(int(bool(findings)))


@app.command()
def clean(out: Out) -> None:
    """Remove the files that updates have replaced, which are otherwise kept for a day."""
    say(f"Freed {size_text(cropfeed.clean(out))}.")


@app.command()
def convert(
    context: typer.Context, out: Out, encoding: Annotated[str, _option("How to store the pixels.", "raw|tiles")]
) -> None:
    """Store a dataset in another encoding, without its SOURCE. Options after -- go to Beam."""
    from cropfeed.cli.convert_and_copy import convert_and_show

    convert_and_show(out, encoding, context.obj)


@app.command()
def copy(
    source: Annotated[str, typer.Argument(metavar="FROM", help="A dataset's folder, or its remote address.")],
    out: Annotated[str, typer.Argument(metavar="TO", help="A folder, or an s3:// or gs:// address.")],
    overwrite: Annotated[bool, _option("Replace another dataset in TO.", name="--overwrite")] = False,
) -> None:
    """Copy a dataset and check its checksums. The same command resumes or updates the copy."""
    from cropfeed.cli.convert_and_copy import copy_and_show

    copy_and_show(source, out, overwrite)


@app.command()
def stats(context: typer.Context, out: Out, split: Split = None, as_json: AsJson = False) -> None:
    """Find each role's mean, deviation and histogram, for normalize=True. Options after -- go to Beam."""
    from cropfeed.cli.stats import show_stats

    show_stats(out, split, as_json, context.obj)


@app.command()
def audit(
    context: typer.Context,
    out: Out,
    against: Annotated[list[str] | None, _option("Also look for this dataset's images in OUT.", "OUT2")] = None,
    as_json: AsJson = False,
    html: Annotated[str | None, _option("Save a page with a picture of each finding.", "FILE")] = None,
    strict: Annotated[bool, _option("Exit 1 if anything is found.", name="--strict")] = False,
) -> None:
    """Find duplicates, leaks, misaligned and mismatched pairs, and blank images. Options after -- go to Beam."""
    from cropfeed.cli.audit import audit_and_show

    raise typer.Exit(audit_and_show(out, against or [], as_json, html, strict, context.obj))


@app.command()
def score(
    results: Annotated[str, typer.Argument(metavar="RESULTS", help="A folder with an image for each example.")],
    out: Out,
    split: Annotated[str | None, _option("The split to score (val, else test, else the only one).", "NAME")] = None,
    y: Annotated[bool, _option("Score only the luma, as papers on super-resolution do.", name="--y")] = False,
    shave: Annotated[int, _option("Leave out a border of so many pixels.", "N")] = 0,
    as_json: AsJson = False,
    html: Annotated[str | None, _option("Save a page with the worst cases.", "FILE")] = None,
) -> None:
    """Find the PSNR and SSIM of saved results, which are paired with the targets by name."""
    from cropfeed.cli.score import score_and_show

    score_and_show(results, out, split, y, shave, as_json, html)


@app.command()
def preview(
    out: Out,
    picture: Annotated[str, typer.Option("--out", metavar="FILE", help="The picture to save.")] = "sheet.png",
    split: Split = None,
    crop: Crop = None,
    batch_size: BatchSize = 16,
    preset: Preset = None,
    scale: Scale = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Another seed shows other crops.")] = 0,
) -> None:
    """Save a picture of a batch: each input beside its target, as the model will get them."""
    from cropfeed.cli.loading import loader_options, save_preview

    data = cropfeed.open(out, split)
    save_preview(data, loader_options(data, crop, batch_size, preset, scale) | {"seed": seed}, picture)


@app.command()
def bench(
    out: Out,
    split: Split = None,
    crop: Crop = None,
    batch_size: BatchSize = 16,
    preset: Preset = None,
    scale: Scale = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to measure.")] = 5,
    cache: Annotated[str | None, _option("A local folder for the blocks of a remote dataset.", "FOLDER")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure what this host's loader delivers, and say what limits it."""
    from cropfeed.cli.loading import loader_options, show_bench

    data = cropfeed.open(out, split, cache=cache)
    show_bench(data, loader_options(data, crop, batch_size, preset, scale), seconds, as_json)


def main() -> None:
    arguments = sys.argv[1:]
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    try:
        app(arguments[:cut], prog_name="cropfeed", obj=arguments[cut + 1 :])
    except cropfeed.Error as error:
        say(f"Error: {error.args[0]}", *error.args[1:], stream=sys.stderr)
        sys.exit(1)
    finally:
        # Spares the interpreter a last search for garbage among all of Beam's objects.
        gc.freeze()
