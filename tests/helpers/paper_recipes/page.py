"""Runs the commands and calls of docs/papers.md, from the page's own text."""

import re
import shlex
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

from making import ROOT, command
from oracle import same

import cropfeed
from paper_recipes.sources import SOURCES

PAGE = (ROOT / "docs/papers.md").read_text()
# The text of an entry, by each name to which it assigns a loader.
ENTRIES = {
    name: entry for entry in PAGE.split("\n## ") for name in re.findall(r"(?m)^(\w+) = cropfeed\.\w+_dataset\(", entry)
}


def code(entry, language):
    return "".join(re.findall(rf"(?ms)^```{language}\n(.*?)^```$", entry))


@dataclass(frozen=True)
class Call:
    """The arguments that the page gives a loader. A method's keywords replace some of them."""

    is_training: bool
    path: object
    options: dict

    def dataset(self, **changes):
        make = cropfeed.train_dataset if self.is_training else cropfeed.eval_dataset
        return make(self.path, **self.options | changes)

    def batches(self, **changes):
        data = cropfeed.open(self.path)
        return (data.batches if self.is_training else data.eval_batches)(**self.options | changes)

    def step(self, step, *names):
        """The samples of one batch as dicts, with key and info. The page's batch must be the outputs `names`."""
        batch = self.batches(outputs={name: name for name in (*names, "key", "info")})[step]
        assert same(self.batches()[step], [batch[name] for name in names])
        return [part(batch, number) for number in range(len(batch["key"]))]

    def samples(self, wanted, *names):
        return list(islice((sample for step in count() for sample in self.step(step, *names)), wanted))

    def draws(self, wanted, *names, **changes):
        """The info, key and further outputs of many samples, in one dict."""
        outputs = {name: name for name in (*names, "key", "info")}
        batch = self.batches(**{"outputs": outputs, "batch_size": wanted} | changes)[0]
        return batch | batch["info"]


def part(nest, index):
    return {name: part(value, index) for name, value in nest.items()} if isinstance(nest, dict) else nest[index]


class _Recorder:
    """Stands in for cropfeed in the page's code, and returns a `Call` in place of a loader."""

    def train_dataset(self, path, **options):
        return Call(True, path, options)

    def eval_dataset(self, path, **options):
        return Call(False, path, options)

    def __getattr__(self, name):
        return getattr(cropfeed, name)


class Reader:
    """Follows the page in the current folder, and builds each dataset once."""

    def __init__(self):
        self._done = set()

    def __getitem__(self, name):
        for line in code(ENTRIES[name], "sh").replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line)
            source = arguments[2]
            if not Path(source).exists():
                SOURCES[source](Path(source))
            if tuple(arguments) not in self._done:
                assert (program, command(*arguments)) == ("cropfeed", 0), line
                self._done.add(tuple(arguments))
        names = {"cropfeed": _Recorder()}
        exec(code(ENTRIES[name], "python"), names)
        return names[name]
