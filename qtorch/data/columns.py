"""Turn a table's cells into numbers and labels, or say which cell is in the way."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qtorch.data.reading import plain

MISSING = {"", "na", "nan", "n/a", "#n/a", "null", "?"}
_EITHER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234 and 1.234 read both ways


def _pattern(decimal: str) -> str:
    mark, grouping = (r"\.", ",") if decimal == "." else (",", r"\.")
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping} '\u00a0\u202f\u2019]\d{{3}})+)"
    return rf"[-+\u2212]?(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?"


def _is_stored_as_number(column: pd.Series) -> bool:
    return pd.api.types.is_any_real_numeric_dtype(column) or pd.api.types.is_bool_dtype(column)


def _texts(column: pd.Series) -> pd.Series:
    return column.astype(object).where(column.notna(), "").map(str).astype(object)


def _refuse(column: pd.Series, bad: pd.Series, problem: str) -> None:
    if bad.any():
        row = bad.idxmax()
        raise ValueError(f"row {row}, column {column.name!r}: {str(column[row])!r} {problem}")


def find_decimal_mark(frame: pd.DataFrame, default: str | None = None) -> str:
    """The mark that the table's unambiguous numbers use most, else `default`, else a point."""
    columns = [_texts(column) for _, column in frame.items() if not _is_stored_as_number(column)]
    votes = {".": 0, ",": 0}
    for texts in columns:
        point, comma = (texts.str.fullmatch(_pattern(mark)) for mark in votes)
        votes["."] += int((point & ~comma).sum())
        votes[","] += int((comma & ~point).sum())
    if default and not any(votes.values()):
        return default
    for texts in columns if not any(votes.values()) else []:
        unclear = texts.str.fullmatch(_EITHER) & texts.str.contains(",")
        _refuse(texts, unclear, "could have a decimal or a thousands comma; set data.decimal")
    return "," if votes[","] > votes["."] else "."


def holds_numbers(column: pd.Series) -> bool:
    """Whether most filled cells are numbers, possibly with a unit that `numbers` will point out."""
    if _is_stored_as_number(column):
        return True
    texts = _texts(column)
    filled = texts[~texts.map(plain).isin(MISSING | {"none", "-"})]
    either = f"[$€£]? ?(?:{_pattern('.')}|{_pattern(',')}) ?[%$€£]?"
    return bool(filled.str.fullmatch(either).mean() >= 0.5)


def numbers(column: pd.Series, decimal: str) -> NDArray[np.float64]:
    if _is_stored_as_number(column):
        values = column.astype(np.float64)
    else:
        texts = _texts(column)
        _refuse(texts, texts.map(plain).isin(MISSING), "is missing; fill it in or delete the row")
        problem = f"is not a number with {decimal!r} as its decimal mark; correct it"
        _refuse(texts, ~texts.str.fullmatch(_pattern(decimal)), problem)
        cleaned = texts.str.replace("\u2212", "-").str.replace(
            rf"[^\d{decimal}eE+-]", "", regex=True
        )
        values = cleaned.str.replace(",", ".").astype(np.float64)
    _refuse(column, ~np.isfinite(values), "is missing or not finite; fill it in or delete the row")
    return values.to_numpy()


def levels_of(column: pd.Series, keep_case: bool | None = None) -> list[str]:
    """The distinct labels. Unless case is kept, other spellings count as the most common one."""
    texts = _texts(column)
    _refuse(texts, texts.map(plain).isin(MISSING), "is missing; fill it in or delete the row")
    counts = texts.value_counts()
    spellings: dict[str, str] = {}
    for text, count in counts.items():
        usual = spellings.setdefault(text if keep_case else plain(text), text)
        is_code = len(set(plain(text))) == 1  # such as the genotypes AA and Aa; a word is safe
        if keep_case is None and is_code and usual != text and count >= max(3, counts[usual] / 4):
            raise ValueError(
                f"row {(texts == text).idxmax()}, column {column.name!r}: both {usual!r} and "
                f"{text!r} are common; set data.keep_case to true if they differ, else to false"
            )
    return [spellings[key] for key in sorted(spellings)]


def codes(column: pd.Series, levels: list[str]) -> NDArray[np.int64]:
    """Each cell's place in `levels`, by its exact spelling or else by an unambiguous plain one."""
    texts, forms = _texts(column), list(map(plain, levels))
    loose = {form: k for k, form in enumerate(forms) if forms.count(form) == 1}
    found = texts.map({level: k for k, level in enumerate(levels)}).fillna(
        texts.map(plain).map(loose)
    )
    _refuse(column, found.isna(), f"is none of the known labels {levels[:20]}")
    return found.to_numpy(np.int64)
