import re
from pathlib import Path

import pytest

from scripts import reference

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = {
    page.name: blocks
    for page in PAGES
    if (
        blocks := re.findall(
            r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
        )
    )
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for block in EXAMPLES[name]:
        exec(compile(block, name, "exec"), namespace)


def test_relative_links_resolve():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!http)([^)#\s]+\.\w+)[^)]*\)", page.read_text("utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_reference_is_current():
    assert reference.PAGE.read_text("utf-8") == reference.render(), (
        "run python -m scripts.reference"
    )
