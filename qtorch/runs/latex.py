"""Tables for LaTeX's booktabs, in which text stays text."""

import re
from collections.abc import Sequence

MAX_UNBROKEN = 45  # characters; a column with a longer cell becomes a paragraph
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\, they would be its options
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)


def text(content: str) -> str:
    """Also parts the pairs, such as two hyphens, that TeX would join into one character."""
    line = "".join(c if c.isprintable() else " " for c in content).translate(_ESCAPES)
    return re.sub(r"([-',])(?=\1)", r"\1{}", line)


def number(shown: str) -> str:
    """A number or an estimate as the page shows it, in mathematical notation."""
    formula = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", shown)
    for old, new in {"±": r"\pm", ",": "{,}", "inf": r"\infty", "nan": r"\mathrm{NaN}"}.items():
        formula = formula.replace(old, new)
    return f"${formula}$"


def table(header: Sequence[str], rows: Sequence[Sequence[tuple[str, bool]]]) -> str:
    """A `tabular`. Each cell is its text, and whether that is a number."""
    kinds = "".join(map(_column_kind, zip(*rows, strict=True)))
    body = [[number(cell) if is_number else text(cell) for cell, is_number in row] for row in rows]
    top, *lines = (" & ".join(cells) + r" \\" for cells in [list(map(text, header)), *body])
    start = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{kinds}}}", r"\toprule"]
    return "\n".join([*start, top, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}", ""])


def _column_kind(cells: Sequence[tuple[str, bool]]) -> str:
    if max(len(cell) for cell, _ in cells) > MAX_UNBROKEN:
        return r"p{0.4\linewidth}"
    return "r" if any(is_number for _, is_number in cells) else "l"
