"""Who may import whom, and what a process must not have to load."""

import ast

import pytest
from making import ROOT, run_python

EVERYONE = {"errors", "checks", "__version__"}
MAY_IMPORT = {
    "transforms": set(),
    "records": {"transforms"},
    "pipelines": {"transforms", "records", "runners", "apache_beam"},
    "runners": {"apache_beam"},
    "loader": {"transforms", "records", "tensorflow"},
    "cli": {"transforms", "records", "pipelines", "runners", "loader"},
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_layers(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for name in imported_by(path):
            top, *rest = name.split(".")
            assert top not in {*MAY_IMPORT, "api"}, f"{path} imports {name} by its bare folder name"
            if top in ("apache_beam", "tensorflow") or (top == "cropfeed" and rest):
                part = rest[0] if top == "cropfeed" else top
                is_stats = (path.name, part) == ("stats_job.py", "tensorflow")
                assert is_stats or part in {folder, *EVERYONE, *MAY_IMPORT[folder]}, f"{path} imports {name}"


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("import cropfeed.cli.main", ["apache_beam", "tensorflow", "numpy"]),
        ("cropfeed.open(sys.argv[1]).batches(crop=8, batch_size=2)[0]", ["apache_beam", "tensorflow"]),
        ("cropfeed.build('sr', sys.argv[2], sys.argv[3], scale=2)", ["tensorflow"]),
    ],
)
def test_heavy_libraries_stay_out(x2, photos, tmp_path, program, unwanted):
    check = f"import sys, cropfeed\n{program}\nprint([name for name in {unwanted} if name in sys.modules])"
    result = run_python("-c", check, x2, photos, tmp_path)
    assert result.stdout == "[]\n", result.stderr


def test_the_build_command_opens_no_socket(photos, tmp_path):
    program = """
import sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and print(event, file=sys.stderr))
from cropfeed.cli.main import main
main()
"""
    result = run_python("-c", program, "build", "sr", photos, tmp_path, "--scale=2")
    assert (result.returncode, result.stderr) == (0, "")
