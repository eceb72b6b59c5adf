"""What an editor and `help()` show of the public names and their options."""

import ast
import inspect
import pydoc
import re
from dataclasses import fields
from operator import attrgetter

import jedi
import pytest
from source_tree import MODULES, nodes

import cropfeed
from cropfeed.loader.options import CachedEvalOptions, CachedTrainOptions, EvalOptions, TrainOptions
from cropfeed.pipelines.options import BuildArguments

FUNCTIONS = {
    "build": (BuildArguments, 'cropfeed.build("sr", "a", "b", '),
    "train_dataset": (CachedTrainOptions, 'cropfeed.train_dataset("x", '),
    "eval_dataset": (CachedEvalOptions, 'cropfeed.eval_dataset("x", '),
    "Dataset.batches": (TrainOptions, 'cropfeed.open("x").batches('),
    "Dataset.eval_batches": (EvalOptions, 'cropfeed.open("x").eval_batches('),
}
"""The dataclass of each function's options, and what a user has typed when they ask for them."""


def options_of(function):
    return [field.name for field in fields(FUNCTIONS[function][0])]


@pytest.fixture
def completions(tmp_path, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    place = {"project": jedi.Project(tmp_path), "environment": jedi.InterpreterEnvironment()}
    return lambda typed: {one.name for one in jedi.Script(f"import cropfeed\n{typed}", **place).complete()}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_jedi_completes_every_option(completions, function):
    keywords = {name.removesuffix("=") for name in completions(FUNCTIONS[function][1]) if name.endswith("=")}
    # Jedi does not see that a decorated method is bound.
    assert keywords - {"self"} == set(options_of(function))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_help_gives_the_type_and_an_explanation_of_every_option(function):
    itself = attrgetter(function)(cropfeed)
    head, _, explanations = pydoc.plain(pydoc.render_doc(itself)).partition("Options:\n")
    parameters = inspect.signature(itself).parameters
    assert [name for name in options_of(function) if f"{name}: " not in head or name not in parameters] == []
    assert re.findall(r"^ {8}(\w+): \S+ \S+", explanations, re.MULTILINE) == options_of(function)


def test_editors_and_programs_see_the_same_public_names():
    imports = (node for node in nodes(MODULES["cropfeed"]) if isinstance(node, ast.ImportFrom))
    homes = {alias.name: node.module for node in imports for alias in node.names if node.module.startswith("cropfeed")}
    assert sorted(homes) == dir(cropfeed)
    assert {name: getattr(cropfeed, name).__module__ for name in homes} == homes


def test_every_public_name_has_help():
    assert [name for name in cropfeed.__all__ if not getattr(cropfeed, name).__doc__] == []
