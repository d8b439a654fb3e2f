import re

import pandas as pd
import pytest

from scripts import demo


def test_demo_ends_with_one_report_of_every_contest(tmp_path, capsys):
    demo.main(["trainer.fast_dev_run=true", "comparison.trials=0", "--out", str(tmp_path)])
    printed = capsys.readouterr().out
    assert re.findall("Report: (.*)", printed) == [str(tmp_path / "report.html")]
    page = (tmp_path / "report.html").read_text()
    assert "short and untuned" in page
    assert page.count("<img") == 2 * len(demo.CONTESTS)

    table = page.partition("</table>")[0]
    rows = [re.findall("<td>(.*?)</td>", row) for row in table.split("<tr>")[2:]]
    assert {row[0] for row in rows} == {contest.title for contest in demo.CONTESTS}
    (shown,) = [row for row in rows if row[1] == "real-valued"]
    means = (
        pd.read_csv(tmp_path / "born_fashion" / "results.csv").groupby("model")["test/acc"].mean()
    )
    for cell, model in [(shown[4], "Born"), (shown[5], "real-valued"), (shown[6], "constant")]:
        assert float(cell.partition(" ± ")[0]) == pytest.approx(means[model], abs=0.051)
