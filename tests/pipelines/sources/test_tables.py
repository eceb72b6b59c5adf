"""The table of `--pairs`: which columns hold the paths, and the types of the others."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cropfeed
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.tables import read_table


def table(text, **options):
    return read_table(text, BuildOptions(pairs="pairs.csv", **options))


@pytest.mark.parametrize(
    "text",
    [
        'input,target\n"a,1.png",b/1.png\n',
        "Input;Target\na,1.png;b\\1.png\n;\n",
        "My pairs of input and target\n\nnote\ttarget\tinput\nx\t./b/1.png\ta,1.png",
        'sep=,\n"input", "target"\n"a,1.png", "b/1.png"\n\n',
        'gt,lq\nb/1.png,"a,1.png"\ngt,lq\n',
        "LR path;HR path\n# a remark\na,1.png;b/1.png",
        'noisy_image  Ground-Truth\n"a,1.png"  b/1.png',
        'blur,input,sharp,target\n3,"a,1.png",1,b/1.png',
    ],
)
def test_a_header_names_the_roles(text):
    assert table(text).paths == [["a,1.png", "b/1.png"]]


@pytest.mark.parametrize("separator", [", ", ",", ";", "\t", " "])
@pytest.mark.parametrize(
    "pair",
    [
        ["DIV2K_train_LR_bicubic_X4_sub/0001_s001.png", "DIV2K_train_HR_sub/0001_s001.png"],
        ["bicubic/1.png", "gt/1.png"],
        ["hr_set/0001_NOISY.PNG", "hr_set/0001_GT.PNG"],
    ],
)
def test_without_a_header_the_paths_may_say_the_order(pair, separator):
    assert table(separator.join(pair)).paths == table(separator.join(pair[::-1])).paths == [pair]


@pytest.mark.parametrize(
    "text",
    [
        "a/1.png,b/1.png",
        "low,high\nlow/1.png,high/1.png",
        "noisy/1.png,noisier/1.png",
        "lq/1.png,gt/1.png\ngt/2.png,lq/2.png",
        "lq/1.png,gt/1.png\na/2.png,b/2.png",
        "lq_gt/1.png,b/1.png",
        "lq/1.png,gt/1.png,mask/1.png",
        "noisy,blur,gt\na.png,b.png,c.png",
        "./Sony/short/00001_00_0.1s.ARW ./Sony/long/00001_00_10s.ARW ISO200 F8",
    ],
)
def test_an_order_that_is_not_certain_is_asked_for(text):
    with pytest.raises(cropfeed.Error, match=r"does not say which column is the input.*columns='target,input'"):
        table(text)


def test_the_option_names_columns_by_place_or_picks_them_from_a_header():
    sid = table("./s/1_0.1s.ARW ./l/1_10s.ARW ISO200 F8 100", columns="input,target,iso,-,ratio:float32")
    assert sid == ([["s/1_0.1s.ARW", "l/1_10s.ARW"]], {"iso": ["ISO200"], "ratio": [100]}, sid.value_types)
    assert sid.value_types == {"iso": "text", "ratio": "float32"}
    assert table("high,low\nh.png,l.png", columns=["target", "input"]).paths == [["l.png", "h.png"]]
    picked = table("id,gt,lq,note\n7,b.png,a.png,x", columns="input,target,id:text")
    assert (picked.paths, picked.values) == ([["a.png", "b.png"]], {"id": ["7"]})


def test_inputs_alone_need_one_column():
    for text in ("a.png", "input\na.png", "gt,lq\nb.png,a.png"):
        assert table(text, no_target=True).paths == [["a.png"]]


def column(cells, delimiter=",", name="x", **options):
    text = io.StringIO()
    rows = [["input", "target", name], *(["a.png", "b.png", cell] for cell in cells)]
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    found = table(text.getvalue(), **options)
    return found.value_types["x"], found.values["x"]


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1", "-20", "+3", "\N{MINUS SIGN}4"], ",", ("int64", [1, -20, 3, -4])),
        (["100", "0.5", "1e-3", "1.250"], ",", ("float32", [100, 0.5, 0.001, 1.25])),
        (["100", "0,5", "1,250"], ";", ("float32", [100, 0.5, 1.25])),
        (["0.125", "1.250"], ";", ("float32", [0.125, 1.25])),
        (["\uff11\uff0e\uff15"], ",", ("float32", [1.5])),
        (["e\u0301"], ",", ("text", ["é"])),
        (["007", "12"], ",", ("text", ["007", "12"])),
        (["12345678901234567890", "1"], ",", ("text", ["12345678901234567890", "1"])),
        (["cat", "", "3", "NA"], ",", ("text", ["cat", "", "3", "NA"])),
        (["1.2.3", "01.02.2024"], ";", ("text", ["1.2.3", "01.02.2024"])),
    ],
)
def test_a_column_has_the_type_of_all_its_cells(cells, delimiter, expected):
    assert column(cells, delimiter) == expected


@pytest.mark.parametrize(
    ("cells", "delimiter", "message"),
    [
        (["5", "1,000"], ";", "thousands or decimals"),
        (["5", "1.000"], ";", "thousands or decimals"),
        (["5.5", "1,234.5"], ",", "no separator of thousands"),
        (["5", "1 000"], ",", "no separator of thousands"),
        (["0.5", "0,5"], ";", "one decimal mark"),
        (["1", "3,7"], ",", "one number or two"),
        (["1", ""], ",", "a number in each row"),
        (["1", "N/A"], ",", "a number in each row"),
        (["1", "#DIV/0!", "2"], ",", "a number in each row"),
        (["1", "(2)", "2"], ",", "a number in each row"),
        (["1", "123456789.0"], ",", "float32 would lose"),
        (["1", "1e99"], ",", "too large for float32"),
        (["a", "caf\udce9"], ",", "not UTF-8"),
    ],
)
def test_a_cell_that_would_be_a_guess_is_named_with_options_that_settle_it(cells, delimiter, message):
    with pytest.raises(cropfeed.Error, match=rf"(?s)line 3: x is .*{message}.*input,target,x:text.*input,target,-"):
        column(cells, delimiter)


def test_a_type_may_be_given():
    assert column(["007"], name="x:int64") == ("int64", [7])
    assert column(["3,7"], name="x:float32") == ("float32", [3.7])
    assert column(["1", ""], columns="input,target,x:text") == ("text", ["1", ""])


@given(st.lists(st.text("0123456789.,-e ", max_size=6).map(str.strip), min_size=1, max_size=3), st.sampled_from(",;"))
def test_text_is_unchanged_and_a_number_is_what_python_reads(cells, delimiter):
    try:
        kind, values = column(cells, delimiter)
    except cropfeed.Error:
        return
    assert values == (cells if kind == "text" else [float(cell.replace(",", ".")) for cell in cells])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("low,high\na,b\n", {}, "starts with 'low,high'. It needs a header"),
        ("input,target\na,b\nc\n", {}, "line 3: a path is missing"),
        ("input,target\n", {}, "no rows"),
        ("input,target,x\na,b,0,5", {}, "line 2: it has 4 cells, and the header has 3"),
        ('input,target,x\na.png,b.png,"one\nc.png,d.png,two', {}, "line 3: a quote .* is not closed"),
        ("input,target,x,x\na,b,1,2", {}, "two columns called x"),
        ("input,target,x\na,b,1", {"columns": "input,target,y"}, "names y, and .* has only input, target, x"),
        ("a.png,b.png", {"columns": "input,x"}, "must name input and target"),
    ],
)
def test_unreadable_tables_say_why(text, options, message):
    with pytest.raises(cropfeed.Error, match=message):
        table(text, **options)
