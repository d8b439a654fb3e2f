"""A quantum layer in your own Lightning project, with early stopping and a checkpoint.

It writes its logs and checkpoints under outputs/lightning_project/.
"""

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

from qtorch import QuantumLayer, circuits


class DigitClassifier(lightning.LightningModule):
    def __init__(self, n_wires=6, depth=2, lr=0.05):
        super().__init__()
        self.save_hyperparameters()
        circuit = circuits.Reuploading(n_wires, depth, n_features=2 * n_wires)
        self.project = nn.Linear(64, 2 * n_wires)
        self.quantum = QuantumLayer(circuit, measure="bloch")  # X, Y and Z of each wire
        self.head = nn.Linear(3 * n_wires, 10)

    def forward(self, x):
        angles = 0.25 * self.project(x)  # a circuit is periodic, so small angles train best
        return self.head(self.quantum(angles).flatten(1))

    def loss(self, batch, stage):
        x, y = batch
        logits = self(x)
        loss = nn.functional.cross_entropy(logits, y)
        accuracy = (logits.argmax(1) == y).float().mean()
        self.log_dict(
            {f"{stage}/loss": loss, f"{stage}/acc": accuracy}, on_step=False, on_epoch=True
        )
        return loss

    def training_step(self, batch):
        return self.loss(batch, "train")

    def validation_step(self, batch):
        self.loss(batch, "val")

    def test_step(self, batch):
        self.loss(batch, "test")

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), self.hparams.lr)


def loaders():
    pixels, labels = load_digits(return_X_y=True)
    digits = TensorDataset(
        torch.tensor(pixels / 16 - 0.5, dtype=torch.float32), torch.tensor(labels)
    )
    train, val, test = random_split(digits, [0.65, 0.15, 0.2])
    return DataLoader(train, 64, shuffle=True), DataLoader(val, 512), DataLoader(test, 512)


def main():
    torch.manual_seed(0)
    train, val, test = loaders()
    best = ModelCheckpoint(monitor="val/loss")
    trainer = lightning.Trainer(
        max_epochs=15,
        devices=1,
        logger=CSVLogger("outputs", "lightning_project"),
        log_every_n_steps=10,
        callbacks=[best, EarlyStopping("val/loss", patience=3)],
    )
    trainer.fit(DigitClassifier(), train, val)

    model = DigitClassifier.load_from_checkpoint(best.best_model_path)
    (exact,) = trainer.test(model, test, verbose=False)
    print(f"test accuracy: {exact['test/acc']:.3f}")

    # The same weights, read out as a device would: from a finite number of shots.
    model.quantum.shots = 200
    (sampled,) = trainer.test(model, test, verbose=False)
    print(f"with 200 shots: {sampled['test/acc']:.3f}")


if __name__ == "__main__":
    main()
