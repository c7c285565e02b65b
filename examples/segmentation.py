"""Trains a small segmentation model: python examples/segmentation.py DATA --classes 3

DATA holds images/ and masks/, with files of the same names. A mask's values are class numbers, and 255 is ignored.
"""

import argparse

import torch
from torch import nn
from torch.utils.data import Subset
from torchvision import tv_tensors

from fastvision import datasets
from fastvision.loaders import Loader
from fastvision.transforms import v2

IGNORED = 255
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def pipeline(side: int, is_training: bool) -> v2.Compose:
    """v2 moves an image and its mask together. It never blends a mask's classes, or changes its colours."""
    augmentation = [
        v2.RandomResize(side * 3 // 4, side * 3 // 2),
        v2.RandomCrop(side, pad_if_needed=True, fill={tv_tensors.Mask: IGNORED, "others": 0}),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(0.2, 0.2),
    ]
    steps = augmentation if is_training else [v2.Resize((side, side))]
    types = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    return v2.Compose([v2.ToImage(), *steps, v2.ToDtype(types, scale=True), v2.Normalize(MEAN, STD), v2.ToPureTensor()])


def small_model(classes: int) -> nn.Module:
    """Dilated convolutions at half the size. Any model that gives a score for each class and pixel will do."""
    layers: list[nn.Module] = [nn.Conv2d(3, 32, 4, stride=2, padding=1), nn.ReLU()]
    for dilation in (1, 2, 4):
        layers += [nn.Conv2d(32, 32, 3, padding=dilation, dilation=dilation), nn.GroupNorm(4, 32), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(32, classes, 1), nn.Upsample(scale_factor=2, mode="bilinear"))


@torch.inference_mode()
def mean_iou(model: nn.Module, loader: Loader, classes: int) -> float:
    """The intersection over the union, averaged over the classes that occur."""
    confusion = torch.zeros(classes * classes, dtype=torch.int64)
    for images, masks in loader:
        truth, predicted = masks[:, 0], model(images).argmax(1)
        is_labelled = truth != IGNORED
        confusion += torch.bincount(truth[is_labelled] * classes + predicted[is_labelled], minlength=classes * classes)
    confusion = confusion.view(classes, classes)
    return (confusion.diag() / (confusion.sum(0) + confusion.sum(1) - confusion.diag())).nanmean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder that holds images/ and masks/")
    parser.add_argument("--classes", type=int, required=True, help="how many, the background included")
    parser.add_argument("--size", type=int, default=128, help="the even side of the crops")
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()

    torch.manual_seed(0)
    augmented, plain = (
        datasets.SegmentationImageFolder(options.data, transforms=pipeline(options.size, is_training))
        for is_training in (True, False)
    )
    numbers = range(len(plain))
    training = Loader(Subset(augmented, [number for number in numbers if number % 5]), batch_size=8, shuffle=True)
    validation = Loader(Subset(plain, numbers[::5]), batch_size=8)

    model = small_model(options.classes)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for epoch in range(1, options.epochs + 1):
        for images, masks in training:
            loss = nn.functional.cross_entropy(model(images), masks[:, 0], ignore_index=IGNORED)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: mean IoU {mean_iou(model, validation, options.classes):.3f}")


if __name__ == "__main__":
    main()
