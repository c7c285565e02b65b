import gzip
import hashlib
import importlib.util
import os
import pickle
import shutil
import struct
import time

import numpy as np
import pytest

from fastvision.datasets import ImageFolder, pack
from fastvision.recipes import config, data, runs, splitting
from fastvision.recipes.labels import read_labels
from tests.datasets.conftest import tars  # noqa: F401
from tests.datasets.server import serving
from tests.recipes.common import RELEASED_RUNS
from tests.recipes.pictures import colour_folder, draw, write_tfrecords


def load(path, earlier=None, **settings):
    return data.load(config.resolved({"dataset_path": path, "image_size": 8, **settings}), earlier)


def labels_of(loaded):
    return [loaded.training.dataset[index][1] for index in range(len(loaded.training.dataset))]


def held_out_images(path, **settings):
    subset = load(path, validation_share=0.3, **settings).validation
    return {subset.dataset[index][0].tobytes() for index in subset.indices.tolist()}


def write_idx(folder, count=2):
    folder.mkdir(parents=True, exist_ok=True)
    for part in ("train", "t10k"):
        images = struct.pack(">4I", 2051, count, 9, 9) + bytes(81 * count)
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        labels = struct.pack(">2I", 2049, count) + bytes(range(count))
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))


def test_a_files_side_depends_on_the_file_alone(tmp_path):
    root = colour_folder(tmp_path / "data", 20)
    before, everything = held_out_images(root), held_out_images_of_all(root)
    assert 10 < len(before) < 26
    assert held_out_images(root, seed=1) != before
    pack(ImageFolder(root), tmp_path / "pack")
    packed_before = held_out_images(tmp_path / "pack")
    draw(root / "blue/0.png", "blue", 1000)
    pack(ImageFolder(root), tmp_path / "later pack")
    assert held_out_images(tmp_path / "later pack") & everything == packed_before

    colour_folder(root / "a new class", 3, first_seed=2000)
    for path in list(root.glob("red/*")):
        shutil.copy(path, path.with_name(f"copy of {path.name}"))
    for path in list(root.glob("green/00*")):
        path.rename(root / "blue" / f"relabelled {path.name}")
    assert held_out_images(root.rename(tmp_path / "moved"), layout="classes") & everything == before


def held_out_images_of_all(root):
    dataset = load(root).validation.dataset
    return {dataset[index][0].tobytes() for index in range(len(dataset))}


def test_the_share_is_kept_and_tiny_datasets_have_both_sides():
    many = np.column_stack([np.arange(20_000), np.arange(20_000) % 7]).astype(np.uint64)
    assert splitting.held_out_by_content(many, 0.1, 0).mean() == pytest.approx(0.1, abs=0.01)
    tiny = np.array([[1, 0], [2, 0], [3, 1], [4, 1], [5, 2]], np.uint64)
    for seed in range(50):
        is_held_out = splitting.held_out_by_content(tiny, 0.3, seed)
        assert is_held_out.any()
        assert set(tiny[~is_held_out, 1].tolist()) == {0, 1, 2}


def test_a_run_of_the_released_version_keeps_its_split_or_notices(tmp_path):
    root = colour_folder(tmp_path / "data")
    run = runs.Run.read(shutil.copytree(RELEASED_RUNS / "torch", tmp_path / "run", copy_function=shutil.copy))
    settings = {"split_by": run.config.split_by, "seed": 5, "validation_share": 0.2}
    released = [2, 7, 9, 19, 23, 24]
    assert load(root, run, **settings).validation.indices.tolist() == released
    tuned = {"pretrained": run.checkpoints()[-1], "split_by": "content"}
    assert load(root, **tuned).validation.indices.tolist() == released
    draw(root / "red/new.png", "red", 1000)
    os.utime(root / "red", (time.time() + 60,) * 2)
    with pytest.raises(ValueError, match=r"red has changed since 0\.1 began"):
        load(root, run, **settings)
    with pytest.warns(UserWarning, match="validation may have images that its weights were trained on"):
        load(root, **tuned)


def test_weights_from_data_with_its_own_splits_get_no_trained_image_to_validate_on(tmp_path):
    root = colour_folder(tmp_path / "data/train", 10)
    colour_folder(tmp_path / "data/val", 1, first_seed=100)
    loaded = load(root.parent)
    run = runs.Run(tmp_path / "run", config.resolved({"split_by": "content"}), loaded.classes)
    with run.claimed(loaded.inventory):
        run.best_path.touch()
    with pytest.raises(ValueError, match="trained on all the images"):
        load(root, pretrained=run.best_path)
    colour_folder(tmp_path / "new", 10, first_seed=200)
    for path in tmp_path.glob("new/*/*"):
        shutil.copy(path, root / path.parent.name / f"new {path.name}")
    held_out = held_out_images(root, pretrained=run.best_path)
    assert held_out == held_out_images(tmp_path / "new")


def test_a_run_that_was_killed_as_it_began_keeps_nobody_out(tmp_path):
    run = runs.Run(tmp_path, config.resolved({}), ["a", "b"])
    (tmp_path / ".config.yaml.0123456789ab.unfinished").touch()
    (tmp_path / "classes.json").write_text('["mine"]')
    with pytest.raises(FileExistsError, match=r"such as classes\.json"), run.claimed(None):
        pass
    (tmp_path / "classes.json").write_text('["a", "b"]')
    with run.claimed(None):
        assert sorted(os.listdir(tmp_path)) == ["classes.json", "config.yaml"]


