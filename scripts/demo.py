"""Train four small quantum models beside their baselines, and write one report."""

import argparse
import contextlib
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from qtorch.runs import cli, figure_files, page, verdicts
from qtorch.runs.arguments import merge
from qtorch.runs.comparison_report import MEANS, METHOD, VERDICTS
from qtorch.runs.page import Row, Section
from qtorch.runs.summary import Summary

SEEDS = 5
_SETTLED = ("better", "no measurable difference")


class Contest(NamedTuple):
    title: str
    experiment: str
    overrides: list[str]
    metric: str  # in a reader's words
    story: str


CONTESTS = [
    Contest(
        "Hybrid classifier",
        "hybrid_digits",
        ["comparison.only=[hybrid,perceptron,constant]"],
        "accuracy",
        "A TorchQuantum circuit of 6 qubits between two linear layers reads scikit-learn's 8 x 8 "
        "digits. Its rival is a perceptron with at least as many parameters.",
    ),
    Contest(
        "Born-machine network",
        "born_fashion",
        [
            "comparison.only=[Born,Bernoulli,real-valued,constant]",
            "data=digits",
            "data.batch_size=128",
            "model.held_out=[]",
            "trainer.max_epochs=20",
        ],
        "accuracy",
        "A network whose weights are all +1 or -1, drawn by measuring circuits of 4 qubits, reads "
        "the same digits. Its rivals have the same shape: one draws each weight from a classical "
        "coin (Bernoulli), and one has ordinary real weights. Where weights are drawn, a "
        "prediction averages 64 draws.",
    ),
    Contest(
        "Quantum RNN",
        "contextual_pauli",
        [
            "comparison.only=[quantum,automaton,'second-order 10',frequencies,'true law']",
            "trainer.max_epochs=4",
            "+trainer.limit_train_batches=64",
        ],
        "loss",
        "A recurrent layer with a memory of 2 qubits predicts the outcomes of simulated quantum "
        "measurements, a task that is made to suit it. Its rivals know no physics: a finite "
        "automaton that is fitted by counting and merging states, and a second-order RNN with a "
        "memory of 10 numbers. Both recurrent models stop after 256 steps, which is well short of "
        "their full training. The loss is what a model's negative log-likelihood has above "
        "the true law's, in nats per outcome.",
    ),
    Contest(
        "Projected features",
        "pqk_head",
        [],
        "accuracy",
        "The Bloch vectors of a circuit's 6 qubits feed a small neural network that reads the "
        "digits. Its rival is a perceptron with at least as many parameters.",
    ),
]


def compare(contest: Contest, folder: Path, overrides: list[str]) -> Summary:
    """`train.py -m` in this process, so that the kernels are loaded once."""
    shared = ["comparison.trials=1", f"comparison.seeds={SEEDS}"]
    settings = merge(contest.overrides, shared, overrides, [f"hydra.run.dir='{folder}'"])
    arguments = ["train.py", "-m", f"experiment={contest.experiment}", *settings]
    with mock.patch.object(sys, "argv", arguments), contextlib.redirect_stdout(None):
        cli.main()
    return Summary(folder)


def winner(differences: list[Row]) -> tuple[str, str]:
    """A contest's outcome for the quantum model, and that in words with the deciding verdicts."""
    outcomes = {row["verdict"] for row in differences}
    if outcomes == {"better"}:
        outcome, words = "better", "the quantum model wins"
    elif "worse" in outcomes:
        outcome, words = "worse", "a classical model wins"
    elif outcomes - {"better"} == {"no measurable difference"}:
        outcome, words = "no measurable difference", "a tie"
    else:
        open_rows = [row for row in differences if row["verdict"] not in _SETTLED]
        reasons = dict.fromkeys(row["why"] or verdicts.sentence(row) for row in open_rows)
        return "inconclusive", f"inconclusive ({'; '.join(reasons) or 'it had no rival'})"
    deciding = [verdicts.sentence(row) for row in differences if row["verdict"] == outcome]
    return outcome, f"{words} ({'; '.join(deciding)})"


def scores(contest: Contest, summary: Summary, differences: list[Row]) -> list[Row]:
    by_name = {model.name: model.estimate(summary.metric) for model in summary.models}
    references = {model.reference: by_name[model.name] for model in summary.models}
    return [
        {
            "contest": contest.title,
            "classical rival": row["against"],
            "verdict on the quantum model": row["verdict"],
            "score": contest.metric,
            "quantum": by_name[row["model"]],
            "classical": by_name[row["against"]],
            "trivial": references.get("trivial", ""),
        }
        for row in differences
    ]


def details(contest: Contest, summary: Summary, differences: list[Row], folder: Path) -> Section:
    """Its figures are those that the contest's own report has saved in `folder`."""
    by_rival = {row["against"]: row["difference"] for row in differences}
    rows = [
        {
            "model": model.name,
            f"test {contest.metric}": model.estimate(summary.metric),
            "quantum minus this": by_rival.get(model.name, ""),
            "parameters": model.estimate("parameters"),
            "settings": ", ".join(f"{key}={value}" for key, value in model.chosen.items()),
        }
        for model in summary.models
    ]
    titles = [MEANS, f"Learning curve: {summary.metric.rpartition('/')[2]}"]
    whole = f"The full, tuned experiment: python train.py -m experiment={contest.experiment}"
    return Section(
        contest.title,
        [contest.story],
        tables={"": rows},
        figures={t: folder / "plots" / f"{figure_files.file_name(t)}.png" for t in titles},
        remarks=[whole],
        links={"This contest's own report, with its setup": folder / "report.html"},
    )


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("overrides", nargs="*", help="for train.py, such as comparison.seeds=10")
    default = Path("outputs", "demo", f"{datetime.now():%Y-%m-%d_%H-%M-%S}")
    parser.add_argument("--out", type=Path, default=default, help="an earlier folder is resumed")
    options = parser.parse_args(arguments)

    print("On the first run, compiling the kernels adds up to a minute.")
    out = options.out.resolve()
    table, winners, sections = [], [], []
    for number, contest in enumerate(CONTESTS, start=1):
        print(f"[{number}/{len(CONTESTS)}] {contest.title} ... ", end="", flush=True)
        started = time.perf_counter()
        summary = compare(contest, out / contest.experiment, options.overrides)
        differences = summary.differences()
        outcome, words = winner(differences)
        winners.append((outcome, f"{contest.title}: {words}."))
        table += scores(contest, summary, differences)
        sections.append(details(contest, summary, differences, out / contest.experiment))
        print(f"{time.perf_counter() - started:.0f} s")

    caveats = [
        f"Scores are on test data: means over {len(summary.models[0].runs)} seeds, ± a 95% "
        "interval. The trivial score is that of a predictor that only counts how often each "
        "answer occurs.",
        "The quantum model wins only if it beats every rival by more than the luck of the seeds "
        "and of the test set could explain, and those rivals had stopped improving.",
        "These runs are short and untuned: every model takes the middle of its search ranges, "
        "so longer, tuned runs may change a verdict.",
        "All circuits are simulated, so nothing here shows a quantum speed-up.",
    ]
    page.write(
        out,
        "qtorch demo",
        "Four small quantum models, each trained beside classical rivals.",
        [
            Section("Who won", verdicts=winners, tables={"": table}, on_terminal=True),
            Section("How to read this", caveats, on_terminal=True),
            *sections,
            Section("Method", [METHOD, VERDICTS]),
        ],
    )


if __name__ == "__main__":
    main(sys.argv[1:])
