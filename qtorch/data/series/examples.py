"""Real series that come with statsmodels. All are in the public domain."""

from typing import Any

import pandas as pd

from qtorch.data.reading import TEXT
from qtorch.support.checks import check_choice

TARGETS = {"el_nino": "temperature", "co2": "co2", "sunspots": "sunspots"}


def read_example(name: str) -> pd.DataFrame:
    """The columns "date" and `TARGETS[name]`, as the reader of files would give them."""
    check_choice("example", name, TARGETS)
    try:
        from statsmodels import datasets
    except ImportError as error:
        raise ImportError(
            "the example series come with statsmodels; install qtorch's [experiments] extra, or "
            "give your own file as data.path"
        ) from error

    dates: Any
    if name == "el_nino":
        by_year = datasets.elnino.load_pandas().data.set_index("YEAR")
        dates = [f"{year:.0f}-{month:02}" for year in by_year.index for month in range(1, 13)]
        values = by_year.to_numpy().ravel()
    elif name == "co2":
        weeks = datasets.co2.load_pandas().data
        dates = weeks.index.strftime("%Y-%m-%d")
        values = weeks["co2"].to_numpy()
    else:
        years, values = datasets.sunspots.load_pandas().data.to_numpy().T
        dates = [f"{year:.0f}" for year in years]
    return pd.DataFrame({"date": pd.array(dates, TEXT), TARGETS[name]: values})