def test_every_kind_of_data(image_folder, tars, tmp_path):  # noqa: F811
    def sizes(path, kind="images"):
        loaded = load(path, dataset=kind)
        assert loaded.training.dataset[0][0].shape == loaded.validation.dataset[0][0].shape == (8, 8, 3)
        return len(loaded.training), len(loaded.validation), len(loaded.classes)

    pack(ImageFolder(image_folder), tmp_path / "pack")
    shutil.copytree(image_folder, tmp_path / "vehicles")
    (tmp_path / "vehicles" / "ant").rename(tmp_path / "vehicles" / "train")
    shards = write_tfrecords(tmp_path / "shards/train-00000-of-00001", [1, 2, 3] * 8)
    for path in (image_folder, tars, shards, tmp_path / "pack", tmp_path / "vehicles"):
        loaded = load(path)
        assert sorted([*loaded.training.indices, *loaded.validation.indices]) == list(range(24))
        assert (sizes(path)[2], loaded.inventory.formats.tolist()) == (3, ["JPEG"])
    write_tfrecords(shards / "validation-00000-of-00001", [1, 2])
    assert sizes(shards) == (24, 2, 3)

    write_idx(tmp_path / "published/MNIST/raw", 3)
    write_idx(tmp_path / "published/FashionMNIST/raw", 2)
    assert sizes(tmp_path / "published", "mnist") == (3, 3, 3)
    assert sizes(tmp_path / "published", "fashion_mnist") == (2, 2, 2)
    assert sizes(tmp_path / "published/MNIST/raw", "mnist") == (3, 3, 3)
    batch = {"data": np.zeros((2, 3072), np.uint8), "fine_labels": [0, 1], "fine_label_names": ["a", "b"]}
    for name in ("train", "test", "meta"):
        (tmp_path / name).write_bytes(pickle.dumps(batch))
    assert sizes(tmp_path, "cifar100") == (2, 2, 2)
    (tmp_path / "test").write_bytes(pickle.dumps(print))
    with pytest.raises(OSError, match="would call"):
        sizes(tmp_path, "cifar100")


def test_without_torchvision_it_says_where_the_data_is(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    write_idx(tmp_path / "MNIST/raw")
    with pytest.raises(FileNotFoundError, match=r"FashionMNIST is not in .*zalandoresearch/fashion-mnist"):
        load(tmp_path, dataset="fashion_mnist")


@pytest.mark.slow
def test_a_download_through_torchvision(tmp_path, monkeypatch):
    write_idx(mirror := tmp_path / "mirror")
    resources = [(path.name, hashlib.md5(path.read_bytes()).hexdigest()) for path in mirror.iterdir()]
    with serving(mirror) as server:
        (tmp_path / "sitecustomize.py").write_text(
            "from torchvision.datasets import MNIST, FashionMNIST\n"
            f"MNIST.mirrors, MNIST.resources = ['{server.url}/'], {resources}\n"
            f"FashionMNIST.mirrors = ['{server.url}/missing/']"
        )
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.chdir(tmp_path)
        assert len(load(None, dataset="mnist").training) == 2
        server.requests = 0
        assert len(load(tmp_path / "data", dataset="mnist").training) == 2
        assert not server.requests
        with pytest.raises(FileNotFoundError, match=r"could not download FashionMNIST \(.*404.*zalandoresearch"):
            load(None, dataset="fashion_mnist")


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("ant\nbee\ncat\n", [1, 2, 3]),
        ("ant\nbee\ncat\n", [0, 1, 2]),
        ("\ufeffant \r\nbee\r\n\r\ncat\r\n\r\n", [1, 2, 3]),
        ("0:ant\n1:bee\n2:cat", [0, 1, 2]),
        ("2 cat\n0 ant\n1 bee", [0, 1, 2]),
        ("1,ant\n2,bee\n3,cat", [1, 2, 3]),
    ],
)
def test_labels_beside_tfrecords(tmp_path, text, stored):
    write_tfrecords(tmp_path / "train-00000-of-00001", stored * 2)
    (tmp_path / "labels.txt").write_bytes(text.encode())
    for path in (tmp_path, tmp_path / "train-*"):
        loaded = load(path)
        assert (loaded.classes, labels_of(loaded)) == (["ant", "bee", "cat"], [0, 1, 2] * 2)
    assert load(tmp_path, split_by="position", first_label=stored[0]).classes == ["0", "1", "2"]


def test_labels_that_do_not_fit_their_shards(tmp_path):
    write_tfrecords(tmp_path / "shards/train-00000-of-00001", [1, 2, 1, 2])
    (names := tmp_path / "names.txt").write_text("ant\nbee\ncat")
    with pytest.raises(ValueError, match="may be for label 0 or 1"):
        load(tmp_path / "shards", labels_file=names)
    assert labels_of(load(tmp_path / "shards", labels_file=names, first_label=0)) == [1, 2, 1, 2]
    names.write_text("0:ant\n1:bee")
    with pytest.raises(ValueError, match=r"label 2, but by .*names\.txt they go from 0 to 1"):
        load(tmp_path / "shards", labels_file=names)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ant\nbee".encode("utf-16"), "not UTF-8"),
        ("café\nbee".encode("cp1252"), "not UTF-8"),
        (b"ant, bee, cat", "1 line"),
        (b"0:ant\n2:bee", "0 lines for label 1"),
        (b"id,name\n0,ant\n1,bee", "'id,name' does not"),
    ],
)
def test_a_wrong_labels_file(tmp_path, content, message):
    (tmp_path / "labels.txt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_labels(tmp_path / "labels.txt")
