"""The code blocks of the manual and the README run, and their links lead somewhere."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.slow
@each_page
def test_code_blocks_run(page, tmp_path, monkeypatch):
    """A block that cannot run here, such as one for several hosts, is marked `py` in place of `python`."""
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback names the page's line
        exec(compile(padding + block[1], page, "exec"), namespace)
    plt.close("all")


@each_page
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)[^)\s]*\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_manual_shows_the_model_of_the_example():
    model = re.search(r"^@AET.*?\n\n\n", (ROOT / "docs/examples/new_model.py").read_text("utf-8"), re.M | re.S)[0]
    assert model in (ROOT / "docs/architecture.md").read_text("utf-8")
