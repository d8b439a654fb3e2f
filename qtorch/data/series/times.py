"""Read a column of times, and write new times as that column does."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import product

import pandas as pd

from qtorch.data.columns import Columns
from qtorch.data.reading import ANY_NUMBER, TEXT, in_chunks, is_text, normalised

ISO = "ISO8601"
QUARTERS = "quarters"
N_SAMPLED = 1000  # the first so many cells show what kind of time a column holds
_TIME_NAME = (
    "(.*[ _])?(date|timestamp|datetime)|time|ds|t|year|quarter|month|week|day|period|step"
    r"|year[ _]?(month|week)|(t|time|timestamp)[ _(\[/]+([mnu]?s|sec(ond)?s?|min|h|utc)[)\]]?"
)
_QUARTER = "^(?:([0-9]{4})[-/ ]?[Qq]([1-4])|[Qq]([1-4])[-/ ]?([0-9]{4}))$"
_ZONE = r"(:[0-9]{2}(?:\.[0-9]+)?) ?(Z|[+-][0-9]{2}(?::?[0-9]{2})?)$"
_YEAR = "(1[89]|20)[0-9]{2}"
_MONTH = "(0[1-9]|1[0-2])"
_DAY = "(0[1-9]|[12][0-9]|3[01])"
_HOUR = "([01][0-9]|2[0-3])"
_DATES_LIKE_NUMBERS = {
    "%Y%m": _YEAR + _MONTH,
    "%G%V": _YEAR + "(0[1-9]|[1-4][0-9]|5[0-3])",
    "%Y%m%d": _YEAR + _MONTH + _DAY,
    "%Y%m%d%H": _YEAR + _MONTH + _DAY + _HOUR,
    "%Y%m%d%H%M": _YEAR + _MONTH + _DAY + _HOUR + "[0-5][0-9]",
    "%Y%m%d%H%M%S": _YEAR + _MONTH + _DAY + _HOUR + "([0-5][0-9]){2}",
    "%m.%Y": rf"{_MONTH}\.{_YEAR}",
    "%Y.%m": rf"{_YEAR}\.{_MONTH}",
}
_DATES = [
    *(
        mark.join(order.split())
        for order in (
            "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y %m %d", "%y %m %d",
            "%m %Y", "%Y %m",
            "%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y", "%Y %b %d",
            "%b %Y", "%B %Y", "%b %y", "%Y %b", "%Y %B",
        )
        for mark in "/-. "
        if not (mark == "." and order.startswith("%m %d"))  # with full stops, the day is first
    ),
    *("%b %d, %Y", "%B %d, %Y", "%A, %B %d, %Y", "%a, %d %b %Y", "%YM%m"),
    *("%G-W%V", "%G W%V"),
]  # fmt: skip
_CLOCKS = (
    *("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H.%M.%S", "%I:%M %p", "%I:%M:%S %p", "%H"),
    *("%H:%M:%S UTC", "%H:%M:%S.%f UTC"),
)
_LETTERED = {"quarter": "Q", "qtr": "Q", "q": "Q", "week": "W", "wk": "W"}


@dataclass
class Times:
    """A time for each row that has one: numbers, or dates in `format` followed by `zone`."""

    values: pd.Series
    format: str | None = None
    zone: str = ""

    def write(self, time: pd.Timestamp | float) -> str | float:
        if not isinstance(time, pd.Timestamp):
            is_whole = not (self.values.iloc[:N_SAMPLED] % 1).any() or time % 1 == 0
            return round(time) if is_whole else float(f"{time:.14g}")
        if self.format == QUARTERS:
            return f"{time.year}Q{time.quarter}"
        return time.strftime(self.format or "") + self.zone


def may_hold_times(filled: pd.Series) -> bool:
    """Whether the column is named like a time, or starts with a date."""
    if re.fullmatch(_TIME_NAME, normalised(str(filled.name))):
        return True
    if filled.empty or holds_numbers(filled):
        return False
    return bool(_date_like_number(filled) or _formats_of(filled.iloc[0]))


def joined(parts: pd.DataFrame) -> pd.Series:
    """The time that several columns give together, such as a year and a quarter."""
    texts = []
    for name, cells in parts.items():
        text = cells.astype(TEXT).str.replace(r"^([0-9]+)\.0$", r"\1", regex=True)
        if letter := _LETTERED.get(normalised(str(name))):  # or the number would pass for a month
            text = text.str.replace("^([0-9]{1,2})$", rf"{letter}\1", regex=True)
        texts.append(text)
    return texts[0].str.cat(texts[1:], sep=" ")


def holds_numbers(filled: pd.Series) -> bool:
    """Whether the times are counts, years or seconds, and no dates such as 20240131."""
    if _date_like_number(filled):
        return False
    return not is_text(filled) or filled.iloc[:N_SAMPLED].str.fullmatch(ANY_NUMBER).mean() >= 0.5


def read_times(columns: Columns, name: str, trained: str | None = None) -> Times:
    """Cells that are no times are recorded as problems, and so is an unclear day and month.

    The training file's format `trained` settles the latter.
    """
    filled = columns.filled(name)
    given = columns.options.time_format
    if filled.empty or (not given and holds_numbers(filled)):
        return Times(columns.numbers(name))
    cells = filled.astype(TEXT)
    if known := given or _date_like_number(cells):
        formats = [known]
    else:
        formats = _formats_of(cells.iloc[0]) or _formats_of(cells.iloc[-1]) or [ISO]
    readings = {form: _parse(cells, form) for form in formats}
    n_read = max(reading.count() for reading in readings.values())
    best = [form for form in formats if readings[form].count() == n_read]
    best = [form for form in best if form == trained or _is_plausible(form, readings, best[0])]
    chosen = trained if trained in best else best[0]
    dates = readings[chosen]

    if dates.hasnans:
        advice = columns.options.setting("time_format", "%d/%m/%Y %H:%M")
        kind = f"the format {chosen!r}" if given or n_read else "any known format"
        columns.problems.append(
            f"row {dates.index[dates.isna()][0]}, column {name!r}: "
            f"{cells[dates.isna()].iloc[0]!r} is not a time in {kind}; write all times alike, "
            f"as in 2024-01-31 18:00, or name their format, as in {advice}"
        )
    elif chosen != trained:
        _refuse_ambiguity(columns, cells, {form: readings[form] for form in best})
    if "%y" in chosen and {2068, 1969} <= set(dates.dt.year.unique()):
        columns.problems.append(f"column {name!r} leaves the century open; write years in full")
    return _from_iso(cells, dates) if chosen == ISO and not dates.hasnans else Times(dates, chosen)


def _is_plausible(form: str, readings: dict[str, pd.Series], usual: str) -> bool:
    """Most dates such as 20-01-31 fit a leading year too. Only the rows' order speaks for it."""
    if form == usual or not form.startswith("%y"):
        return True
    return 2 * _n_out_of_order(readings[form]) < _n_out_of_order(readings[usual])


