"""Makes the arrays of a batch from its samples.

A maker gives some of the outputs, and may wrap another. fill.py uses only those that the options
need, so an option that is not used costs nothing.
"""

from collections.abc import Callable
from typing import Any, Protocol

from cropfeed.loader.outputs import ArraySpec
from cropfeed.loader.sampling.samples import Samples

Arrays = dict[str, Any]
"""The outputs by name, each with an entry for each sample. Images that differ in size are a list."""
Make = Callable[[slice], Arrays]


class Maker(Protocol):
    specs: dict[str, ArraySpec]
    """What it makes, which is those of the wanted outputs that it knows. The number of samples is left open."""

    def plan(self, samples: Samples) -> Make:
        """Does what can be done for many samples at once, and returns the function that makes a part of them."""
        ...
