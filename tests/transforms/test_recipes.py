"""Recipes as people write them, with only the imports changed."""

import random

import numpy as np
import pytest
import timm.data
import torch
import torchvision
from PIL import Image, ImageFilter, ImageOps

import fastvision
from fastvision.image import jpeg
from fastvision.loaders import Loader
from tests.pictures import MEAN, STD, assert_same


class Preset:
    def __init__(self, T):
        steps = [T.Resize(70, T.InterpolationMode.BICUBIC), T.CenterCrop(64), T.PILToTensor()]
        self.transforms = T.Compose([*steps, T.ConvertImageDtype(torch.float), T.Normalize(MEAN, STD)])

    def __call__(self, img):
        return self.transforms(img)


def test_a_preset_that_wraps_a_compose(image_folder):
    ours, theirs = (
        package.datasets.ImageFolder(image_folder, Preset(package.transforms)) for package in (fastvision, torchvision)
    )
    torch.testing.assert_close(
        next(iter(Loader(ours, 24))), next(iter(torch.utils.data.DataLoader(theirs, 24))), atol=0, rtol=0
    )


def seeded(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@pytest.mark.parametrize(
    "options", [{}, {"is_training": True}, {"is_training": True, "auto_augment": "rand-m9-n1-mstd0.5"}]
)
def test_timms_create_transform(image_folder, options):
    transform = timm.data.create_transform(64, interpolation="bicubic", **options)
    datasets = [package.datasets.ImageFolder(image_folder, transform) for package in (fastvision, torchvision)]
    for index in range(24):
        samples = [seeded(index) or dataset[index] for dataset in datasets]
        torch.testing.assert_close(*samples, atol=1.01 / 255 / min(STD) * ("auto_augment" in options), rtol=0)


def test_timms_create_loader(image_folder):
    batches = []
    for package in (fastvision, torchvision):
        seeded(0)
        dataset = package.datasets.ImageFolder(image_folder)
        loader = timm.data.create_loader(dataset, 64, 8, is_training=True, num_workers=1, device=torch.device("cpu"))
        batches.append(list(loader))
    assert len(batches[0]) == 3
    torch.testing.assert_close(*batches, atol=0, rtol=0)


def users_blur(img):
    return img.filter(ImageFilter.GaussianBlur(radius=random.uniform(0.1, 2)))


class MultiCrop:
    def __init__(self, T):
        colour = [
            T.RandomHorizontalFlip(),
            T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            T.RandomGrayscale(0.2),
        ]
        ending = T.Compose([T.ToTensor(), T.Normalize(MEAN, STD)])
        self.large = T.Compose(
            [T.RandomResizedCrop(64, (0.4, 1), interpolation=3), *colour, users_blur, ImageOps.solarize, ending]
        )
        self.small = T.Compose([T.RandomResizedCrop(32, (0.05, 0.4), interpolation=3), *colour, users_blur, ending])

    def __call__(self, image):
        return [self.large(image) for _ in range(2)] + [self.small(image) for _ in range(8)]


def test_multi_crop_decodes_each_file_once(image_folder, monkeypatch):
    decoded, decode = [], jpeg.decode_region
    monkeypatch.setattr(jpeg, "decode_region", lambda *args: decoded.append(args) or decode(*args))
    dataset = fastvision.datasets.ImageFolder(image_folder, MultiCrop(fastvision.transforms))
    dataset[0]
    decoded.clear()
    views, _ = next(iter(Loader(dataset, 24, num_workers=0)))
    assert [tuple(view.shape) for view in views] == [(24, 3, 64, 64)] * 2 + [(24, 3, 32, 32)] * 8
    assert len(decoded) == 24


def test_a_users_blur_in_mid_chain(image_folder):
    def dataset(package):
        T = package.transforms
        return package.datasets.ImageFolder(image_folder, T.Compose([T.Resize(64), users_blur, T.CenterCrop(70)]))

    for index in range(24):
        assert_same(*(seeded(index) or dataset(package)[index][0] for package in (fastvision, torchvision)))


def test_segmentation_by_functions(image_folder):
    def augmented(T, image):
        mask = image.convert("L").point(lambda level: level // 64).convert("P")
        F = T.functional
        image, mask = F.resize(image, 50), F.resize(mask, 50, T.InterpolationMode.NEAREST)
        image, mask = F.pad(image, [0, 0, 20, 20], 0), F.pad(mask, [0, 0, 20, 20], 255)
        return [F.hflip(F.crop(F.rotate(part, 9, fill=fill), 3, 4, 60, 60)) for part, fill in ((image, 0), (mask, 255))]

    ours, theirs = (
        augmented(package.transforms, package.datasets.ImageFolder(image_folder)[0][0])
        for package in (fastvision, torchvision)
    )
    assert 255 in np.asarray(ours[1])
    for mine, original in zip(ours, theirs, strict=True):
        assert_same(mine, original)


@pytest.mark.parametrize(
    ("name", "options"), [("a.jpg", {"quality": 100}), ("a.jpg", {"progressive": True}), ("a.png", {}), ("a.webp", {})]
)
def test_red_is_channel_0(tmp_path, name, options):
    (tmp_path / "red").mkdir()
    Image.new("RGB", (640, 480), "red").save(tmp_path / "red" / name, **options)
    T, v2 = fastvision.transforms, fastvision.transforms.v2
    steps = [
        T.RandomResizedCrop(32),
        T.RandomHorizontalFlip(1),
        T.ColorJitter(hue=0.001),
        T.GaussianBlur(3),
        T.RandomRotation(1),
    ]
    endings = [[T.ToTensor()], [T.PILToTensor()], [v2.ToImage(), v2.Resize(32)], [T.ToArray(), lambda array: array.T]]
    for opening in ([], [np.array], [T.PILToTensor(), T.ToPILImage()]):
        for ending in endings:
            dataset = fastvision.datasets.ImageFolder(tmp_path, v2.Compose([*opening, *steps, *ending]))
            red, green, blue = np.asarray(next(iter(Loader(dataset)))[0], float)[0, :, 16, 16]
            assert red > 20 * max(green, blue)
