import pkgutil
import re
from html import unescape
from inspect import ismodule
from pathlib import Path

import markdown
import pytest

from scripts.manual.docstrings import as_markdown
from tests.test_public_names import PUBLIC

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = {
    page.relative_to(ROOT).as_posix(): blocks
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


def test_the_reference_has_every_public_name():
    """A name that two packages offer is listed once, so objects are compared and not names."""
    text = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    listed = [pkgutil.resolve_name(name) for name in re.findall(r"^::: (\S+)", text, re.MULTILINE)]
    public = {
        f"{package}.{name}": pkgutil.resolve_name(f"{package}:{name}")
        for package, names in PUBLIC.items()
        for name in names.split()
    }
    pages = {f"qtorch.{page.stem}" for page in ROOT.glob("docs/reference/*.md")}
    missing = [
        name
        for name, value in public.items()
        if value not in listed and not (ismodule(value) and name in pages)
    ]
    assert missing == []
    assert [value for value in listed if value not in public.values()] == []


def test_formulas_in_docstrings_stay_text():
    docstring = "<Z> costs 2**n * 4**k, for `a*b`:\n\n    x[k] * <Y>\n\n- _one_ [a][b]"
    html = markdown.markdown(as_markdown(docstring))
    assert re.findall(r"<(\w+)", html) == ["p", "code", "pre", "code", "ul", "li"]
    assert unescape(re.sub("<.*?>", "", html)).split() == re.sub("[`-]", "", docstring).split()
