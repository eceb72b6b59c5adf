"""Who may import whom, and what a process must not have to load."""

import pytest
from making import ROOT, run_python
from source_tree import FOLDERS, imported_by

EVERYONE = {"checks", "errors", "messages", "options", "results", "__version__"}
MAY_IMPORT = {
    "transforms": set(),
    "storage": {"transforms"},
    "records": {"storage", "transforms"},
    "runners": {"storage", "apache_beam"},
    "pipelines": {"storage", "transforms", "records", "runners", "apache_beam"},
    "loader": {"storage", "transforms", "records", "tensorflow"},
    "cli": {"storage", "transforms", "records", "runners", "pipelines", "loader"},
}
EXCEPTIONS = {("pipelines/stats/job.py", "tensorflow")}


@pytest.mark.parametrize("folder", sorted(set(FOLDERS.values()) - {"api"}))
def test_layers(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for name in imported_by(path):
            top, *rest = name.split(".")
            assert top not in FOLDERS.values(), f"{path} imports {name} by its bare folder name"
            if top in ("apache_beam", "tensorflow") or (top == "cropfeed" and rest):
                part = rest[0] if top == "cropfeed" else top
                is_exception = (path.relative_to(ROOT).as_posix(), part) in EXCEPTIONS
                assert is_exception or part in {folder, *EVERYONE, *MAY_IMPORT[folder]}, f"{path} imports {name}"


def test_the_modules_that_everyone_may_import_depend_on_no_layer():
    names = [name for module in EVERYONE - {"__version__"} for name in imported_by(ROOT / "api" / f"{module}.py")]
    assert {name.split(".")[1] for name in names if name.startswith("cropfeed.")} <= EVERYONE


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("import cropfeed.cli.main", ["apache_beam", "tensorflow", "numpy"]),
        ("import cropfeed.cli.build", ["apache_beam", "tensorflow", "numba"]),
        ("import cropfeed.cli.inspect\ncropfeed.open(sys.argv[1]).keys", ["apache_beam", "tensorflow", "numba"]),
        ("import cropfeed.pipelines.build.shards", ["apache_beam"]),
        ("cropfeed.open(sys.argv[1]).batches(crop=8, batch_size=2)[0]", ["apache_beam", "tensorflow"]),
    ],
)
def test_heavy_libraries_stay_out(x2, program, unwanted):
    check = f"import sys, cropfeed\n{program}\nprint([name for name in {unwanted} if name in sys.modules])"
    result = run_python("-c", check, x2)
    assert result.stdout == "[]\n", result.stderr


@pytest.mark.parametrize(
    ("library", "program"),
    [
        ("tensorflow", "import cropfeed; cropfeed.train_dataset(sys.argv[1], crop=8, batch_size=2)"),
        ("torch", "import cropfeed.torch"),
    ],
)
def test_a_missing_framework_is_named(x2, library, program):
    result = run_python("-c", f"import sys; sys.modules[{library!r}] = None; {program}", x2)
    assert result.stderr.splitlines()[-1].endswith(f"pip install 'cropfeed[{library}]'")


def test_a_local_build_makes_no_connection_and_needs_no_tensorflow(photos, tmp_path):
    # Beam's import binds one socket, to learn whether this machine has IPv6.
    program = """
import atexit, sys

def report(event, arguments):
    is_probe = event == "socket.__new__" or (event == "socket.bind" and arguments[1] == ("::1", 0))
    if event.startswith("socket.") and not is_probe:
        print("Unwanted:", event, arguments)

sys.addaudithook(report)
atexit.register(lambda: "tensorflow" in sys.modules and print("Unwanted: TensorFlow"))
from cropfeed.cli.main import main
main()
"""
    result = run_python("-c", program, "build", "sr", photos, tmp_path, "--scale=2")
    assert result.returncode == 0, result.stderr
    assert "Built 7 examples" in result.stdout and "Unwanted" not in result.stdout
