import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import command, save, write_images

import cropfeed
from cropfeed.cli.score import pair_results


@given(
    names=st.sets(st.tuples(st.sampled_from(["", "a/", "b/", "b/a/"]), st.integers(0, 12)), min_size=1),
    prefix=st.sampled_from(["", "results/"]),
    ending=st.sampled_from(["", "x4", "_0"]),
    data=st.data(),
)
def test_each_key_gets_its_own_result_or_the_folder_is_refused(names, prefix, ending, data):
    right = {f"{folder}{number}.jpg": f"{prefix}{folder}{number}{ending}.png" for folder, number in sorted(names)}
    lost = data.draw(st.sampled_from([None, *right.values()]))
    paths = [path for path in right.values() if path != lost]
    try:
        assert pair_results(list(right), paths) == right
        assert lost is None
    except cropfeed.Error:
        is_ambiguous = any(a != b and b.endswith(f"/{a}") for a in right for b in right)
        assert lost or is_ambiguous


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["1.png", "20.png"], "1 example.* such as 2.png"),
        (["1_lq.png", "1_sr.png", "2_lq.png", "2_sr.png"], "end in _lq and in _sr"),
        (["1.png", "1.bmp", "2.png"], "could both be the result of 1.png"),
    ],
)
def test_an_unclear_folder_is_refused(paths, message):
    with pytest.raises(cropfeed.Error, match=message):
        pair_results(["1.png", "2.png"], paths)


def test_the_table_the_json_and_the_page(tmp_path, capsys):
    images = write_images(tmp_path / "in", dict.fromkeys(["good.png", "<b>&.png", "same.png"], (16, 20)))
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=2)
    for name, mask in zip(images, (254, 128, 255), strict=True):
        save(tmp_path / "results" / name, images[name] & mask)
    (tmp_path / "results/._good.png").write_text("left by macOS")
    places = ("score", tmp_path / "results", tmp_path / "out")
    assert command(*places, "--html", tmp_path / "page.html") == 0
    assert re.findall(r"(\S+) +PSNR", capsys.readouterr().out)[:3] == ["<b>&.png", "good.png", "same.png"]
    page = (tmp_path / "page.html").read_text()
    assert "<b>&" not in page and page.index("&lt;b&gt;&amp;.png") < page.index("good.png")
    assert page.count("<img") == 12
    command(*places, "--json")
    assert json.loads(capsys.readouterr().out)["by_key"]["same.png"] == {"psnr": None, "ssim": 1, "result": "same.png"}

    save(tmp_path / "results/good.png", images["good.png"][1:])
    with pytest.raises(cropfeed.Error, match=r"result for good.png.*\(15, 20, 3\) and \(16, 20, 3\)"):
        command(*places)
