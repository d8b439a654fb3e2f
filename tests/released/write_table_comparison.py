"""Store an interrupted comparison on a table that later releases read differently.

With 0.1.0 installed: python tests/released/write_table_comparison.py tests/released/0.1.0-table.tgz
"""

import contextlib
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from qtorch.runs import cli
from qtorch.tasks import Supervised

COMMAND = ["-m", "data=table", "data.path=table.csv", "data.target=y", "trainer.max_epochs=2"]
COMMAND += ["circuit=reuploading", "circuit.n_wires=2", "comparison.only=[perceptron]"]
COMMAND += ["comparison.trials=0", "comparison.seeds=2"]


def write_table():
    """0.1.0 takes the id, which has a hole, for a feature, and CO and Co for one label."""
    sizes = np.random.default_rng(0).normal(size=200).round(2)
    gases = ["CO"] * 80 + ["N2"] * 80 + ["Co"] * 40
    rows = [f"{k + (k > 3)},{sizes[k]},{gases[7 * k % 200]},{'ab'[k // 100]}" for k in range(200)]
    Path("table.csv").write_text("\n".join(["id,size,gas,y", *rows]))


def compare(folder):
    with mock.patch.object(sys, "argv", ["train.py", *COMMAND, f"hydra.run.dir={folder}"]):
        cli.main()


def stop_after_one_epoch(task):
    if task.current_epoch == 1:
        raise KeyboardInterrupt


def main(archive):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_table()
        compare("unbroken")
        shutil.copy("unbroken/results.csv", "expected.csv")
        shutil.rmtree("unbroken")
        stopping = mock.patch.object(Supervised, "on_train_epoch_start", stop_after_one_epoch)
        with stopping, contextlib.suppress(SystemExit):
            compare("interrupted")
        for path in Path().rglob("*.ckpt"):
            content = torch.load(path)
            content["qtorch"]["config"]["data"]["path"] = "table.csv"
            torch.save(content, path)
        for path in Path().rglob("config.yaml"):
            path.write_text(path.read_text().replace(str(Path.cwd()), "UNPACKED"))
        with tarfile.open(archive, "x:gz") as packed:
            for path in sorted(Path().rglob("*")):
                if path.is_file() and path.suffix != ".log" and "logs" not in path.parts:
                    packed.add(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
