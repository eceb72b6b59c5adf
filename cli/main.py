"""The `cropfeed` command. Each subcommand imports what it needs only when it runs, so that help is instant."""

import sys
from typing import Annotated, Any

import typer

import cropfeed
from cropfeed.cli.display import say
from cropfeed.runners.beam_import import declare_process_ours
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
Scale = Annotated[int | None, typer.Option(metavar="N", help="For --preset, on a dataset that stores no input.")]


def _option(help_text: str, metavar: str | None = None, name: str | None = None) -> Any:
    return typer.Option(*filter(None, [name]), help=help_text, metavar=metavar, show_default=False)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"cropfeed {cropfeed.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_show_version)] = False,
) -> None:
    pass


@app.command(context_settings={"allow_extra_args": True})
def build(
    context: typer.Context,
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help="sr, paired, triplets, denoise, compress or video.")],
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A folder, a glob in quotes, TFRecords or tfds:NAME.")
    ],
    out: Out,
    scale: Annotated[int | None, _option("The target's size over the input's. sr needs it.", "N")] = None,
    input: Annotated[list[str] | None, _option("The inputs' template. Repeat it to stack channels.", "T")] = None,
    target: Annotated[str | None, _option("The targets' template, such as 'HR/{id}.png'.", "T")] = None,
    side_by_side: Annotated[str | None, _option("Each file holds a pair.", "input-left|input-right")] = None,
    pairs: Annotated[str | None, _option("A CSV file with the columns input and target.", "FILE")] = None,
    chop: Annotated[str | None, _option("Keep this part of a target that is too large.", "centre|top-left")] = None,
    min_size: Annotated[int | None, _option("denoise, compress: the shortest side in training (256).", "N")] = None,
    small: Annotated[str | None, _option("What becomes of smaller images.", "resize|squash|drop")] = None,
    warp: Annotated[bool, _option("triplets, video: warp neighbours onto the middle frame.", name="--warp")] = False,
    every: Annotated[int | None, _option("video: keep every Nth frame.", "N")] = None,
    colour_matrix: Annotated[str | None, _option("video: in place of the files' tags.", "bt601|bt709|bt2020")] = None,
    colour_range: Annotated[str | None, _option("video: in place of the files' tags.", "limited|full")] = None,
    list_: Annotated[str | None, _option("Take only what this file names, one to a line.", "FILE", "--list")] = None,
    exclude: Annotated[
        list[str] | None, _option("Leave out what this file names. Repeat it for several.", "FILE")
    ] = None,
    split: Annotated[str | None, _option("Add all of SOURCE to OUT as this split.", "NAME")] = None,
    val_fraction: Annotated[float | None, _option("Move this share of train to val.", "F")] = None,
    grey: Annotated[bool, _option("Store one channel.", name="--grey")] = False,
    alpha: Annotated[str | None, _option("Composite on white (the default), or ignore alpha.", "white|drop")] = None,
    float_range: Annotated[tuple[float, float] | None, _option("Black and white in float files.", "LOW HIGH")] = None,
    to_srgb: Annotated[bool, _option("Convert files with a colour profile to sRGB.", name="--to-srgb")] = False,
    ignore_profiles: Annotated[
        bool, _option("Pair files whose colour profiles differ, as they are.", name="--ignore-profiles")
    ] = False,
    encoding: Annotated[str | None, _option("How pixels are stored (raw).", "raw|tiles|source")] = None,
    shard_size: Annotated[float | None, _option("The size of an average shard (256).", "MB")] = None,
    skip_bad: Annotated[bool, _option("Publish without the bad examples.", name="--skip-bad")] = False,
    overwrite: Annotated[bool, _option("Replace a dataset of another source or options.", name="--overwrite")] = False,
    dry_run: Annotated[bool, _option("Show what would be built, and write nothing.", name="--dry-run")] = False,
) -> None:
    """Build or update a dataset. Options after -- go to Beam."""
    from cropfeed.cli.building import run_build

    if context.args:
        raise cropfeed.Error(
            f"build takes one SOURCE and one OUT, and was also given {safe_to_show(context.args[0])}. "
            "If SOURCE or a template has a *, put it in quotes."
        )
    options: dict[str, Any] = {name.rstrip("_"): value for name, value in context.params.items()}
    options |= {"input": input or None, "warp": warp or None}
    raise typer.Exit(run_build(beam_args=context.obj, **options))


@app.command()
def inspect(out: Out, as_json: AsJson = False) -> None:
    """Show a dataset's recipe, options, sizes and skipped files."""
    from cropfeed.cli.inspecting import show_dataset

    show_dataset(out, as_json)


@app.command()
def verify(out: Out) -> None:
    """Check every checksum. Exits 1 naming each damaged file, and how to mend it."""
    from cropfeed.cli.display import ProgressBar

    with ProgressBar("Reading") as bar:
        findings = cropfeed.verify(out, bar.show)
    say(*findings or [f"{safe_to_show(out)} is sound."])
    raise typer.Exit(int(bool(findings)))


@app.command()
def clean(out: Out) -> None:
    """Remove the files that updates have replaced, which are otherwise kept for a day."""
    from cropfeed.messages import size_text

    say(f"Freed {size_text(cropfeed.clean(out))}.")


@app.command()
def stats(context: typer.Context, out: Out, split: Split = None, as_json: AsJson = False) -> None:
    """Find each role's mean, deviation and histogram, for normalize=True. Options after -- go to Beam."""
    from cropfeed.cli.statistics import show_stats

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
    from cropfeed.cli.auditing import run_audit

    raise typer.Exit(run_audit(out, against or [], as_json, html, strict, context.obj))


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
    declare_process_ours()
    arguments = sys.argv[1:]
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    try:
        app(arguments[:cut], prog_name="cropfeed", obj=arguments[cut + 1 :])
    except cropfeed.Error as error:
        say(f"Error: {error.args[0]}", *error.args[1:], stream=sys.stderr)
        sys.exit(1)
