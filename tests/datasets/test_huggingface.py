import pickle
from pathlib import Path

import datasets as hub
import numpy as np
import pytest
import torch
import torchvision
from datasets.distributed import split_dataset_by_node
from PIL import Image

from fastvision import transforms
from fastvision.datasets import ImageFolder, from_huggingface, pack
from fastvision.image import DeferredImage
from fastvision.loaders import Loader
from tests.pictures import assert_same, encoded, noise, photograph, with_alpha

CLASSES = [f"class {number}" for number in range(12)]


@pytest.fixture(scope="module")
def rows(image_folder):
    """Each label is its row's number. Files are in the table or on disk, of several formats, and one is turned."""
    exif = Image.Exif()
    exif[0x0112] = 6
    paths = [path for path, _ in ImageFolder(image_folder).samples]
    files = [Path(path).read_bytes() for path in paths[:5]]
    files += [encoded(photograph(90, 60), exif=exif), encoded(with_alpha(noise(40, 50)), "PNG")]
    files += [encoded(noise(40, 40).convert("L"))]
    images = [{"bytes": data, "path": None} for data in files] + [{"bytes": None, "path": path} for path in paths[:4]]
    features = hub.Features({"img": hub.Image(), "label": hub.ClassLabel(names=CLASSES), "text": hub.Value("string")})
    return hub.Dataset.from_dict({"img": images, "label": range(12), "text": list("abcdefghijkl")}, features)


def steps(T):
    return T.Compose([T.Resize(32), T.CenterCrop(24), T.PILToTensor()])


def numbers(stream):
    return [int(label) for _, label in stream]


VIEWS = {
    "plain": lambda rows: rows,
    "shuffled": lambda rows: rows.shuffle(0).select(range(9)),
    "stream": lambda rows: rows.to_iterable_dataset(3),
    "shuffled stream": lambda rows: rows.to_iterable_dataset(3).shuffle(0, buffer_size=4),
    "filtered stream": lambda rows: rows.to_iterable_dataset().filter(lambda row: row["img"].width > 50),
    "mapped stream": lambda rows: rows.to_iterable_dataset().map(lambda row: {"label": row["label"] + 1}),
}


@pytest.mark.parametrize("view", VIEWS)
def test_samples_are_hugging_faces(rows, view):
    theirs = VIEWS[view](rows)
    ours = from_huggingface(theirs, steps(transforms))
    for (image, label), row in zip(ours, theirs, strict=True):
        assert_same(image, steps(torchvision.transforms)(row["img"].convert("RGB")))
        assert label == row["label"]


@pytest.mark.parametrize("view", ["plain", "stream"])
def test_files_are_not_decoded_before_the_transform(rows, view):
    dataset = pickle.loads(pickle.dumps(from_huggingface(VIEWS[view](rows).with_format("torch"))))
    image, label = next(iter(dataset))
    assert isinstance(image, DeferredImage) and image.file
    assert (type(label), dataset.classes, dataset.class_to_idx["class 3"]) == (int, CLASSES, 3)


def test_columns_and_options(rows, tmp_path):
    assert from_huggingface(rows, label_column=["text", "label"])[np.int64(-1)][1] == ("l", 11)
    assert from_huggingface(rows, label_column=[]).targets == [-1] * 12
    assert from_huggingface(rows.shuffle(0)).targets == list(rows.shuffle(0)["label"])
    assert from_huggingface(rows, apply_exif_orientation=False)[5][0].size == (90, 60)
    grey = rows.cast_column("img", hub.Image(mode="L"))
    assert_same(from_huggingface(grey)[0][0], grey[0]["img"])
    packed = pack(from_huggingface(rows), tmp_path)
    assert (packed.classes, packed[5][0].size) == (CLASSES, (60, 90))


def test_masks():
    rows = hub.Dataset.from_dict({"photo": [noise(8, 8)], "annotation": [Image.new("L", (8, 8), 5)]})
    _, mask = from_huggingface(rows, transforms=transforms.v2.Resize(4), label_column="annotation")[0]
    assert (type(mask).__name__, mask.shape, mask.unique().tolist()) == ("Mask", (1, 4, 4), [5])


def test_what_cannot_be_read_says_why(rows):
    with pytest.raises(TypeError, match=r"dataset\['train'\]"):
        from_huggingface(hub.DatasetDict(train=rows))
    with pytest.raises(TypeError, match="got a list"):
        from_huggingface([])
    with pytest.raises(ValueError, match="transform of its own"):
        from_huggingface(rows.with_transform(lambda batch: batch))
    with pytest.raises(ValueError, match=r"Cannot tell label_column.*img, text"):
        from_huggingface(rows.remove_columns("label"))
    with pytest.raises(ValueError, match="no column 'image'"):
        from_huggingface(rows, image_column="image")
    broken = from_huggingface(hub.Dataset.from_dict({"image": [b"<html>", None], "label": [0, 1]}))
    for index in (0, 1):
        with pytest.raises(OSError, match=f"row {index}"):
            broken[index]


@pytest.mark.parametrize("loader", [Loader, torch.utils.data.DataLoader])
@pytest.mark.parametrize("view", ["plain", "stream"])
def test_workers_give_each_sample_once(rows, loader, view):
    batches = loader(from_huggingface(VIEWS[view](rows), steps(transforms)), 4, num_workers=2)
    assert sorted(torch.cat([labels for _, labels in batches]).tolist()) == list(range(12))


@pytest.mark.parametrize("shards", [1, 4])
def test_ranks_divide_a_stream_once(rows, monkeypatch, shards):
    stream, parts = rows.to_iterable_dataset(shards), []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        parts += numbers(from_huggingface(stream))
        split = split_dataset_by_node(stream, rank, 2)
        assert numbers(from_huggingface(split)) == parts[-6:] == [row["label"] for row in split]
    assert sorted(parts) == numbers(from_huggingface(stream, split_by_rank=False)) == list(range(12))
    copy = pickle.dumps(from_huggingface(stream))
    monkeypatch.delenv("RANK")
    assert numbers(pickle.loads(copy)) == parts[-6:]


def test_each_epoch_has_hugging_faces_order(rows):
    theirs = VIEWS["shuffled stream"](rows)
    ours = from_huggingface(theirs)
    first = numbers(ours)
    ours.set_epoch(1)
    assert first != numbers(ours) == [row["label"] for row in theirs]
