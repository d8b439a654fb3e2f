"""The manual's tables are those of the stored results, and every experiment has some."""

from pathlib import Path

import pytest

from scripts import results

EXPERIMENTS = Path(__file__).parents[1] / "conf" / "experiment"


@pytest.mark.parametrize("page", sorted(results.PAGES.glob("*.md")), ids=lambda page: page.stem)
def test_tables_are_current(page):
    text = page.read_text("utf-8")
    assert results.render(text) == text, "run python -m scripts.results"


def test_every_experiment_with_data_of_its_own_has_stored_results():
    stored = {file.parent.name for file in results.DATA.glob("*/results.csv")}
    assert {file.stem for file in EXPERIMENTS.glob("*.yaml")} - stored == {"table"}


def test_a_table_has_means_with_student_intervals(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "DATA", tmp_path)
    (tmp_path / "toy").mkdir()
    rows = ["model,reference,score", "a|b,,1", "a|b,,2", "a|b,,3", "guess,trivial,0.5"]
    (tmp_path / "toy" / "results.csv").write_text("\n".join(rows))
    page = results.render("<!-- scores: {of: toy, columns: {score: Score}} -->\nold\n<!-- end -->")
    # t(0.975; 2) / sqrt(3) = 2.48
    assert page.splitlines()[4:6] == [r"| a\|b | 2.0 ± 2.5 |", "| guess (trivial) | 0.5 |"]
    assert "old" not in page
