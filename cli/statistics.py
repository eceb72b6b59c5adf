"""What `cropfeed stats` shows."""

import json

from cropfeed.cli.display import say, say_rows
from cropfeed.pipelines.stats import stats_in_this_process

_BARS = " ▁▂▃▄▅▆▇█"
_BINS_PER_BAR = 8


def show_stats(out: str, split: str | None, as_json: bool, beam_args: list[str]) -> None:
    figures = stats_in_this_process(out, split, beam_args)
    if as_json:
        print(json.dumps(figures))
        return
    say(f"{figures['examples']:,} examples in {figures['split']}; values on 0..1, weighted by pixels")
    for role in (role for role in ("input", "target") if role in figures):
        own = figures[role]
        sizes = (f"{side} {', '.join(map(str, own[side].values()))}" for side in ("width", "height"))
        say(f"{role}: {'; '.join(sizes)} (least, quartiles, most)")
        columns = zip(own["mean"], own["std"], own["histogram"], strict=True)
        say_rows([f"mean {mean:.4f}", f"std {std:.4f}", _bars(counts)] for mean, std, counts in columns)
    say(f"The loader's normalize=True now works, and so does the SavedModel in {figures['transform_fn']}.")


def _bars(counts: list[int]) -> str:
    heights = [sum(counts[start : start + _BINS_PER_BAR]) for start in range(0, len(counts), _BINS_PER_BAR)]
    return "".join(_BARS[-(-height * (len(_BARS) - 1) // max(heights))] for height in heights)
