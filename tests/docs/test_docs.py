"""The Python blocks of the README and the docs run as they stand, and the links between the pages lead somewhere."""

import re
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[2]
PAGES = pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: str(page.relative_to(ROOT))
)
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ANY_BLOCK = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)
LOCAL_LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]+))?\)")


def prose(page):
    return ANY_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@PAGES
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    request.addfinalizer(lambda: pyplot.close("all"))
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    blocks = list(PYTHON_BLOCK.finditer(text))
    assert len(blocks) == text.count("```py"), "a Python block is fenced in a way that would not be run"
    for block in blocks:
        if "import onnxruntime" in block[1]:
            pytest.importorskip("onnxruntime", reason="onnxruntime has no build for the newest Python")
        # The blank lines make a traceback show the page's own line numbers.
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec"), names)


@PAGES
def test_the_links_lead_somewhere(page):
    for path, anchor in LOCAL_LINK.findall(prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
