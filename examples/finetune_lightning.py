"""Fine-tunes a torchvision ResNet on your own images with Lightning: first its new head, then all of it.

    python examples/finetune_lightning.py FOLDER

FOLDER holds train/ and val/, each with a subfolder for each class. Only the imports of the dataset, the transforms, the
loader and the trainer differ from a stock Lightning script.
"""

import argparse
from pathlib import Path

import pytorch_lightning as pl
import torch
import torchmetrics
import torchvision

from fastvision import datasets, transforms
from fastvision.loaders import Loader
from fastvision.train import Trainer

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Classifier(pl.LightningModule):
    def __init__(self, classes: int, weights: str | None) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.backbone = torchvision.models.resnet18(weights=weights)
        self.head = torch.nn.Linear(self.backbone.fc.in_features, classes)
        self.backbone.fc = torch.nn.Identity()
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with torch.set_grad_enabled(self.training and not self.is_frozen):
            features = self.backbone(images)
        return self.head(features)

    @property
    def is_frozen(self) -> bool:
        return self.current_epoch == 0

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        return torch.nn.functional.cross_entropy(self(images), labels)

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        images, labels = batch
        self.accuracy.update(self(images), labels)
        self.log("val_accuracy", self.accuracy)

    def on_train_epoch_end(self) -> None:
        accuracy, note = self.trainer.callback_metrics["val_accuracy"], " (backbone frozen)" * self.is_frozen
        self.print(f"Epoch {self.current_epoch + 1}: accuracy {accuracy:.1%}{note}")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups = [{"params": self.head.parameters()}, {"params": self.backbone.parameters(), "lr": 1e-4}]
        return torch.optim.AdamW(groups, lr=1e-3)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path)
parser.add_argument("--weights", default="DEFAULT", help="torchvision's name for them, or none")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--size", type=int, default=224)
parser.add_argument("--batch-size", type=int, default=16, help="in each process")
parser.add_argument("--num-processes", type=int, help="default: one for each GPU or pair of cores")
options = parser.parse_args()

pl.seed_everything(0)
ending = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
varied = [transforms.RandomResizedCrop(options.size), transforms.RandomHorizontalFlip()]
centred = [transforms.Resize(options.size * 8 // 7), transforms.CenterCrop(options.size)]
training = datasets.ImageFolder(options.folder / "train", transforms.Compose(varied + ending))
validation = datasets.ImageFolder(options.folder / "val", transforms.Compose(centred + ending))

saver = pl.callbacks.ModelCheckpoint(monitor="val_accuracy", mode="max")
trainer = Trainer(
    num_processes=options.num_processes or "auto",
    strategy="ddp_find_unused_parameters_true",  # the frozen backbone gets no gradients
    max_epochs=options.epochs,
    callbacks=[saver],
    enable_progress_bar=False,
)
trainer.fit(
    Classifier(len(training.classes), None if options.weights == "none" else options.weights),
    Loader(training, options.batch_size, shuffle=True, drop_last=True),
    Loader(validation, options.batch_size),
)
print(f"Best checkpoint: {saver.best_model_path}")
