"""Contenders that read something other than a folder. Each first converts the folder, which is not timed."""

import pickle
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from fastvision.tools.bench.contenders import BATCH, Epoch, data_loader, files_in, images_of, tf_pipeline
from fastvision.tools.pipelines import MEAN, STD, pipeline

SHARDS = 4


def _ours(kind: str, location: Any, recipe: str) -> Epoch:
    import fastvision

    dataset = getattr(fastvision.datasets, kind)(location, pipeline(fastvision.transforms, recipe))
    return images_of(fastvision.loaders.Loader(dataset, BATCH, shuffle=True))


def _beside(folder: Path) -> Path:
    """It is removed with the folder, and is inside the class, so that it does not become one."""
    return Path(tempfile.mkdtemp(dir=folder / "images"))


def fastvision_pack(folder: Path, recipe: str, cores: int, **options: Any) -> Epoch:
    from fastvision.datasets import ImageFolder, pack

    return _ours("PackedDataset", pack(ImageFolder(folder), _beside(folder), progress=False, **options).root, recipe)


def _tfrecords(folder: Path) -> list[Path]:
    from fastvision.datasets import records

    shards = [_beside(folder) / "train" for _ in range(SHARDS)]
    for number, shard in enumerate(shards):
        examples = (
            {"image/encoded": Path(path).read_bytes(), "image/class/label": 1}
            for path in files_in(folder)[number::SHARDS]
        )
        shard.write_bytes(b"".join(records.framed(records.example(example))[0] for example in examples))
    return shards


def fastvision_tfrecord(folder: Path, recipe: str, cores: int) -> Epoch:
    return _ours("TFRecordDataset", _tfrecords(folder), recipe)


def tf_data_tfrecord(folder: Path, recipe: str, cores: int, calls_per_core: int) -> Epoch:
    import tensorflow as tf

    keys = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/class/label": tf.io.FixedLenFeature([], tf.int64),
    }
    source = tf.data.TFRecordDataset(list(map(str, _tfrecords(folder)))).shuffle(BATCH)
    return tf_pipeline(
        source, lambda record: tf.io.parse_single_example(record, keys)["image/encoded"], recipe, cores * calls_per_core
    )


def _tars(folder: Path) -> list[str]:
    shards = [str(_beside(folder) / "train.tar") for _ in range(SHARDS)]
    for number, shard in enumerate(shards):
        with tarfile.open(shard, "w") as archive:
            for key, path in enumerate(files_in(folder)[number::SHARDS]):
                label = tarfile.TarInfo(f"{key}.cls")
                label.size = 1
                archive.addfile(label, BytesIO(b"0"))
                archive.add(path, f"{key}.jpg")
    return shards


def fastvision_tar(folder: Path, recipe: str, cores: int) -> Epoch:
    return _ours("TarDataset", _tars(folder), recipe)


def webdataset_pillow(folder: Path, recipe: str, cores: int, processes: bool) -> Epoch:
    import torch
    import torchvision
    import webdataset

    torch.set_num_threads(1)
    dataset = (
        webdataset.WebDataset(_tars(folder), shardshuffle=SHARDS).shuffle(BATCH).decode("pil").to_tuple("jpg", "cls")
    )
    dataset = dataset.map_tuple(pipeline(torchvision.transforms, recipe), None)
    return images_of(
        torch.utils.data.DataLoader(dataset, BATCH, num_workers=cores * processes, persistent_workers=processes)
    )


def _hugging_face_rows(folder: Path) -> Any:
    """With the files' bytes in the table, as on the hub."""
    import datasets

    images = [{"bytes": Path(path).read_bytes(), "path": None} for path in files_in(folder)]
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["a"])})
    return datasets.Dataset.from_dict({"image": images, "label": [0] * len(images)}, features)


def fastvision_hugging_face(folder: Path, recipe: str, cores: int) -> Epoch:
    return _ours("from_huggingface", _hugging_face_rows(folder), recipe)


def stock_hugging_face(folder: Path, recipe: str, cores: int, processes: bool) -> Epoch:
    import torchvision

    steps = pipeline(torchvision.transforms, recipe)

    def transformed(rows: dict[str, list[Any]]) -> dict[str, list[Any]]:
        return {"image": [steps(image.convert("RGB")) for image in rows["image"]], "label": rows["label"]}

    return data_loader(_hugging_face_rows(folder).with_transform(transformed), cores * processes)


def _cifar(package: Any, folder: Path) -> Any:
    """The package's CIFAR10 on a file of the published layout, whose checksum it is kept from asking for."""
    paths, root = files_in(folder), _beside(folder)
    distinct = [
        np.asarray(Image.open(path).convert("RGB").resize((32, 32))).transpose(2, 0, 1) for path in paths[:BATCH]
    ]
    data = np.resize(distinct, (len(paths), 3072))
    (root / "batch").write_bytes(pickle.dumps({"data": data, "labels": [0] * len(data), "label_names": ["a"]}))
    T, meta = package.transforms, {"filename": "batch", "key": "label_names", "md5": None}
    steps = [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEAN, STD)]
    with mock.patch.multiple(
        package.datasets.CIFAR10, base_folder="", train_list=[["batch", None]], test_list=[], meta=meta
    ):
        return package.datasets.CIFAR10(root, transform=T.Compose(steps))


def fastvision_cifar(folder: Path, recipe: str, cores: int) -> Epoch:
    import fastvision

    dataset = _cifar(fastvision, folder)
    return images_of(fastvision.loaders.Loader(dataset, BATCH, shuffle=True))


def torchvision_cifar(folder: Path, recipe: str, cores: int, processes: bool) -> Epoch:
    import torchvision

    return data_loader(_cifar(torchvision, folder), cores * processes)
