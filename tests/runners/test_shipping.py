"""The wheel that workers get."""

import os
import re
import tomllib
import zipfile
from importlib import metadata

import pytest
from making import ROOT, run_python
from packaging.requirements import Requirement

import cropfeed
from cropfeed.runners.images import write_build_context
from cropfeed.runners.shipping import code_version, stage_cropfeed, worker_requirements, write_wheel


def test_the_wheel_has_every_module_and_data_file(tmp_path):
    (option,) = stage_cropfeed(tmp_path, [])
    names = set(zipfile.ZipFile(option.removeprefix("--extra_package=")).namelist())
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    modules = {
        f"{package.replace('.', '/')}/{path.relative_to(ROOT / folder).as_posix()}"
        for package, folder in folders.items()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert "cropfeed/pipelines/build/write.py" in modules
    assert modules | {"cropfeed/py.typed", "cropfeed/runners/deploy/Dockerfile"} <= names
    assert not any("__pycache__" in name for name in names)


def test_a_cropfeed_installed_from_the_wheel_ships_the_same_wheel(tmp_path):
    wheel = write_wheel(tmp_path / "first", ["gs://a"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    program = """
import pathlib
from cropfeed.runners import shipping
print(shipping.__file__, shipping.write_wheel(pathlib.Path("second"), []).name)
"""
    result = run_python("-c", program, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert result.stdout == f"{tmp_path}/site/cropfeed/runners/shipping.py {wheel.name}\n", result.stderr
    assert (tmp_path / "second" / wheel.name).read_bytes() == wheel.read_bytes()


def test_the_code_s_version_follows_the_source_and_not_the_install(tmp_path):
    zipfile.ZipFile(write_wheel(tmp_path, [])).extractall(tmp_path / "site")

    def version_on_a_worker():
        program = "from cropfeed.runners.shipping import code_version; print(code_version())"
        result = run_python("-c", program, cwd=tmp_path / "site", check=True)
        return result.stdout.strip()

    assert version_on_a_worker() == code_version()
    with open(tmp_path / "site/cropfeed/transforms/codecs/png.py", "a") as module:
        module.write("# A change.\n")
    assert version_on_a_worker() != code_version()


@pytest.mark.parametrize(
    ("addresses", "clients"),
    [(["/data/gs"], set()), (["gs://a", "gs://b"], {"gcsfs"}), (["s3://a", "gs://b"], {"gcsfs", "s3fs"})],
)
def test_workers_get_this_process_s_versions_and_nothing_that_they_do_not_need(addresses, clients):
    pins = dict(line.split("==") for line in worker_requirements(addresses))
    assert {"apache-beam", "numpy", "numba", "pillow", "opencv-python-headless"} <= set(pins)
    assert all(metadata.version(name) == version for name, version in pins.items())
    assert set(pins) & {"gcsfs", "s3fs", "tensorflow", "tensorflow-datasets", "typer", "rich", "pytest"} == clients


def test_workers_get_every_extra_that_reading_a_source_may_ask_for():
    sources = [path for folder in ("pipelines", "storage", "transforms") for path in (ROOT / folder).rglob("*.py")]
    asked = {name for path in sources for name in re.findall(r'needs_extra\("(\w+)"', path.read_text())}
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    # Only the launcher imports TFDS.
    wanted = {Requirement(line).name.lower() for name in asked - {"tfds"} for line in extras[name]}
    assert {"av", "pillow-heif", "openexr", "rawpy", "lmdb", "h5py", "scipy"} <= wanted
    assert {f"{name}=={metadata.version(name)}" for name in wanted} <= set(worker_requirements([]))


def test_requirements_follow_the_metadata(monkeypatch):
    declared = ["Absent_Codec>=2", 'pytest>=1; extra == "video"', 'absent-av; extra == "video"', 'ruff; os_name == "x"']
    monkeypatch.setattr(metadata, "requires", lambda _: declared)
    assert worker_requirements([]) == ["absent-codec>=2", f"pytest=={pytest.__version__}"]


def test_the_build_context_has_what_its_dockerfiles_copy(tmp_path):
    write_build_context(tmp_path)
    text = (tmp_path / "Dockerfile").read_text() + (tmp_path / "flex.Dockerfile").read_text()
    assert "@" not in text and f"_sdk:{metadata.version('apache-beam')} " in text
    assert [len(list(tmp_path.glob(name))) for name in re.findall(r"^COPY ([^-]\S*)", text, re.MULTILINE)] == [1, 1]
    with pytest.raises(cropfeed.Error, match="not empty"):
        write_build_context(tmp_path)
