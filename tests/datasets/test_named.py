"""Named datasets, on small files in the published layouts."""

import gzip
import hashlib
import inspect
import json
import os
import pickle
import shutil
import struct
import tarfile
from pathlib import Path

import jedi
import numpy as np
import pytest
import torch
import torchvision

import fastvision
from fastvision.image import DeferredImage
from tests.datasets.server import serving
from tests.documents import CHECKOUT
from tests.pictures import assert_same, noise, photograph

ours, theirs = fastvision.datasets, torchvision.datasets
FASHION_MNIST = Path(os.environ.get("FASTVISION_TEST_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content.save(path) if hasattr(content, "save") else path.write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return hashlib.md5(path.read_bytes()).hexdigest()


def assert_alike(first, second):
    if isinstance(second, tuple | list | dict):
        assert type(first) is type(second)
        assert len(first) == len(second)
        for key in second if isinstance(second, dict) else range(len(second)):
            assert_alike(first[key], second[key])
    else:
        assert type(first) is type(second) or not isinstance(second, int | torch.Tensor)
        assert_same(first, second)


def check(name, *arguments, **options):
    """Our dataset is torchvision's: plain, pickled, with a transform, and wrapped for v2."""
    mine, original = (getattr(package, name)(*arguments, **options) for package in (ours, theirs))
    assert isinstance(mine, type(original))
    assert isinstance(mine[0][0], DeferredImage)
    assert inspect.signature(type(mine)) == inspect.signature(type(original))
    assert (len(mine), getattr(mine, "classes", None)) == (len(original), getattr(original, "classes", None))
    assert_alike(pickle.loads(pickle.dumps(mine))[len(mine) - 1], original[len(mine) - 1])
    pairs = []
    for package in (fastvision, torchvision):
        T = package.transforms
        dataset = getattr(package.datasets, name)(
            *arguments, transform=T.Compose([T.CenterCrop(9), T.ToTensor()]), **options
        )
        pairs.append([dataset[0], package.datasets.wrap_dataset_for_transforms_v2(dataset)[0]])
    assert_alike(*pairs)


def test_every_name_exists():
    assert all(hasattr(ours, name) for name in theirs.__all__)
    assert ours.SVHN is theirs.SVHN


def test_editors_see_torchvisions_arguments():
    project = jedi.Project(CHECKOUT)
    for name in [name for name in dir(ours) if name in theirs.__all__ and name not in ours.__all__]:
        (seen,) = jedi.Script(f"from fastvision import datasets\ndatasets.{name}(", project=project).get_signatures()
        expected = list(inspect.signature(getattr(theirs, name)).parameters)
        if name == "ImageNet":  # whose **kwargs are ImageFolder's
            expected[2:] = list(inspect.signature(ours.ImageFolder).parameters)[1:]
        assert [parameter.name for parameter in seen.params] == expected


def test_imagenet(image_folder, tmp_path):
    shutil.copytree(image_folder, tmp_path / "val")
    torch.save(({name: (name.title(), name * 2) for name in ("ant", "bee", "cat")}, []), tmp_path / "meta.bin")
    check("ImageNet", tmp_path, "val")


def test_pets(tmp_path):
    root = tmp_path / "oxford-iiit-pet"
    write(root / "annotations/trainval.txt", "Bengal_1 1 1 1\ngreat_dane_2 2 2 1\n")
    write(root / "images/Bengal_1.jpg", photograph(200, 150))
    photograph(200, 150).quantize(9).save(root / "images/great_dane_2.jpg", "GIF")  # as a few of the real ones are
    for name in ("Bengal_1", "great_dane_2"):
        write(root / f"annotations/trimaps/{name}.png", noise(200, 150).convert("L"))
    for kinds in ("category", ["segmentation", "binary-category"]):
        check("OxfordIIITPet", tmp_path, target_types=kinds)


def test_voc(tmp_path):
    root = tmp_path / "VOCdevkit/VOC2012"
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
    size = "<size><width>200</width><height>150</height></size>"
    write(root / "Annotations/a.xml", f"<annotation>{size}<object><name>cat</name>{box}</object></annotation>")
    write(root / "JPEGImages/a.jpg", photograph(200, 150))
    write(root / "SegmentationClass/a.png", noise(200, 150).quantize(5))
    for folder, name in (("Main", "VOCDetection"), ("Segmentation", "VOCSegmentation")):
        write(root / f"ImageSets/{folder}/train.txt", "a\n")
        check(name, tmp_path)


def test_coco(tmp_path):
    images = [{"id": number, "file_name": f"{number}.jpg", "width": 200, "height": 150} for number in (1, 2)]
    for image in images:
        write(tmp_path / image["file_name"], photograph(200, 150, image["id"]))
    note = {"id": 1, "image_id": 1, "category_id": 3, "bbox": [1, 2, 30, 40], "segmentation": [[1, 2, 31, 2, 31, 42]]}
    write(tmp_path / "notes.json", json.dumps({"images": images, "annotations": [note], "categories": [{"id": 3}]}))
    check("CocoDetection", tmp_path, tmp_path / "notes.json")

    dataset = ours.CocoDetection(
        tmp_path, tmp_path / "notes.json", transforms=fastvision.transforms.v2.RandomHorizontalFlip(1)
    )
    _, target = theirs.wrap_dataset_for_transforms_v2(dataset, ("boxes", "masks"))[0]
    assert (target["boxes"].tolist(), target["masks"].shape) == ([[169, 2, 199, 42]], (1, 150, 200))


def test_mnist_downloads(tmp_path, monkeypatch):
    images = struct.pack(">4I", 2051, 3, 28, 28) + noise(28, 28).tobytes()
    labels = struct.pack(">2I", 2049, 3) + b"\1\2\3"
    names = [name for name, _ in theirs.MNIST.resources]
    sums = [write(tmp_path / "site" / name, gzip.compress(images if "images" in name else labels)) for name in names]
    with serving(tmp_path / "site") as server:
        monkeypatch.setattr(theirs.MNIST, "mirrors", [f"{server.url}/"])
        monkeypatch.setattr(theirs.MNIST, "resources", list(zip(names, sums, strict=True)))
        check("MNIST", tmp_path, download=True)


@pytest.mark.parametrize(("name", "labels"), [("CIFAR10", "labels"), ("CIFAR100", "fine_labels")])
def test_cifar_downloads(tmp_path, monkeypatch, name, labels):
    original = getattr(theirs, name)
    folder = tmp_path / "source" / original.base_folder
    batch = pickle.dumps({"data": np.asarray(noise(1024, 2)).reshape(2, 3072), labels: [1, 0]})
    for part in ("train_list", "test_list"):
        monkeypatch.setattr(
            original, part, [[file, write(folder / file, batch)] for file, _ in getattr(original, part)]
        )
    monkeypatch.setitem(
        original.meta,
        "md5",
        write(folder / original.meta["filename"], pickle.dumps({original.meta["key"]: ["a", "b"]})),
    )
    with tarfile.open(tmp_path / "source" / "all.tar.gz", "w:gz") as archive:
        archive.add(folder, original.base_folder)
    with serving(tmp_path / "source") as server:
        monkeypatch.setattr(original, "url", f"{server.url}/all.tar.gz")
        monkeypatch.setattr(original, "tgz_md5", None)
        check(name, tmp_path, download=True)


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="install Debian's dataset-fashion-mnist")
def test_real_fashion_mnist(tmp_path):
    for path in FASHION_MNIST.glob("*.gz"):
        write(tmp_path / "FashionMNIST/raw" / path.stem, gzip.decompress(path.read_bytes()))
    check("FashionMNIST", tmp_path)
    dataset = ours.FashionMNIST(tmp_path, train=False, transform=fastvision.transforms.PILToTensor())
    images, labels = map(torch.cat, zip(*fastvision.loaders.Loader(dataset, 1000), strict=True))
    assert_same(images[:, 0], dataset.data)
    assert labels.bincount().tolist() == [1000] * 10
