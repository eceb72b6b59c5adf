"""The time of a whole process, for each command and until the first batch."""

import tempfile
from collections.abc import Collection
from pathlib import Path

from benchmarks.children import run_python
from benchmarks.corpus import link_images
from benchmarks.settings import Settings
from benchmarks.tables import print_table
from benchmarks.turns import Score, take_turns

FIRST_BATCH = "import cropfeed, sys; next(iter({}crop=64, batch_size=16)))"


def run(images: list[Path], libraries: Collection[str], settings: Settings) -> None:
    with tempfile.TemporaryDirectory(dir=settings.work) as folder:
        source, out = Path(folder, "source"), Path(folder, "out")
        link_images(images, source)
        commands = {
            "build": ("build", "sr", source, out, "--scale=4", "--dry-run"),
            **{name: (name, out) for name in ("inspect", "verify", "audit", "stats")},
            "preview": ("preview", out, "--out", Path(folder, "sheet.png")),
            "bench": ("bench", out, "--seconds=0"),
        }
        programs = {
            "cropfeed --help": ("-m", "cropfeed", "--help"),
            **{f"cropfeed {name}": ("-m", "cropfeed", *arguments) for name, arguments in commands.items()},
            "first NumPy batch": ("-c", FIRST_BATCH.format("cropfeed.open(sys.argv[1]).batches("), out),
        }
        for library, name, call in (
            ("tensorflow", "tf.data", "train_dataset"),
            ("torch", "PyTorch", "torch.train_loader"),
        ):
            if library in libraries:
                program = FIRST_BATCH.format(f"cropfeed.{call}(sys.argv[1], ")
                programs[f"first {name} batch"] = (
                    "-c",
                    f"import cropfeed.torch; {program}" if library == "torch" else program,
                    out,
                )
                programs[f"import {library}"] = ("-c", f"import {library}")
        run_python("-m", "cropfeed", "build", "sr", source, out, "--scale=4")
        results = take_turns(programs, lambda name: Score(run_python(*programs[name]).seconds, 0), settings.rounds)
    rows = [{"whole process": name, "wall seconds": f"{result.value:.2f}"} for name, result in results.items()]
    print_table(f"Start-up, on {len(images)} photographs", rows, ["The build is a dry run."])