def _n_out_of_order(dates: pd.Series) -> int:
    return min((dates > dates.shift()).sum(), (dates < dates.shift()).sum())


def _date_like_number(filled: pd.Series) -> str | None:
    """The format that nearly all cells have. The rest are then refused as mistakes."""
    cells = filled.iloc[:N_SAMPLED].astype(TEXT)
    for form, pattern in _DATES_LIKE_NUMBERS.items():
        if len(cells) and cells.str.fullmatch(pattern).mean() >= 0.9:
            return form
    return None


def _formats_of(cell: str) -> list[str]:
    """Every known format in which this is a time."""
    if re.fullmatch(_QUARTER, cell):
        return [QUARTERS]
    if re.match("[0-9]{4}-", cell) and _parse(pd.Series([cell], dtype=TEXT), ISO).count():
        return [ISO]
    formats = list(_DATES)
    if " " in cell:
        days = [date for date in _DATES if "%d" in date]
        formats += map("".join, product(days, (" ", ", ") if "," in cell else " ", _CLOCKS))
    fitting = []
    for form in formats:
        with suppress(ValueError):
            datetime.strptime(*_with_weekday(cell, form))
            fitting.append(form)
    return fitting


def _with_weekday(cells: str | pd.Series, form: str) -> tuple[str | pd.Series, str]:
    """A week stands for its Monday."""
    return (cells + " 1", f"{form} %u") if form.endswith("%V") else (cells, form)


def _parse(cells: pd.Series, form: str) -> pd.Series:
    """The instants, in UTC if they have a zone, with NaT where a cell does not fit."""
    return in_chunks(lambda part: _parse_chunk(part, form), cells)


def _parse_chunk(cells: pd.Series, form: str) -> pd.Series:
    if form == QUARTERS:
        found = cells.str.extract(_QUARTER)
        months = 3 * found[1].fillna(found[2]).astype("Int64") - 2
        cells, form = found[0].fillna(found[3]) + " " + months.astype(TEXT), "%Y %m"
    cells, form = _with_weekday(cells, form)
    try:
        dates = pd.to_datetime(cells, format=form, errors="coerce", utc=True, cache=False)
    except (ValueError, re.error) as error:
        raise ValueError(f"the time format {form!r} cannot be used: {error}") from error
    return dates.dt.tz_localize(None).dt.as_unit("us")


def _from_iso(cells: pd.Series, dates: pd.Series) -> Times:
    """Times with zones are moved to the latest one's. Daily ones keep their hour on the clock."""
    place = dates.argmax()
    latest = cells.iloc[place]
    if not cells.str.contains("[:T ]").any():
        has_days = (dates.dt.day > 1).any() or latest.count("-") > 1
        return Times(dates, "%Y-%m-%d" if has_days else "%Y-%m")
    form = f"%Y-%m-%d{'T' if 'T' in latest else ' '}%H:%M:%S"
    form += ".%f" if dates.dt.microsecond.any() else ""
    if not (zone := re.search(_ZONE, latest)):
        return Times(dates, form)
    on_clock = _parse(cells.str.replace(_ZONE, r"\1", regex=True), ISO)
    if (on_clock - on_clock.dt.normalize()).nunique() > 1:
        on_clock = dates + (on_clock - dates).iloc[place]
    return Times(on_clock, form, zone[2])


def _refuse_ambiguity(columns: Columns, cells: pd.Series, readings: dict[str, pd.Series]) -> None:
    (form, dates), *others = readings.items()
    for other_form, other in others:
        if (differs := dates != other).any():
            row = differs.idxmax()
            advice = [columns.options.setting("time_format", own) for own in (form, other_form)]
            has_one_year = dates[row].year == other[row].year
            part, shown = ("month", "%d %B") if has_one_year else ("year", "%d %B %Y")
            columns.problems.append(
                f"row {row}, column {cells.name!r}: day and {part} are ambiguous in "
                f"{cells[row]!r}; add {advice[0]} for {dates[row]:{shown}}, or {advice[1]} for "
                f"{other[row]:{shown}}"
            )
            return
