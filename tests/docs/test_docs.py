"""Runs the code that the manual shows, and follows its links."""

import contextlib
import re
import shlex

import pytest
import tensorflow as tf
from making import ROOT, code_blocks, command, run_cropfeed, write_images

import cropfeed


@pytest.fixture(scope="module")
def reader_s_folder(tmp_path_factory):
    """What the pages speak of, with the datasets that the page of recipes builds."""
    tmp_path = tmp_path_factory.mktemp("reader")
    write_images(
        tmp_path / "photos", {f"{split}/{n}.png": (260, 270) for split in ("train", "val", "test") for n in (0, 1)}
    )
    write_images(tmp_path / "small", {"a.jpg": (100, 120), "b.jpg": (300, 260)})
    write_images(tmp_path / "pairs", {f"{role}-{n}.png": (70, 80) for role in ("rain", "norain") for n in range(20)})
    write_images(tmp_path / "frames", {f"clip/im{n}.png": (64, 80) for n in range(1, 9)})
    sizes = {"prev": (96, 100), "frame": (96, 100), "nxt": (96, 100), "res": (192, 200)}
    write_images(tmp_path / "quads", {f"1_{role}.png": size for role, size in sizes.items()})
    with contextlib.chdir(tmp_path):
        run_commands("docs/recipes.md")
        yield


def run_commands(page):
    for block in code_blocks(page, "sh"):
        for line in block.replace("\\\n", "").splitlines():
            if line.startswith("cropfeed "):
                arguments = shlex.split(line, comments=True)[1:]
                # That one imports tensorflow-transform, which would break Keras in this process.
                assert (run_cropfeed(*arguments).returncode if "stats" in line else command(*arguments)) == 0, line


def run_page(page):
    """Its cropfeed commands, then its Python. Every dataset that a block makes must give a batch."""
    run_commands(page)
    names = {"cropfeed": cropfeed}
    # tests/frameworks runs the others.
    blocks = [block for block in code_blocks(page, "python") if "torch" not in block]
    assert blocks or code_blocks(page, "sh")
    for block in blocks:
        exec(block, names)
        for value in names.values():
            if isinstance(value, tf.data.Dataset):
                assert len(list(value.take(1))) == 1


@pytest.mark.parametrize(
    "page",
    [
        "docs/recipes.md",
        "docs/loader.md",
        "docs/resuming.md",
        "docs/degradations.md",
        "docs/large-datasets.md",
        "docs/statistics.md",
        "docs/training.md",
        "docs/scores.md",
        "docs/pair-checks.md",
        "docs/clusters.md",
        "README.md",
    ],
)
def test_the_code_on_a_page_runs(reader_s_folder, page):
    run_page(page)


def prose(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_links_every_page():
    pages, dead, from_readme = sorted(ROOT.glob("docs/*.md")), [], set()
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *pages]:
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                dead.append(f"{page.name}: {name}#{anchor}")
            if page.name == "README.md":
                from_readme.add(target)
    assert dead == []
    assert set(pages) <= from_readme
