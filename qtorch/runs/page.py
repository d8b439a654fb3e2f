"""Write sections as a web page with its figures' and tables' files, and print them."""

import os
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from PIL import Image
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from qtorch.runs import figure_files, latex
from qtorch.support.files import write_atomically
from qtorch.tasks.statistics import Estimate

Row = dict[str, Any]
Cell = tuple[str, bool]  # its text, and whether that is a number

MAX_UNFOLDED_ROWS = 12  # of a table that only supports the results
PIXELS_PER_INCH = 90  # at which the page shows a figure
_TERMINAL_STYLES = {"better": "green", "worse": "red", "inconclusive": "yellow"}


class Numeral(str):
    """A number that is already written out, such as "< 0.001"."""


@dataclass
class Section:
    """Its parts appear in this order. Tables and figures are keyed by their captions.

    Attributes:
        verdicts: pairs of an outcome, which gives the colour, and a sentence.
        facts: short texts by their names.
        figures: each is a figure to save, or the PNG file of one that is saved already.
        remarks: text in small print.
        links: files by their labels.
        is_folded: whether the page shows only the title until it is clicked.
    """

    title: str
    text: list[str] = field(default_factory=list)
    verdicts: list[tuple[str, str]] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    command: str = ""
    tables: dict[str, list[Row]] = field(default_factory=dict)
    figures: dict[str, Figure | Path] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    links: dict[str, Path] = field(default_factory=dict)
    on_terminal: bool = False
    is_folded: bool = False

    @property
    def is_empty(self) -> bool:
        has_rows = any(map(any, self.tables.values()))
        return not (self.text or self.verdicts or self.facts or self.figures or has_rows)


def write(folder: Path, title: str, description: str, sections: list[Section]) -> None:
    """Write `report.html`, `plots/` and `tables/`, and print what is meant for the terminal."""
    sections = [section for section in sections if not section.is_empty]
    files = _Files(folder, sections)
    environment = Environment(loader=PackageLoader("qtorch.runs", "."), autoescape=True)
    environment.globals |= {"table": files.table, "figure": files.figure, "link": files.link}
    template = environment.get_template("report.html.jinja")
    page = template.render(title=title, description=description, sections=sections)
    write_atomically(folder / "report.html", page)
    show([section for section in sections if section.on_terminal])
    print(f"Report: {folder / 'report.html'}")


class _Files:
    """Saves each table and figure as the template comes to it, under a name of its own."""

    def __init__(self, folder: Path, sections: list[Section]) -> None:
        self.folder = folder
        figures = (figure for section in sections for figure in section.figures.values())
        self._taken = {file.with_suffix("") for file in figures if isinstance(file, Path)}

    def table(self, title: str, rows: list[Row]) -> dict[str, Any]:
        header, cells = _cells(rows)
        file = self._new_stem("tables", title).with_suffix(".tex")
        write_atomically(file, latex.table(header, cells))
        numeric = [any(is_number for _, is_number in own) for own in zip(*cells, strict=True)]
        texts = [[text for text, _ in row] for row in cells]
        return {"header": header, "rows": texts, "numeric": numeric, "link": self.link(file)}

    def figure(self, title: str, figure: Figure | Path) -> dict[str, Any]:
        file = figure
        if not isinstance(file, Path):
            file = figure_files.save(file, self._new_stem("plots", title))
        with Image.open(file) as image:
            inches = image.width / image.info.get("dpi", [figure_files.DPI])[0]
        others = {kind.upper(): file.with_suffix(f".{kind}") for kind in figure_files.FORMATS}
        return {
            "png": b64encode(file.read_bytes()).decode(),
            "width": round(inches * PIXELS_PER_INCH),
            "links": {kind: self.link(other) for kind, other in others.items() if other.exists()},
        }

    def link(self, file: Path) -> str:
        return quote(Path(os.path.relpath(file, self.folder)).as_posix())

    def _new_stem(self, kind: str, title: str) -> Path:
        name = figure_files.file_name(title)
        stem, count = self.folder / kind / name, 1
        while stem in self._taken:
            count += 1
            stem = stem.with_name(f"{name}-{count}")
        self._taken.add(stem)
        return stem


def _cells(rows: list[Row]) -> tuple[list[str], list[list[Cell]]]:
    header = list(dict.fromkeys(name for row in rows for name in row))
    return list(map(str, header)), [[_cell(row.get(name, "")) for name in header] for row in rows]


def _cell(value: Any) -> Cell:
    is_number = isinstance(value, int | float | Estimate | Numeral) and not isinstance(value, bool)
    return str(Estimate(value, 0.0) if isinstance(value, float) else value), is_number


def show(sections: list[Section]) -> None:
    """Print the sections' tables, texts and verdicts."""
    console = Console()
    console.width = console.width if console.is_terminal else 160
    for section in sections:
        for title, rows in section.tables.items():
            header, cells = _cells(rows)
            table = Table(*(Column(_plain(name), overflow="fold") for name in header))
            table.title = _plain(title)
            for row in cells:
                table.add_row(*(_plain(text) for text, _ in row))
            if rows:
                console.print(table)
        for line in section.text:
            console.print(_plain(line), soft_wrap=True)
        for outcome, sentence in section.verdicts:
            style = _TERMINAL_STYLES.get(outcome, "")
            console.print(_plain(f"  {sentence}"), style=style, soft_wrap=True)


def _plain(text: str) -> Text:
    """Without rich's markup, and without the control characters that a terminal would obey."""
    return Text("".join(c if c.isprintable() else " " for c in text))
