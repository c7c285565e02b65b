"""An ordinary Lightning project. `python project.py stock` runs it under Lightning's DDP, and `ours` under our Trainer.

Rank 0 saves the state of its objects after each action.
"""

import csv
import sys

import lightning as L
import torch
import torchmetrics
from lightning.pytorch import callbacks, loggers
from torch.utils.data import DataLoader, TensorDataset, random_split


class Data(L.LightningDataModule):
    def __init__(self):
        super().__init__()
        self.parts, self.stages = None, []

    def prepare_data(self):
        generator = torch.Generator().manual_seed(0)
        torch.save(torch.rand(40, 3, 8, 8, generator=generator), "images.pt")

    def setup(self, stage):
        self.stages.append(stage)
        if self.parts is None:
            images = torch.load("images.pt")
            self.parts = random_split(TensorDataset(images, (images.mean((1, 2, 3)) > 0.5).long()), [16, 12, 12])

    def train_dataloader(self):
        """In one batch, as the order is ours."""
        return DataLoader(self.parts[0], batch_size=8, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.parts[1], batch_size=4)

    def test_dataloader(self):
        return DataLoader(self.parts[2], batch_size=4)

    predict_dataloader = test_dataloader

    def state_dict(self):
        return {"stages": len(self.stages)}


class Classifier(L.LightningModule):
    def __init__(self, rate=0.1):
        super().__init__()
        self.save_hyperparameters()
        layers = torch.nn.Conv2d(3, 4, 3), torch.nn.Tanh(), torch.nn.Conv2d(4, 2, 6), torch.nn.Flatten()
        self.network = torch.nn.Sequential(*layers)
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=2)
        self.steps, self.validated = 0, []

    def step(self, batch, stage):
        outputs = self.network(batch[0])
        loss = torch.nn.functional.cross_entropy(outputs, batch[1])
        self.log(f"{stage}_loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return outputs, loss

    def training_step(self, batch):
        self.steps += 1
        return self.step(batch, "train")[1]

    def validation_step(self, batch):
        self.accuracy(self.step(batch, "val")[0], batch[1])
        self.log("val_accuracy", self.accuracy)
        self.validated.append(batch[1].tolist())

    def test_step(self, batch):
        self.step(batch, "test")

    def predict_step(self, batch):
        return self.network(batch[0])

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.hparams.rate, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)]


class Journal(L.Callback):
    """It keeps a file open on rank 0, which no pickle can take along."""

    def __init__(self):
        self.lines, self.file = [], None

    def setup(self, trainer, module, stage):
        if trainer.is_global_zero:
            self.file = open("journal.txt", "a")  # noqa: SIM115

    def on_train_epoch_end(self, trainer, module):
        self.lines.append((trainer.current_epoch, trainer.world_size, float(trainer.callback_metrics["train_loss"])))


def make_trainer(epochs):
    own = [
        Journal(),
        callbacks.EarlyStopping("val_loss", patience=9),
        callbacks.LearningRateMonitor("epoch"),
        callbacks.ModelCheckpoint("saved", monitor="val_loss", save_last=True, save_top_k=2),
    ]
    options = {"max_epochs": epochs, "accelerator": "cpu", "devices": 2, "callbacks": own, "gradient_clip_val": 1.0}
    return Trainer(logger=loggers.CSVLogger("logs", version=epochs), log_every_n_steps=1, **options)


def state_of(trainer, module, data):
    (journal,) = (each for each in trainer.callbacks if isinstance(each, Journal))
    saver = trainer.checkpoint_callback
    with open(f"{trainer.logger.log_dir}/metrics.csv") as file:
        rows = [{name: float(text) for name, text in row.items() if text} for row in csv.DictReader(file)]
    return {
        "weights": {name: value.clone() for name, value in module.state_dict().items()},
        "optimizer": trainer.optimizers[0].state_dict()["state"],
        "rate": trainer.lr_scheduler_configs[0].scheduler.get_last_lr(),
        "progress": (trainer.current_epoch, trainer.global_step, trainer.world_size, module.steps),
        "metrics": dict(trainer.callback_metrics),
        "journal": list(journal.lines),
        "rows": rows,
        "scores": (saver.best_model_score, trainer.early_stopping_callback.best_score),
        "waited": trainer.early_stopping_callback.wait_count,
        "exact": repr(
            [
                [part.indices for part in data.parts],
                data.stages,
                module.validated,
                [path.rpartition("/")[2] for path in (saver.best_model_path, *saver.best_k_models)],
                trainer.state,
                module.training,
                module.trainer is trainer,
            ]
        ),
    }


if __name__ == "__main__":
    if sys.argv[1] == "ours":
        from fastvision.train import Trainer
    else:
        Trainer = L.Trainer
    L.seed_everything(1)
    module, data, trainer, states = Classifier(), Data(), make_trainer(2), {}
    trainer.fit(module, data)
    states["fit"] = state_of(trainer, module, data)
    trainer.save_checkpoint("by-hand.ckpt")

    module, trainer = Classifier(), make_trainer(4)
    trainer.fit(module, data, ckpt_path="by-hand.ckpt")
    states["resumed"] = state_of(trainer, module, data)
    results = trainer.test(datamodule=data)
    states["tested"] = state_of(trainer, module, data) | {"results": results}
    states["predicted"] = torch.cat(trainer.predict(module, data))
    if trainer.is_global_zero:
        torch.save(states, "states.pt")
