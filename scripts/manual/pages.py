"""MkDocs hooks that bring the examples, the changelog and the guide for contributors into the site.

Those files lie outside docs/. Pages link to them as a repository browser needs, and the links are
rewritten here.
"""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
_OUTSIDE_LINK = re.compile(r"\]\(((?:\.\./)*)\.\./(examples/\w+|CHANGELOG|CONTRIBUTING)\.(?:py|md)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name in ("CHANGELOG.md", "CONTRIBUTING.md"):
        text = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, name, content=text))
    for program in sorted(ROOT.glob("examples/*.py")):
        text = f"# examples/{program.name}\n\n```python\n{program.read_text('utf-8')}```\n"
        files.append(File.generated(config, f"examples/{program.stem}.md", content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return _OUTSIDE_LINK.sub(r"](\1\2.md", markdown)
