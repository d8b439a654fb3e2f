"""CSV in which text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

_SIGNED_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?")


def to_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    header = list(dict.fromkeys(name for row in rows for name in row))
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_inert, header))
    writer.writerows([_inert(row.get(name, "")) for name in header] for row in rows)
    return file.getvalue()


def _inert(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula and not _SIGNED_NUMBER.fullmatch(cell) else cell
