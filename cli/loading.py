"""What `cropfeed bench` and `cropfeed preview` show."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cropfeed import checks
from cropfeed.cli.display import say
from cropfeed.errors import Error, explain_os_errors
from cropfeed.loader.dataset import Dataset
from cropfeed.loader.measuring import measure
from cropfeed.messages import size_text


def loader_options(
    data: Dataset, crop: int | None, batch_size: int, preset: str | None, scale: int | None
) -> dict[str, Any]:
    options = data.usual_options(scale) | {"batch_size": batch_size} | ({"crop": crop} if crop else {})
    if preset:
        from cropfeed.transforms.degrade.presets import PRESETS

        options["degrade"] = PRESETS[checks.one_of("--preset", preset.lower().replace("-", ""), PRESETS)]()
    return options


def save_preview(data: Dataset, options: dict[str, Any], path: str) -> None:
    from cropfeed.loader.sheet import draw_sheet

    if not path.lower().endswith(".png"):
        raise Error(f"--out cannot be {path}. Give a name that ends in .png.")
    with explain_os_errors():
        Path(path).write_bytes(draw_sheet(data, options))
    say(f"Saved {path}.")


def show_bench(data: Dataset, options: dict[str, Any], seconds: float, as_json: bool) -> None:
    found = measure(data, options, seconds)
    if as_json:
        print(json.dumps(asdict(found), indent=2))
        return
    say(f"{found.samples_per_second:,.0f} samples/s as NumPy, at crop {options['crop']}, batch {options['batch_size']}")
    reads = (
        f"{size_text(found.disk_bytes_per_second)}/s from disk, {size_text(found.network_bytes_per_second)}/s fetched"
    )
    say(f"{found.busy_cores:.1f} of {found.usable_cores} cores busy, {reads}")
    say(f"The limit is the {found.limit}. {found.advice}")
