"""A file of bit strings with their counts stands for all its samples."""

import pytest
import torch

from qtorch.data.bits.strings import BitStrings


def written(folder, last_count=0):
    path = folder / "counts.csv"
    path.write_text(f"outcome,count\n00,70\n01,5\n11,25\n10,{last_count}\n")
    return path


def test_each_row_is_repeated_by_its_count(tmp_path):
    data = BitStrings(written(tmp_path), counts="count")
    data.setup()
    bits = torch.cat([own for own, _ in data.splits.values()])
    assert (2 * bits[:, 0] + bits[:, 1]).bincount().tolist() == [70, 5, 0, 25]
    data.use_as_test(written(tmp_path, 10))
    assert len(data.splits["test"][0]) == 110


@pytest.mark.parametrize(
    ("counts", "last_count", "message"),
    [
        (None, 1, "how often each row occurs.*data.counts=count"),
        ("count", 0.5, "row 5.*no whole number"),
        ("count", "", "row 5.*no whole number"),
        ("count", 1e12, "adds up to"),
    ],
)
def test_unclear_and_bad_counts_are_refused(tmp_path, counts, last_count, message):
    with pytest.raises(ValueError, match=message):
        BitStrings(written(tmp_path, last_count), counts=counts).setup()
