"""The parts that all reports build from runs' folders: title, setup, circuits and details."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from qtorch.runs import fingerprints, folders
from qtorch.runs.arguments import key_of
from qtorch.runs.building import Config
from qtorch.runs.folders import RunFolder
from qtorch.runs.page import MAX_UNFOLDED_ROWS, Row, Section

MAX_NAMED_CLASSES = 50
_SPLITS = {"train": "training", "val": "validation"}
_EXAMPLE_KEYS = ("example", "sample", "name")  # of the settings that pick built-in data


def title(configs: Sequence[Config], origin: Mapping[str, Any]) -> str:
    """After the user's own data, unless `name=` was given, and otherwise after the experiment."""
    given = {key_of(one): one.partition("=")[2] for one in origin.get("overrides", ())}
    files = [config["data"] for config in configs if config["data"].get("path")]
    names = _distinct(config["name"] for config in configs) or given.get("experiment", "")
    if "name" in given:
        return names
    if files:
        targets = _distinct(filter(None, map(_configured_targets, files)), ", ")
        return ": ".join(filter(None, [_distinct(Path(f["path"]).name for f in files), targets]))
    if "data" in given:
        return given["data"] if names == "hybrid_digits" else f"{names} on {given['data']}"
    return names


def setup(
    runs: Sequence[RunFolder], origin: Mapping[str, Any], first: Mapping[str, str] | None = None
) -> Section:
    """What the finished runs have in common. Where they differ, each variant is listed."""
    variants = defaultdict(list)
    versions = defaultdict(list)
    for run in runs:
        for name, fact in _data_facts(run).items():
            variants[name].append(fact)
        for name, version in run.provenance().get("versions", {}).items():
            versions[name].append(version)
    facts = dict(first or {}) | {name: _distinct(own) for name, own in variants.items()}
    facts["Versions"] = ", ".join(f"{n} {_distinct(own, ' and ')}" for n, own in versions.items())
    remarks = []
    if not all(run.provenance() for run in runs):
        remarks.append(
            "An earlier qtorch wrote runs of this folder, and did not record their versions, class "
            "names, split sizes and circuits."
        )
    if "command" not in origin:
        remarks.append("The command was not recorded; config.yaml holds all settings.")
    facts = {name: fact for name, fact in facts.items() if fact}
    return Section("Setup", facts=facts, command=origin.get("command", ""), remarks=remarks)


def _data_facts(run: RunFolder) -> dict[str, str]:
    data = run.config()["data"]
    record = run.provenance()
    facts = {}
    if data.get("path"):
        facts = {"Data file": data["path"], "Its SHA-256": _digest(run, data["path"])}
    elif "_target_" in data:
        example = [f"({data[key]})" for key in _EXAMPLE_KEYS if data.get(key)]
        facts["Data"] = " ".join([data["_target_"], *example])
    targets = record.get("targets", [])
    facts["Target"] = ", ".join(targets) or (_configured_targets(data) if data.get("path") else "")
    by_target = record.get("classes", [])
    for place, classes in enumerate(by_target):
        more = f" and {n:,} more" if (n := len(classes) - MAX_NAMED_CLASSES) > 0 else ""
        name = f"Classes of {targets[place]}" if len(by_target) > 1 else "Classes"
        facts[name] = ", ".join(classes[:MAX_NAMED_CLASSES]) + more
    sizes = [f"{n:,} {_SPLITS.get(split, split)}" for split, n in record.get("splits", {}).items()]
    unit = "windows" if "window" in data else "samples"
    facts["Splits"] = f"{', '.join(sizes)} {unit}" if sizes else ""
    return {name: fact for name, fact in facts.items() if fact}


def _configured_targets(data: Config) -> str:
    target = data.get("target")
    names = target if isinstance(target, list) else [target]
    return ", ".join(str(name) for name in names if name is not None)


def _digest(run: RunFolder, path: str) -> str:
    record = run.path / fingerprints.RECORD
    return str(folders.read_versioned(record)["files"].get(path, "")) if record.exists() else ""


def _distinct(texts: Iterable[Any], separator: str = "; ") -> str:
    return separator.join(dict.fromkeys(map(str, texts)))


def circuits(runs: Mapping[str, RunFolder]) -> Section:
    """The circuits of each model's run. Those with equal counts share one row and one drawing."""
    alike: dict[str, list[tuple[str, RunFolder, dict[str, Any]]]] = defaultdict(list)
    for model, run in runs.items():
        for entry in run.provenance().get("circuits", ()):
            alike[str(_counts(entry))].append((model, run, entry))
    section = Section("Circuits", tables={"": []})
    for number, users in enumerate(alike.values(), start=1):
        model, run, entry = users[0]
        models = _distinct(model for model, _, _ in users)
        section.tables[""].append(({"models": models} if models else {}) | _counts(entry))
        name = f"{entry['name']} of {model}" if model else entry["name"]
        if "figure" in entry:
            caption = f"{name} (row {number})" if name in section.figures else name
            section.figures[caption] = run.figure_file(entry["figure"])
        else:
            section.remarks.append(f"{name} is {entry['note']}.")
    if section.figures:
        section.remarks.append(
            "Numbers are angles after training. x[k] is the circuit's input k, and angle[k] is "
            "computed from its input. A model with several copies of a circuit shows the first."
        )
    return section


def _counts(entry: dict[str, Any]) -> Row:
    row = {"circuit": entry["name"]}
    if "gates" in entry:
        kinds = ", ".join(f"{count:,} {name}" for name, count in entry["gates"].items())
        row |= {"wires": entry["wires"], "depth": entry["depth"]}
        row |= {"gates": sum(entry["gates"].values()), "of which": kinds}
        row["parameters"] = entry["parameters"]
    return row


def columns(run: RunFolder) -> Section:
    notes = run.column_notes()
    return Section("Columns", tables={"": notes}, is_folded=len(notes) > MAX_UNFOLDED_ROWS)


def details(runs: dict[str, RunFolder]) -> list[Section]:
    """A section for each model that has notes or tables. Lone figures share one."""
    shared = Section("One seed of each model")
    sections = [shared]
    for model, run in runs.items():
        findings = run.findings()
        name = f"{model}, seed {run.config()['seed']}"
        if findings["notes"] or findings["tables"] or len(run.figures()) > 1:
            tables = {f"{title} ({model})": rows for title, rows in findings["tables"].items()}
            sections.append(
                Section(name, findings["notes"], tables=tables, figures={**run.figures()})
            )
        else:
            shared.figures |= {f"{name}: {title}": file for title, file in run.figures().items()}
    return sections
