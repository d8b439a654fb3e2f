"""Store what users of a release have on their disks. An archive is written once, and never changed.

With that release installed: python tests/released/write.py tests/released/VERSION.zip
"""

import contextlib
import json
import sys
import tempfile
import zipfile
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import stored
import torch
from lightning import LightningModule
from PIL import Image

import qtorch
from qtorch import circuits
from qtorch.runs import cli, fitting, load
from qtorch.tasks import Supervised

LEFT_OUT = {".html", ".log"}  # large or full of paths, and never read back


def train(folder, *overrides):
    arguments = [*overrides, f"hydra.run.dir={folder}", "trainer.enable_progress_bar=false"]
    with mock.patch.object(sys, "argv", ["train.py", *arguments]):
        cli.main()


def write_inputs():
    x = np.random.default_rng(0).normal(size=(40, 2)).round(2)
    rows = [f"{a},{b},{'red' if a > b else 'blue'},{1000 + 3 * a - b:.2f}" for a, b in x]
    Path("table.csv").write_text("\n".join(["a,b,colour,y", *rows]))
    words = {"uno": "one", "dos": "two", "tres": "three", "cuatro": "four", "cinco": "five"}
    pairs = [f"{a} {b}\t{words[a]} {words[b]}" for a, b in product(words, repeat=2)]
    Path("pairs.tsv").write_text("\n".join(pairs))


def write_layers():
    layers = {}
    for name, (build, output) in stored.LAYERS.items():
        layer = build()
        x = torch.randn(4, 3)
        with torch.no_grad():
            for weight in layer.parameters():
                weight.add_(0.1 * torch.rand_like(weight))
            layers[name] = {"weights": layer.state_dict(), "x": x, "output": output(layer, x)}
    torch.save(layers, "layers.pt")


def make_data_path_relative(checkpoint):
    """A run stores where its data file was, and the archive is unpacked elsewhere."""
    content = torch.load(checkpoint)
    data = content["qtorch"]["config"]["data"]
    if data and data.get("path"):
        data["path"] = Path(data["path"]).name
        torch.save(content, checkpoint)


def write_checkpoints(scratch):
    metrics = {}
    for name, overrides in stored.CHECKPOINTS.items():
        train(scratch / name, *overrides, stored.QUICK)
        checkpoint = (scratch / name / "checkpoints" / "last.ckpt").rename(f"{name}.ckpt")
        make_data_path_relative(checkpoint)
        task, data = load(checkpoint)
        if isinstance(task, LightningModule):
            metrics[name] = fitting.evaluate(task, data)
    return metrics


def write_folders():
    def stop_after_one_epoch(task):
        if task.current_epoch == 1:
            raise KeyboardInterrupt

    train("finished", *stored.RUN)
    stopping = mock.patch.object(Supervised, "on_train_epoch_start", stop_after_one_epoch)
    with stopping, contextlib.suppress(SystemExit):
        train("interrupted", *stored.RUN)
    train("comparison", *stored.COMPARISON)
    for plot in Path().rglob("*.png"):
        Image.new("L", (1, 1)).save(plot)  # to keep the archive small


def main(archive):
    torch.manual_seed(1)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_inputs()
        write_layers()
        record = qtorch.ClassicalShadow.collect(circuits.HardwareEfficient(3, 2), 3, 300)
        record.save("shadow.npz")
        write_folders()
        with tempfile.TemporaryDirectory() as scratch:
            numbers = {"checkpoints": write_checkpoints(Path(scratch))}
        numbers["shadow"] = record.expectations(stored.STRINGS).tolist()
        Path("numbers.json").write_text(json.dumps(numbers))
        with zipfile.ZipFile(archive, "x", zipfile.ZIP_DEFLATED) as packed:
            for path in sorted(Path().rglob("*")):
                if path.is_file() and path.suffix not in LEFT_OUT:
                    packed.write(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
