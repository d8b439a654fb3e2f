import re

import pandas as pd
import pytest

from scripts import demo


def test_demo_ends_with_one_report_of_every_contest(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("qtorch.runs.figure_files.FORMATS", ["png"])
    demo.main(["trainer.fast_dev_run=true", "comparison.trials=0", "--out", str(tmp_path)])
    printed = capsys.readouterr().out
    assert re.findall("Report: (.*)", printed) == [str(tmp_path / "report.html")]
    page = (tmp_path / "report.html").read_text()
    assert "short and untuned" in page
    assert page.count("<img") == 2 * len(demo.CONTESTS)

    table = page.partition("</table>")[0]
    rows = [re.findall("<td.*?>(.*?)</td>", row) for row in table.split("<tr>")[2:]]
    assert {row[0] for row in rows} == {contest.title for contest in demo.CONTESTS}
    (shown,) = [row for row in rows if row[1] == "real-valued"]
    means = (
        pd.read_csv(tmp_path / "born_fashion" / "results.csv").groupby("model")["test/acc"].mean()
    )
    for cell, model in [(shown[4], "Born"), (shown[5], "real-valued"), (shown[6], "constant")]:
        assert float(cell.partition(" ± ")[0]) == pytest.approx(means[model], abs=0.051)


@pytest.mark.parametrize(
    ("second", "why", "words"),
    [
        ("better", "", "the quantum model wins (Q is better than A; Q is better than B)"),
        ("worse", "", "a classical model wins (Q is worse than B)"),
        ("no measurable difference", "", "a tie (no measurable difference between Q and B)"),
        ("inconclusive", "B was improving", "inconclusive (B was improving)"),
        ("too few runs", "", "inconclusive (too few runs to compare Q with B)"),
    ],
)
def test_a_win_over_one_rival_does_not_win_a_contest(second, why, words):
    rows = [
        {"model": "Q", "against": "A", "verdict": "better", "why": ""},
        {"model": "Q", "against": "B", "verdict": second, "why": why},
    ]
    assert demo.winner(rows)[1] == words
