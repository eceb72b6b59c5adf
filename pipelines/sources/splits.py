"""Tells from an example's path which split it belongs to."""

import re
from collections.abc import Collection

from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.example import Example, stable_fraction
from cropfeed.pipelines.options import BuildOptions
from cropfeed.records.templates import split_named as split_named
from cropfeed.records.templates import split_of_path as split_of_path

_SPLIT_WORD = re.compile(r"(?<![a-z])(train(ing)?|val(id(ation)?)?|test(ing)?)(?![a-z])", re.IGNORECASE)


def split_in_name(name: str) -> str | None:
    """The split that one word of a file's name names, as in div2k-train.tfrecord."""
    splits = {split_named(word) for word in re.findall(r"[A-Za-z]+", name)} - {None}
    return splits.pop() if len(splits) == 1 else None


def with_split(example: Example, options: BuildOptions, counts: BuildCounts) -> Example:
    """Gives the example its final split, and counts what `check_splits` needs."""
    if not options.split:
        (counts.with_split if example.split else counts.without_split).add(example.key)
        if not example.split and (hint := _split_hint(example.key)):
            counts.split_hints.add(hint)
    split = options.split or example.split or "train"
    # The target's name decides, so that two inputs of one target never go to different splits.
    if (
        options.val_fraction
        and split == "train"
        and stable_fraction(example.target_name, b"val") < options.val_fraction
    ):
        split = "val"
    return example._replace(split=split)


def empty_split_warning(splits: Collection[str], val_fraction: float | None) -> str | None:
    """Says so if `val_fraction` moved no example or every one, as it may in a small dataset."""
    if not val_fraction or not splits or ("train" in splits and "val" in splits):
        return None
    given, overwrite = option("val_fraction", val_fraction), option("overwrite", True)
    if "train" in splits:
        return f"With {given}, no example went to val. Give more images, or a larger fraction and {overwrite}."
    return f"With {given}, no example is left in train. Give more images, or a smaller fraction and {overwrite}."


def _split_hint(key: str) -> tuple[str, bool] | None:
    """For a key with a word such as train or test in it: the pattern that its siblings fit, and whether it is train.

    >>> _split_hint("DIV2K_valid_HR/0801.png"), _split_hint("images/train_17.png")
    (('DIV2K_{split}_HR/', False), ('images/{split}', True))
    """
    found = _SPLIT_WORD.search(key)
    if not found:
        return None
    rest, slash, _ = key[found.end() :].partition("/")
    return f"{key[: found.start()]}{{split}}{rest + slash if slash else ''}", found[0].lower().startswith("train")


def check_splits(counts: BuildCounts) -> None:
    """Refuses a SOURCE in which evaluation images could be taken for training images."""
    if counts.with_split.count and counts.without_split.count:
        raise Error(
            f"SOURCE has splits, as in {counts.with_split.first()[0]}, and also {counts.without_split.count:,} "
            f"example(s) beside them, such as {counts.without_split.first()[0]}. Move those into a split folder, "
            f"name them in {option('exclude')}, or take all as one split with {option('split', 'NAME')}."
        )
    hints = counts.split_hints.first()
    for pattern, is_training in hints:
        if is_training and (pattern, False) in hints:
            raise Error(
                f"SOURCE has paths like {pattern} for training and for evaluation, and all would become train. "
                f"Put {{split}} in a template, build each part by itself with {option('split', 'NAME')}, "
                f"or take all for training with {option('split', 'train')}."
            )
