"""What `cropfeed stats` shows."""

import json

from cropfeed.cli.display import say, say_rows
from cropfeed.pipelines.stats import stats_in_this_process

_BARS = " ▁▂▃▄▅▆▇█"
_BINS_PER_BAR = 8


def show_stats(out: str, split: str | None, as_json: bool, beam_args: list[str]) -> None:
    result = stats_in_this_process(out, split, beam_args)
    if as_json:
        print(json.dumps(result))
        return
    say(f"{result['examples']:,} examples in {result['split']}; values on 0..1, weighted by pixels")
    roles = {"input": result["input"]} if "input" in result else {}
    for role, own in (roles | ({"target": result["target"]} if "target" in result else {})).items():
        sides = {"width": own["width"], "height": own["height"]}
        sizes = (f"{side} {', '.join(map(str, values.values()))}" for side, values in sides.items())
        say(f"{role}: {'; '.join(sizes)} (least, quartiles, most)")
        columns = zip(own["mean"], own["std"], own["histogram"], strict=True)
        say_rows([f"mean {mean:.4f}", f"std {std:.4f}", _bars(counts)] for mean, std, counts in columns)
    say(f"The loader's normalize=True now works, and so does the SavedModel in {result['transform_fn']}.")


def _bars(counts: list[int]) -> str:
    heights = [sum(counts[start : start + _BINS_PER_BAR]) for start in range(0, len(counts), _BINS_PER_BAR)]
    return "".join(_BARS[-(-height * (len(_BARS) - 1) // max(heights))] for height in heights)
