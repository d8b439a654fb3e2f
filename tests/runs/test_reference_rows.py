from omegaconf import OmegaConf

from qtorch.runs import cli

WITHOUT_TRIVIAL_ROW = {}  # experiment: the reason


def read_experiment(name):
    """With those that it extends. Composing each one with Hydra would take seconds."""
    own = OmegaConf.load(cli.CONFIG_DIR / "experiment" / f"{name}.yaml")
    parents = [each for each in own.get("defaults", []) if isinstance(each, str)]
    return OmegaConf.merge(*(read_experiment(each) for each in parents if each != "_self_"), own)


def test_every_comparison_has_a_trivial_reference():
    lacking = set()
    for file in (cli.CONFIG_DIR / "experiment").glob("*.yaml"):
        comparison = OmegaConf.to_container(read_experiment(file.stem)).get("comparison", {})
        models = comparison.get("models", {})
        entries = [models[name] for name in comparison.get("only") or models]
        kinds = [entry.get("reference") for entry in entries if isinstance(entry, dict)]
        if len(entries) > 1 and "trivial" not in kinds:
            lacking.add(file.stem)
    assert lacking == set(WITHOUT_TRIVIAL_ROW)
