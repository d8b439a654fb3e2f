"""Forecast a week of daily sales with a quantum RNN, beside two classical forecasters.

The series is made up, and written to outputs/sales.csv. To use your own file, change the arguments
of `Series`. For a tuned comparison of all models, run `qtorch-train -m experiment=forecast`.
"""

from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import torch

from qtorch.data import Series
from qtorch.tasks import Forecast, NaiveForecast, RidgeForecast, SequenceEncoder


def write_sales(path, n_days=730):
    """A weekly cycle and a slower one, with noise."""
    day = np.arange(n_days)
    cycles = 20 * np.sin(2 * np.pi * day / 7) + 10 * np.sin(2 * np.pi * day / 60)
    sales = 100 + cycles + np.random.default_rng(0).normal(0, 3, n_days)
    dates = pd.date_range("2023-01-01", periods=n_days)
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame({"date": dates, "sales": sales.round(1)}).to_csv(path, index=False)


def train_and_test(task, data, epochs):
    trainer = lightning.Trainer(
        max_epochs=epochs,
        devices=1,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    trainer.fit(task, data)
    (metrics,) = trainer.test(task, data, verbose=False)
    return metrics["test/rmse"]


def main():
    torch.manual_seed(0)
    path = Path("outputs/sales.csv")
    write_sales(path)

    # Each sample is 14 days of input and the 7 days after them. The splits follow in time.
    data = Series(path, target="sales", time="date", window=14, horizon=7)
    facts = data.facts()
    n_features, n_outputs = facts["n_features"], facts["n_outputs"]

    # Two qubits of memory, and an ancilla that is reset at each step so that old inputs fade.
    encoder = SequenceEncoder("quantum", n_features, width=2, cell="ancilla")
    quantum = Forecast(encoder, n_outputs, lr=0.1)
    linear = RidgeForecast(facts["window"], n_features, n_outputs)

    errors = {
        "quantum RNN": train_and_test(quantum, data, epochs=15),
        "linear autoregression": train_and_test(linear, data, epochs=1),
        "last value": train_and_test(NaiveForecast(), data, epochs=1),
    }
    for name, rmse in errors.items():
        print(f"test RMSE of {name}: {rmse:.2f}")

    print("The week after the file ends:")
    print(pd.DataFrame(quantum.predict_rows(data)).to_string(index=False))


if __name__ == "__main__":
    main()
