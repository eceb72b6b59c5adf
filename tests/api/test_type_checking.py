"""What a type checker says about programs that use the installed cropfeed."""

import json
from collections import defaultdict

from making import ROOT, code_blocks, run_python

MISTAKES = {
    'cropfeed.train_dataset("x", corp=192, batch_size=16)': 'Unexpected keyword argument "corp"',
    'cropfeed.train_dataset("x", crop=192, batch_size=16, layout="HWCN")': 'Argument "layout"',
    'cropfeed.eval_dataset("x", dtype="float64")': 'Argument "dtype"',
    'cropfeed.open("x").batches(crop="192", batch_size=16)': 'Argument "crop"',
    'cropfeed.open("x").eval_batches(sede=1)': 'Unexpected keyword argument "sede"',
    'cropfeed.build("sr", "a", "b", scael=4)': 'Unexpected keyword argument "scael"',
    'cropfeed.build("rs", "a", "b", scale=4)': 'Argument 1 to "build"',
    'cropfeed.build("sr", "a", "b", scale=4).exampels': 'has no attribute "exampels"',
    'cropfeed.audit("x")["finding"]': 'has no key "finding"',
    'import cropfeed.torch; cropfeed.torch.eval_loader("x", devise="cuda")': 'Unexpected keyword argument "devise"',
    "cropfeed.trian_dataset": 'Module has no attribute "trian_dataset"',
}


def right_programs():
    """The blocks of a page make one program, since a block may use the names of those before it."""
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        if blocks := code_blocks(page, "python"):
            yield f"page_{page.stem.replace('-', '_')}.py", "\n".join(["import cropfeed", *blocks])
    for example in sorted(ROOT.glob("examples/*.py")):
        yield example.name, example.read_text()


def test_mypy_finds_each_mistake_and_accepts_the_manual_and_the_examples(tmp_path):
    """It is one test, because one run of mypy is much quicker than several."""
    wrong = {f"mistake_{number}.py": mistake for number, mistake in enumerate(MISTAKES)}
    programs = dict(right_programs()) | {name: f"import cropfeed\n{mistake}" for name, mistake in wrong.items()}
    for name, text in programs.items():
        (tmp_path / name).write_text(text)
    flags = ["--allow-untyped-defs", "--allow-incomplete-defs", "--check-untyped-defs", "--ignore-missing-imports"]
    flags += [f"--config-file={ROOT / 'pyproject.toml'}", "--follow-imports=silent", "--output=json"]
    result = run_python("-m", "mypy", *flags, *programs, cwd=tmp_path)
    assert result.returncode == 1, result.stdout + result.stderr
    found = defaultdict(list)
    for error in map(json.loads, result.stdout.splitlines()):
        found[error["file"]].append(error["message"])
    for name, mistake in wrong.items():
        assert any(MISTAKES[mistake] in message for message in found[name]), (mistake, found[name])
    assert {name: messages for name, messages in found.items() if name not in wrong} == {}
