"""How often the audit is wrong, on data whose origin is known."""

from typing import Any

from scipy import stats
from tqdm.auto import tqdm

from qtorch.data.samples import CLASSICAL, Sample, engineered
from qtorch.kernels.labels import LEAST_ERROR
from qtorch.tasks.findings import Findings, Study
from qtorch.tasks.kernels import references
from qtorch.tasks.kernels.audit import QUICK_ROWS, Audit
from qtorch.tasks.kernels.verdict import VERDICTS

TRAIN_SHARE = 0.7
# What an audit would say that never looks at the data, and one that knows where they come from.
REFERENCES = {
    "trivial": {"classical": "no", "engineered": "no"},
    "best": {"classical": "no", "engineered": "possible"},
}


class Calibration(Study):
    """Count each verdict of the audit on classical data, and on labels made for a quantum kernel.

    Both kinds are audited at `n_rows` rows, and both again at `engineered_rows`. Of the twenty
    classical sets, those with fewer rows are left out of that round. Metrics such as
    `test/possible_on_classical_n300` are rates; without the size, they are those of the larger one.

    Args:
        n_engineered: the number of engineered sets in each round.
        reference: "trivial" always says "no", and "best" knows where the data come from.
    """

    def __init__(
        self,
        audit: Audit,
        n_rows: int = 300,
        engineered_rows: int = 600,
        n_engineered: int = 3,
        reference: str | None = None,
    ) -> None:
        super().__init__()
        self.audit = audit
        self.sizes = sorted({n_rows, engineered_rows})
        self.n_engineered = n_engineered
        self.reference = references.checked(reference, *REFERENCES)

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        if not test:
            raise ValueError("verdicts are about test rows, so this study needs test=true")
        findings = Findings()
        for n_rows in [QUICK_ROWS] if quick else self.sizes:
            for origin, sets in self._sets(n_rows, quick).items():
                if self.reference:
                    verdicts = [REFERENCES[self.reference][origin]] * len(sets)
                else:
                    names = tqdm(sets, f"{origin}, {n_rows} rows", disable=None)
                    rows = [self._row(origin, name, sets[name], quick) for name in names]
                    findings.tables[f"{origin.capitalize()} data sets of {n_rows} rows"] = rows
                    verdicts = [row["verdict"] for row in rows]
                _add_rates(findings, origin, n_rows, verdicts)
        return findings

    def _sets(self, n_rows: int, quick: bool) -> dict[str, dict[str, Sample]]:
        """The data sets of each origin. All have exactly `n_rows` rows."""
        seed = self.audit.seed
        names = list(CLASSICAL)[:1] if quick else list(CLASSICAL)
        classical = {name: CLASSICAL[name](n_rows, seed) for name in names}
        groups = {
            "classical": {name: (x, y) for name, (x, y) in classical.items() if len(y) == n_rows},
            "engineered": {
                f"engineered {k + 1}": engineered(n_rows, seed + k)
                for k in range(1 if quick else self.n_engineered)
            },
        }
        return {origin: sets for origin, sets in groups.items() if sets}

    def _row(self, origin: str, name: str, sample: Sample, quick: bool) -> dict[str, Any]:
        x, y = sample
        outcome = self.audit.examine(x, y, round(TRAIN_SHARE * len(y)), quick)
        return {
            "data": name,
            "rows": len(y),
            "constant guess": outcome.guess.test_error,
            **({"best possible": LEAST_ERROR} if origin == "engineered" else {}),
            "best classical": outcome.rival.name,
            "its error": outcome.rival.test_error,
            "best quantum": outcome.champion.tuned.name,
            "gain": str(outcome.gap),
            "g": outcome.champion.g,
            "verdict": outcome.verdict,
            "reason": outcome.judgement.reason,
        }


def _add_rates(findings: Findings, origin: str, n_rows: int, verdicts: list[str]) -> None:
    counts = {verdict: verdicts.count(verdict) for verdict in VERDICTS.values()}
    for verdict, count in counts.items():
        for suffix in ("", f"_n{n_rows}"):
            findings.metrics[f"test/{verdict}_on_{origin}{suffix}"] = count / len(verdicts)
    low, high = stats.binomtest(counts["possible"], len(verdicts)).proportion_ci()
    rate = f"{low:.2f} to {high:.2f}"
    findings.tables.setdefault("Verdicts", []).append(
        {"data": origin, "rows": n_rows, "sets": len(verdicts)}
        | counts
        | {'95% interval of the rate of "possible"': rate}
    )
    findings.notes.append(
        f'The audit said "possible" on {counts["possible"]} of {len(verdicts)} {origin} data sets '
        f'of {n_rows} rows (95% interval of the rate: {rate}), "inconclusive" on '
        f'{counts["inconclusive"]} and "no" on {counts["no"]}.'
    )
