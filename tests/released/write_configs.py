"""Store the resolved config of each experiment of a release, and of each model that it swaps in.

With that release installed: python tests/released/write_configs.py tests/released/VERSION.json.gz
"""

import gzip
import json
import re
import sys
from pathlib import Path

import hydra
from omegaconf import OmegaConf

from qtorch.runs.cli import CONFIG_DIR


def resolved(overrides, facts):
    with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        config = hydra.compose("config", [*overrides, "name=stored"])
    config.facts = facts
    return OmegaConf.to_container(config, resolve=True)


def main(path):
    texts = "".join(file.read_text() for file in CONFIG_DIR.rglob("*.yaml"))
    facts = {name: name for name in sorted(re.findall(r"\$\{facts\.(\w+)", texts))}  # stand-ins
    experiments = {}
    for file in sorted(CONFIG_DIR.glob("experiment/*.yaml")):
        choice = f"experiment={file.stem}"
        config = resolved([choice], facts)
        models = {}
        seen = set()
        for name, entry in config["comparison"]["models"].items():
            overrides = entry.get("overrides", [])
            keys = frozenset(o if o.startswith("model=") else o.split("=")[0] for o in overrides)
            if keys and keys not in seen:
                seen.add(keys)
                models[name] = resolved([choice, *overrides], facts)
                del models[name]["comparison"]
        experiments[file.stem] = {"config": config, "models": models}
    with gzip.open(path, "xt") as file:
        json.dump(experiments, file)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
