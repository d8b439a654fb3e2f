"""A Griffe extension that keeps the formulas in docstrings from being read as Markdown.

Docstrings are written for `help()`, so `2**n`, <Z> and x[k] in their prose mean just that. Code in
backticks, indented blocks and lists keep their meaning in Markdown, and the path of a page of the
manual becomes a link.
"""

import re
from typing import Any

import griffe

_CODE_OR_MARKUP = re.compile(
    r"(?P<code>`[^`]*`|\n\n(?: {4}.*\n?|\n(?= {4}))+)|docs/(?P<page>[\w/-]+\.md)|[*_<\[]"
)


def as_markdown(text: str) -> str:
    return _CODE_OR_MARKUP.sub(_replacement, text)


def _replacement(match: re.Match[str]) -> str:
    if page := match["page"]:
        return f"[{match[0]}](../{page})"
    return match["code"] or f"&#{ord(match[0])};"


class _PlainDocstring(griffe.Docstring):
    """It is escaped after parsing, which happens only if the reference shows it."""

    def parse(self, *args: Any, **options: Any) -> list[griffe.DocstringSection]:
        sections = super().parse(*args, **options)
        for section in sections:
            if isinstance(section, griffe.DocstringSectionText):
                section.value = as_markdown(section.value)
            if isinstance(section, griffe.DocstringSectionExamples):
                section.value = [
                    (kind, as_markdown(text) if kind == "text" else text)
                    for kind, text in section.value
                ]
            for part in section.value if isinstance(section.value, list) else ():
                if isinstance(part, griffe.DocstringElement):
                    part.description = as_markdown(part.description)
        return sections


class PlainDocstrings(griffe.Extension):
    def on_object(self, *, obj: griffe.Object, **_: Any) -> None:
        if old := obj.docstring:
            obj.docstring = _PlainDocstring(
                old.value,
                lineno=old.lineno,
                parent=obj,
                parser=old.parser,
                parser_options=old.parser_options,
            )
