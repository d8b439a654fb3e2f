"""Train four small quantum models beside their baselines, and write one report."""

import argparse
import contextlib
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from qtorch.runs import cli, plots, report
from qtorch.runs.report import Section
from qtorch.runs.summary import Row, Summary
from qtorch.tasks.statistics import direction

SEEDS = 5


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
        "memory of 10 numbers. Both recurrent models stop after 256 steps, while they are still "
        "improving; trained in full, the quantum one ties with the automaton. The loss is what a "
        "model's negative log-likelihood has above the true law's, in nats per outcome.",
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
    arguments = [
        *("train.py", "-m", f"experiment={contest.experiment}", *contest.overrides),
        *("comparison.trials=1", f"comparison.seeds={SEEDS}", *overrides),
        f"hydra.run.dir='{folder}'",
    ]
    with mock.patch.object(sys, "argv", arguments), contextlib.redirect_stdout(None):
        cli.main()
    return Summary(folder)


def outcomes(contest: Contest, summary: Summary) -> list[Row]:
    scores = {model.name: model.estimate(summary.metric) for model in summary.models}
    winners = {"better": "quantum", "worse": "classical", "no measurable difference": "neither"}
    differences = summary.differences()
    references = {model.reference: scores[model.name] for model in summary.models}
    if any(row["verdict"] != "better" for row in differences):
        winners["better"] = "(a weaker rival)"
    return [
        {
            "contest": contest.title,
            "classical rival": row["against"],
            "winner": winners.get(row["verdict"], row["verdict"]),
            "score": contest.metric,
            "quantum": scores[row["model"]],
            "classical": scores[row["against"]],
            "trivial": references.get("trivial", ""),
        }
        for row in differences
    ]


def details(contest: Contest, summary: Summary) -> Section:
    scores = {m.name: e for m in summary.models if (e := m.estimate(summary.metric))}
    differences = {row["against"]: row["difference"] for row in summary.differences()}
    rows = [
        {
            "model": model.name,
            f"test {contest.metric}": scores[model.name],
            "quantum minus this": differences.get(model.name, ""),
            "parameters": model.estimate("parameters"),
            "settings": ", ".join(f"{key}={value}" for key, value in model.chosen.items()),
        }
        for model in summary.models
    ]
    better = "higher" if direction(summary.metric, summary.config) == "max" else "lower"
    curves = report.draw_curves({m.name: list(m.finished.values()) for m in summary.models})
    title = f"Learning curve: {summary.metric.rpartition('/')[2]}"
    figure = plots.draw_estimates(scores, f"test {contest.metric} ({better} is better)")
    images = {"Means with 95% intervals": plots.to_png(figure), title: curves[title]}
    whole = f"The full, tuned experiment: python train.py -m experiment={contest.experiment}"
    return Section(contest.title, [contest.story, whole], {"": rows}, images)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("overrides", nargs="*", help="for train.py, such as comparison.seeds=10")
    default = Path("outputs", "demo", f"{datetime.now():%Y-%m-%d_%H-%M-%S}")
    parser.add_argument("--out", type=Path, default=default, help="an earlier folder is resumed")
    options = parser.parse_args(arguments)

    print("On the first run, compiling the kernels adds up to a minute.")
    table, sections = [], []
    for number, contest in enumerate(CONTESTS, start=1):
        print(f"[{number}/{len(CONTESTS)}] {contest.title} ... ", end="", flush=True)
        started = time.perf_counter()
        summary = compare(contest, options.out / contest.experiment, options.overrides)
        table += outcomes(contest, summary)
        sections.append(details(contest, summary))
        print(f"{time.perf_counter() - started:.0f} s")

    caveats = [
        f"Scores are on test data: means over {len(summary.models[0].runs)} seeds, ± a 95% "
        "interval. Neither side wins if the luck of the seeds and of the test set could explain "
        "the difference. The quantum model wins only if it beats every rival in its contest.",
        "These runs are short and untuned: every model takes the middle of its search ranges, "
        "so longer, tuned runs may change a verdict.",
        "The trivial score is that of a predictor that only counts how often each answer occurs.",
        "All circuits are simulated, so nothing here shows a quantum speed-up.",
    ]
    report.write_page(
        options.out.resolve() / "report.html",
        "qtorch demo",
        "Four small quantum models, each trained beside classical rivals.",
        [
            Section("Who won", caveats, {"": table}, on_terminal=True),
            *sections,
            Section("Method", [report.METHOD]),
        ],
    )


if __name__ == "__main__":
    main(sys.argv[1:])
