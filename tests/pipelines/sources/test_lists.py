"""`--list`, `--exclude` and `--pairs`, as editors and spreadsheets save them."""

import pytest
from making import write_images
from packing import contents_of, pack

import cropfeed

TEMPLATES = {"input": "low/{clip}/{id:d}_{k}.png", "target": "high/{clip}/{id:d}.png"}


@pytest.mark.parametrize(
    "content",
    [
        b"a/1.png\nmy b.PNG\n",
        b"\xef\xbb\xbfa/1.png\r\nmy b.PNG",
        b"a/1.png\rmy b.PNG\r",
        "a/1.png\r\nmy b.PNG\r\n".encode("utf-16"),
        "\ufeffa/1.png\r\nmy b.PNG".encode("utf-16-be"),
        b"\n  a/1.png  other.png \n\n# a remark\nmy b.PNG\t7\n\n",
        b".\\a\\1.png\n./my b.PNG\n",
        b'"a/1.png","x"\n"my b.PNG";"y"\n',
        b"a/1.png,,\nmy b.PNG;3\n,,\na/1.png\n",
    ],
)
def test_lists(tmp_path, content):
    write_images(tmp_path / "in", ["a/1.png", "my b.PNG", "my.png", "other.png"])
    (tmp_path / "list").write_bytes(content)
    assert taken(tmp_path, list=tmp_path / "list") == ["a/1.png", "my b.PNG"]


def taken(tmp_path, recipe="compress", **options):
    sizes = {"min_size": 1} if recipe == "compress" else {}
    report = cropfeed.build(recipe, tmp_path / "in", tmp_path / "out", dry_run=True, **sizes, **options)
    assert report.bad == []
    return [files[0] for files in report.first_examples]


def taken_with(tmp_path, flag, text, *recipe, **options):
    (tmp_path / "list").write_text(text)
    return taken(tmp_path, *recipe, **{flag: tmp_path / "list"}, **options)


@pytest.mark.parametrize(
    ("line", "gone"),
    [
        ("shot (2)", "shot (2).png"),
        ("shot (2).png", "shot (2).png"),
        ("shot 2", "more/shot 2.png"),
        ("shot 2,blurred", "more/shot 2.png"),
        ("shot blurred", "shot.png"),
        ("shot.png.png", "shot.png.png"),
        ("shot (3)", None),
        ("shot - Copy", None),
        ("elsewhere/shot.png", None),
    ],
)
def test_a_whole_line_that_names_a_file_wins(tmp_path, line, gone):
    names = ["more/shot 2.png", "shot (2).png", "shot.png", "shot.png.png"]
    write_images(tmp_path / "in", names)
    assert taken_with(tmp_path, "exclude", line) == [name for name in names if name != gone]


SPELLINGS = ["lq/é a.png", "é a.png", "é a", "LQ/É A.PNG", "lq\\é a.png", ".//lq/./é a.png", "lq/e\u0301 a.png"]
SPELLINGS += ["in/lq/é a.png", "../in/lq/é a.png", "{source}/lq/é a.png", "D:\\data\\in\\lq\\é a.png"]


@pytest.mark.parametrize("name", [*SPELLINGS, "é a.png (480,480,3)", "'é a.png'", "é a (480, 480, 3) 1"])
def test_a_name_matches_however_it_is_written(tmp_path, name):
    write_images(tmp_path / "in", [f"{role}/{stem}.png" for role in ("lq", "gt") for stem in ("b", "é a")])
    line, templates = name.format(source=tmp_path / "in"), {"input": "lq/{id}.png", "target": "gt/{id}.png"}
    assert taken_with(tmp_path, "list", line, "paired", **templates) == ["lq/é a.png"]
    assert taken_with(tmp_path, "exclude", line, "paired", **templates) == ["lq/b.png"]


@pytest.mark.parametrize("name", SPELLINGS)
def test_so_does_a_cell_of_a_table(tmp_path, name):
    write_images(tmp_path / "in", ["lq/é a.png", "gt/sharp.png"])
    table = f"input,target\n{name.format(source=tmp_path / 'in')},sharp.png"
    assert taken_with(tmp_path, "pairs", table, "paired") == ["lq/é a.png"]


@pytest.mark.parametrize("line", ["x", "x/", "deep/x", "in/deep/x/"])
def test_a_line_may_name_a_folder(tmp_path, line):
    write_images(tmp_path / "in", ["deep/x/1.png", "deep/x/2.png", "deep/y/1.png"])
    assert taken_with(tmp_path, "exclude", line) == ["deep/y/1.png"]


