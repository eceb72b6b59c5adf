"""What `cropfeed build` shows."""

import json
import sys
from importlib.util import find_spec
from typing import Any

from cropfeed.cli.display import ProgressBar, channels_text, fits_in_memory, say, say_rows, values_text
from cropfeed.errors import BadExamples
from cropfeed.loader.options import usual_crop
from cropfeed.messages import size_text
from cropfeed.pipelines.build import run_build
from cropfeed.pipelines.build.report import bad_example_line
from cropfeed.pipelines.sources.splits import empty_split_warning
from cropfeed.results import Bad, BuildReport

_MOST_FOLDERS = 10
_MOST_EARLY_FAULTS = 20
_CALLS = {
    "tensorflow": (
        "cropfeed",
        "train_dataset({path}, crop={crop}, batch_size=16)",
        'eval_dataset({path}, split="{split}")',
    ),
    "torch": (
        "cropfeed.torch",
        "train_loader({path}, crop={crop}, batch_size=16)",
        'eval_loader({path}, split="{split}")',
    ),
    "numpy": (
        "cropfeed",
        "open({path}).batches(crop={crop}, batch_size=16)",
        'open({path}, split="{split}").eval_batches()',
    ),
}
"""For each framework, the module and its calls for training and for evaluation."""


def build_and_show(recipe: str, source: str, out: str, **options: Any) -> int:
    """Returns the exit status."""
    shown: set[Bad] = set()

    def progress(done: int, found: BuildReport) -> None:
        if found.bad and not (shown or found.dry_run or found.refusal):
            shown.update(first := found.bad[:_MOST_EARLY_FAULTS])
            say(f"{found.bad_count:,} bad example(s) so far; the others are still being read:", stream=sys.stderr)
            say(*map(bad_example_line, first), stream=sys.stderr)
        bar.show(done, found.examples)

    with ProgressBar("Listing and pairing") as bar:
        try:
            report = run_build(recipe, source, out, progress=progress, **options)
        except KeyboardInterrupt:
            say("Interrupted. The same command goes on from the shards that are finished.", stream=sys.stderr)
            return 130
        except BadExamples as error:
            heading, *lines = error.args
            raise BadExamples(heading, *_not_yet_shown(lines, shown)) from None
    if not report.has_run:
        say("The job is staged, and has not run.")
        return 0
    _show_summary(report)
    if report.bad:
        say(f"{'Found' if report.dry_run else 'Left out'} {report.bad_count:,} bad example(s):")
        say(*_not_yet_shown(list(map(bad_example_line, report.bad)), shown))
    if warning := empty_split_warning(report.splits, options.get("val_fraction")):
        say(warning)
    if report.encoding == "raw" and not fits_in_memory(report.raw_bytes):
        say(
            f"{size_text(report.raw_bytes)} of raw pixels will not stay in this machine's memory, so loading will wait "
            "for the disk. --encoding tiles reads far less; --encoding source keeps JPEG files at their size."
        )
    if report.dry_run:
        return int(bool(report.bad) and not options.get("skip_bad"))
    path = json.dumps(out, ensure_ascii=False) if out.isprintable() else repr(out)
    if options.get("no_target"):
        _show_how_to_save_results(report, path)
    else:
        _show_how_to_load(report, path)
    return 0


def _not_yet_shown(lines: list[str], shown: set[Bad]) -> list[str]:
    known = set(map(bad_example_line, shown))
    return [f"  {len(shown)} named above"] * bool(shown) + [line for line in lines if line not in known]


def _show_summary(report: BuildReport) -> None:
    splits = ", ".join(f"{name} {count:,}" for name, count in report.splits.items())
    if report.dry_run:
        say(f"Dry run: {report.examples:,} examples ({splits}), {size_text(report.raw_bytes)} of raw pixels.")
        say(f"The encoding would be {report.encoding}. Nothing was written. The first examples:")
        arrow = " -> " if "target" in report.channels else " + "
        say_rows([" + ".join(inputs) + arrow * bool(inputs) + last] for *inputs, last in report.first_examples)
    else:
        say(f"Built {report.examples:,} examples ({splits}) in {report.seconds:.1f} s.")
        shards = f"{report.shards_written:,} shard(s) written, {report.shards_reused:,} reused"
        say(f"{size_text(report.stored_bytes)} in {report.out}, with the encoding {report.encoding}: {shards}.")
    if report.templates:
        say(f"The templates are {' and '.join(report.templates)}.")
    if report.channels and (report.channels.get("target") != 3 or report.channels.get("input", 3) != 3):
        say(f"It stores {channels_text(report.channels)}.")
    if report.values:
        say(f"It stores the named values {values_text(report.values)}.")
    if report.added is not None:
        say(f"Since the last build: {report.added:,} example(s) added, {report.removed:,} removed.")
    if report.replaced_bytes:
        say(
            f"Replaced files take {size_text(report.replaced_bytes)}. They are kept for a day, for programs that have "
            "the dataset open; `cropfeed clean OUT` removes them now."
        )
    say("By folder:")
    say_rows(((folder, f"{count:,}") for folder, count in report.folders.items()), _MOST_FOLDERS)
    if report.passed_over:
        say("Passed over: " + ", ".join(f"{count:,} {reason}" for reason, count in report.passed_over.items()) + ".")
    if report.unmatched:
        say(f"Images that fit no template include {', '.join(report.unmatched[:3])}.")
    if report.unused_exclusions:
        say(f"Lines of --exclude that matched nothing include {', '.join(report.unused_exclusions)}.")
    if report.dropped_small:
        say(f"Dropped {report.dropped_small:,} image(s) smaller than --min-size.")
    if report.several_frames:
        say(f"Took only the first of several frames or pages in {report.several_frames:,} example(s).")
    if report.composited:
        say(
            f"Composited the alpha of {report.composited:,} example(s) on white; --alpha drop keeps the stored colours."
        )


def _show_how_to_save_results(report: BuildReport, path: str) -> None:
    say("", "Save a model's results with:", "", "    import cropfeed")
    for name in report.splits:
        folder = "results" if len(report.splits) == 1 else f"results/{name}"
        say(f'    cropfeed.evaluate(model, {path}, split="{name}", save="{folder}")')


def _show_how_to_load(report: BuildReport, path: str) -> None:
    """Shows the calls for each framework that is installed, or else for NumPy."""
    crop = usual_crop(report.shortest_training_side, report.scale)
    installed = [name for name in ("tensorflow", "torch") if find_spec(name)] or ["numpy"]
    say("", "Load it with:")
    for framework in installed:
        module, training, evaluation = _CALLS[framework]
        say("", f"    import {module}" + "  # or, for PyTorch" * (framework != installed[0]))
        for name in sorted(report.splits, key=lambda name: name != "train"):
            variable = name if name in ("train", "val", "test") else "data"
            call = (training if name == "train" else evaluation).format(path=path, crop=crop, split=name)
            say(f"    {variable} = {module}.{call}")
