"""Runs the examples in the source's docstrings.

pytest's own collection would import each file by its folder's name, and not as a part of `cropfeed`.
"""

import doctest
from importlib import import_module

import pytest
from source_tree import MODULES


@pytest.mark.parametrize("module", [module for module, path in MODULES.items() if ">>> " in path.read_text()])
def test_the_examples_give_what_they_show(module):
    failed, attempted = doctest.testmod(import_module(module), verbose=False)
    # doctest passes in silence over what it does not recognize as a function, such as a compiled kernel.
    assert (failed, attempted) == (0, MODULES[module].read_text().count(">>> "))