def test_a_name_that_could_mean_two_files_is_refused(tmp_path):
    write_images(tmp_path / "in", ["x/a.png", "y/a.png", "y/b.png", "b.png"])
    assert taken_with(tmp_path, "list", "b.png") == ["b.png"]
    for flag in ("list", "exclude"):
        with pytest.raises(cropfeed.Error, match=f"a.png of the option {flag} could mean x/a.png or y/a.png"):
            taken_with(tmp_path, flag, "a.png")
    (tmp_path / "list").write_text("input,target\na.png,b.png\ny/b,y/b.png")
    bad = cropfeed.build("paired", tmp_path / "in", tmp_path / "out", pairs=tmp_path / "list", dry_run=True).bad
    assert "could mean x/a.png or y/a.png" in bad[0].reason
    assert "as both the input and the target" in bad[1].reason


def test_several_lists_of_exclusions_add_up(tmp_path):
    write_images(tmp_path / "in", ["a.png", "b.png", "c.png", "x/gone.png"])
    (tmp_path / "one").write_text("a")
    (tmp_path / "two").write_text('{"findings": [{"exclude": ["b.png", "gone.png"]}]}')
    assert taken(tmp_path, exclude=[tmp_path / "one", tmp_path / "two"]) == ["c.png", "x/gone.png"]


def test_a_list_s_path_may_start_at_source(tmp_path, monkeypatch):
    write_images(tmp_path / "in", ["a.png", "b.png", "c.png"])
    (tmp_path / "in/meta").mkdir()
    (tmp_path / "in/meta/some.txt").write_text("a\nb")
    (tmp_path / "in/gone.txt").write_text("a")
    monkeypatch.chdir(tmp_path)
    assert taken(tmp_path, list="meta/some.txt", exclude="./gone.txt") == ["b.png"]
    (tmp_path / "gone.txt").write_text("b")
    assert taken(tmp_path, list="meta/some.txt", exclude="gone.txt") == ["a.png"]
    with pytest.raises(cropfeed.Error, match=r"list none\.txt: there is no such file, here or in SOURCE"):
        taken(tmp_path, list="none.txt")


def test_so_it_may_in_an_archive_or_a_bucket(tmp_path, gcs):
    write_images(tmp_path / "in", ["set/a.png", "set/b.png", "set/c.png"])
    (tmp_path / "in/set/pairs.csv").write_text("gt,lq,iso\r\nb.png,a.png,200", "utf-16")
    pack(tmp_path / "set.zip", contents_of(tmp_path / "in"))
    for source in (tmp_path / "set.zip", gcs.upload(tmp_path / "in", "in")):
        report = cropfeed.build("paired", source, tmp_path / "out", pairs="set/pairs.csv", dry_run=True)
        assert (report.first_examples, report.values) == ([["set/a.png", "set/b.png"]], {"iso": "int64"})


@pytest.mark.parametrize("content", [b"PK\x03\x04\x14\0\0\0", "a.png".encode("utf-16")[:-1]])
def test_a_list_that_is_not_text_is_refused(tmp_path, content):
    write_images(tmp_path / "in", ["a.png"])
    (tmp_path / "list").write_bytes(content)
    with pytest.raises(cropfeed.Error, match="is not text"):
        taken(tmp_path, list=tmp_path / "list")


@pytest.fixture
def dry_run(tmp_path):
    names = [name for n in (1, 2) for name in (f"low/c/{n}_a.png", f"low/c/{n}_b.png", f"high/c/{n}.png")]
    write_images(tmp_path / "in", [*names, "high/c/3.png"])

    def dry_run(templates=TEMPLATES, **files):
        for flag, text in files.items():
            (tmp_path / flag).write_text(text)
        files = {flag: tmp_path / flag for flag in files}
        return cropfeed.build("paired", tmp_path / "in", tmp_path / "out", dry_run=True, **templates, **files)

    return dry_run


@pytest.mark.parametrize(
    ("files", "inputs"),
    [
        ({"list": "c/001"}, ["1_a", "1_b"]),
        ({"list": "high/c/2.png"}, ["2_a", "2_b"]),
        ({"list": "low/c/2_b.png"}, ["2_b"]),
        ({"exclude": "c/3\nlow/c/1_a.png"}, ["1_b", "2_a", "2_b"]),
        ({"list": "c/1\nc/2", "exclude": "c/2"}, ["1_a", "1_b"]),
    ],
)
def test_a_line_is_a_path_or_the_shared_fields_and_other_orphans_do_not_count(dry_run, files, inputs):
    report = dry_run(**files)
    assert ([files[0][6:-4] for files in report.first_examples], report.bad) == (inputs, [])


def test_lines_that_match_nothing_are_named(dry_run):
    assert [bad.key for bad in dry_run(list="c/1\nc/9").bad] == ["c/9"]
    assert dry_run(exclude="c/3\nc/9").unused_exclusions == ["c/9"]


def test_a_table_s_faults_are_named(dry_run):
    rows = (
        ["low/c/1_a.png,high/c/1.png"] * 2 + [f"low/c/2_a.png,high/c/{n}.png" for n in (2, 3)] + ["no.png,high/c/3.png"]
    )
    report = dry_run({}, pairs="\n".join(["input,target", *rows]))
    assert report.examples == 1
    assert [bad.key for bad in report.bad] == ["low/c/2_a.png", "no.png"]
