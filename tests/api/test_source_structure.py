"""The rules that keep the source easy to find one's way in."""

import ast
from collections import Counter, defaultdict
from graphlib import TopologicalSorter

from making import ROOT
from source_tree import FOLDERS, MODULES, imported_by, nodes


def test_every_source_folder_is_installed():
    packages = {path.parent.name for path in ROOT.glob("*/__init__.py")}
    assert packages - {"benchmarks"} == set(FOLDERS.values())


def test_no_folder_has_more_than_16_modules():
    counts = Counter(path.parent for path in MODULES.values())
    assert {folder: count for folder, count in counts.items() if count > 16} == {}


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for module, path in MODULES.items():
        for node in nodes(path):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(module)
    assert {name: modules for name, modules in places.items() if len(modules) > 1} == {}


def modules_imported_by(path):
    for name in imported_by(path):
        # The package sets its version without importing any of the modules that read it.
        if name.partition(".")[0] == "cropfeed" and name != "cropfeed.__version__":
            yield name if name in MODULES else name.rpartition(".")[0]


def test_there_is_no_import_cycle():
    graph = {module: set(modules_imported_by(path)) for module, path in MODULES.items()}
    # Sorting raises an error that names the modules of a cycle.
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)


def test_only_the_tests_of_the_benchmarks_import_them():
    tests = [path for path in (ROOT / "tests").rglob("*.py") if path.parent.name != "benchmarks"]
    assert [path for path in tests for name in imported_by(path) if name.partition(".")[0] == "benchmarks"] == []
