"""How often the audit is wrong, on data whose origin is known."""

from typing import Any

import numpy as np
from scipy import stats
from tqdm.auto import tqdm

from qtorch.data.samples import CLASSICAL, engineered
from qtorch.tasks.findings import Findings, Study
from qtorch.tasks.kernels.audit import QUICK_ROWS, Audit

TRAIN_SHARE = 0.7


class Calibration(Study):
    """Count the audit's "possible" verdicts where they are false, and where they are right.

    The first group is twenty classical data sets of up to `n_rows` rows. The second is
    `n_engineered` sets of `engineered_rows` rows, whose labels are made to favour a quantum kernel.
    """

    def __init__(
        self, audit: Audit, n_rows: int = 300, engineered_rows: int = 600, n_engineered: int = 3
    ) -> None:
        super().__init__()
        self.audit = audit
        self.n_rows = n_rows
        self.engineered_rows = engineered_rows
        self.n_engineered = n_engineered

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        if not test:
            raise ValueError("verdicts are about test rows, so this study needs test=true")
        seed = self.audit.seed
        n_rows = QUICK_ROWS if quick else self.n_rows
        engineered_rows = QUICK_ROWS if quick else self.engineered_rows
        n_engineered = 1 if quick else self.n_engineered
        classical_names = list(CLASSICAL)[:1] if quick else list(CLASSICAL)
        groups = {
            "classical": {name: CLASSICAL[name](n_rows, seed) for name in classical_names},
            "engineered": {
                f"engineered {k + 1}": engineered(engineered_rows, seed + k)
                for k in range(n_engineered)
            },
        }
        findings = Findings()
        for origin, sets in groups.items():
            if not sets:
                continue
            rows = [
                self._row(name, *sets[name], quick) for name in tqdm(sets, origin, disable=None)
            ]
            hits = sum(row["verdict"] == "possible" for row in rows)
            low, high = stats.binomtest(hits, len(rows)).proportion_ci()
            findings.metrics[f"test/possible_on_{origin}"] = hits / len(rows)
            findings.tables[f"{origin.capitalize()} data sets"] = rows
            findings.notes.append(
                f'The audit said "possible" on {hits} of {len(rows)} {origin} data sets '
                f"(95% interval of the rate: {low:.2f} to {high:.2f})."
            )
        return findings

    def _row(self, name: str, x: np.ndarray, y: np.ndarray, quick: bool) -> dict[str, Any]:
        outcome = self.audit.examine(x, y, round(TRAIN_SHARE * len(y)), quick)
        return {
            "data": name,
            "rows": len(y),
            "best classical": outcome.rival.name,
            "its error": outcome.rival.test_error,
            "best quantum": outcome.champion.tuned.name,
            "gain": str(outcome.gap),
            "g": outcome.champion.g,
            "verdict": "possible" if outcome.possible else "no",
        }
