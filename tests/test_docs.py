"""Run the code of every page, its blocks in order."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def pages():
    folders = [ROOT / "doc" / name for name in ("", "start", "libraries")]
    for path in [
        ROOT / "README.md",
        *sorted(p for f in folders for p in f.glob("*.md")),
    ]:
        text = path.read_text("utf-8")
        mark = pytest.mark.peers if "<!-- needs peers -->" in text else pytest.mark.slow
        if BLOCK.search(text):
            newest = [pytest.mark.newest] * (path.stem in ("input", "numpyro", "pymc"))
            yield pytest.param(path, marks=[mark, *newest], id=path.name)


@pytest.mark.parametrize("path", list(pages()))
def test_the_code_of_a_page_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in BLOCK.findall(path.read_text("utf-8")):
        exec(compile(block, str(path), "exec"), namespace)
