"""With `channels="keep"`, the files say how many channels a dataset has. What most files of a template have counts."""

from collections import Counter
from collections.abc import Iterator

from cropfeed.messages import option


def usual_channels(counts: Counter[tuple[int, ...]]) -> tuple[int, ...]:
    """From how many examples have which channels in their images, to the commonest number for each image.

    >>> usual_channels(Counter({(4, 3): 2, (4, 1): 1, (3, 3): 1}))
    (4, 3)
    """

    def commonest(place: int) -> int:
        totals: Counter[int] = Counter()
        for channels, examples in counts.items():
            totals[channels[place]] += examples
        return max(totals, key=lambda number: (totals[number], number))

    return tuple(map(commonest, range(len(next(iter(counts), ())))))


def why_unusual(own: tuple[int, ...], usual: tuple[int, ...], templates: tuple[str, ...], has_target: bool) -> str:
    def differences() -> Iterator[str]:
        for place, (found, wanted) in enumerate(zip(own, usual, strict=True)):
            role = "target" if has_target and place == len(own) - 1 else "input"
            others = f"files that fit {templates[place]}" if templates else f"{role}s"
            yield from [f"its {role} has {found} channel(s), and most {others} have {wanted}"] * (found != wanted)

    return f"{'; '.join(differences())}; with {option('channels', 'keep')} they must agree"
