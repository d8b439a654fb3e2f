"""Save a figure as PNG for the page, and as PDF and SVG for a paper."""

import io
import logging
import re
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from qtorch.support.files import write_atomically

FORMATS = ("png", "pdf", "svg")
DPI = 160
# Without a date, the same figure gives the same file.
_METADATA: dict[str, Any] = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
# Many publishers refuse Type 3 fonts, which are matplotlib's default.
_SETTINGS: Any = {"pdf.fonttype": 42, "svg.hashsalt": "qtorch"}

logging.getLogger("fontTools.subset").setLevel(logging.WARNING)  # it reports on each PDF at length


def file_name(title: str) -> str:
    """Letters, digits and hyphens, which suit any file system, link and `\\includegraphics`."""
    return "-".join(re.findall("[a-z0-9]+", title.lower()))[:60] or "untitled"


def save(figure: Figure, stem: Path) -> Path:
    """Write `stem` with each of the three suffixes, and return the PNG file."""
    if layout := figure.get_layout_engine():  # it takes longer than drawing, so run it only once
        layout.execute(figure)
        figure.set_layout_engine(None)
    box = figure.get_tightbbox().padded(0.05)
    for kind in FORMATS:
        with matplotlib.rc_context(_SETTINGS):
            file = io.BytesIO()
            figure.savefig(file, format=kind, dpi=DPI, bbox_inches=box, metadata=_METADATA[kind])
        write_atomically(stem.with_suffix(f".{kind}"), file.getvalue())
    return stem.with_suffix(".png")
