import os
import shutil

import pytest
import torch

from fastvision.datasets import ImageFolder, PackedDataset, TarDataset, TFRecordDataset, pack, remote, storage
from tests.datasets.common import assert_same_samples, flip_byte
from tests.datasets.server import serving


@pytest.fixture
def server(image_folder, tars, tfrecords, tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_WAITS", (0, 0, 0))
    monkeypatch.setattr(storage, "BLOCK_BYTES", 100_000)
    pack(ImageFolder(image_folder), tmp_path / "pack")
    for folder in (tars, tfrecords):
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    with serving(tmp_path) as server:
        yield server


def cached_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("*/*/*"))


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize(
    ("kind", "path"), [(PackedDataset, "pack"), (TarDataset, "part-{000..002}.tar"), (TFRecordDataset, "train-*")]
)
def test_a_second_run_reads_from_the_cache(server, image_folder, kind, path, has_ranges):
    server.has_ranges = has_ranges
    assert_same_samples(kind(f"{server.url}/{path}"), ImageFolder(image_folder))
    dataset = kind(f"{server.url}/{path}")
    server.requests = 0
    assert_same_samples(dataset, ImageFolder(image_folder))
    assert server.requests == 0


def test_the_cache_is_bounded_private_and_checked(server, image_folder, tmp_path, cache_folder, monkeypatch):
    monkeypatch.setenv("FASTVISION_CACHE_MB", "1")
    for name in "abc":
        shutil.copytree(tmp_path / "pack", tmp_path / name)
        assert_same_samples(PackedDataset(f"{server.url}/{name}"), ImageFolder(image_folder))
    assert 900_000 < cached_bytes(cache_folder) <= 1 << 20
    assert next(cache_folder.iterdir()).stat().st_mode & 0o077 == 0
    for path in cache_folder.glob("*/*/*"):
        flip_byte(path, 20)
    assert_same_samples(PackedDataset(f"{server.url}/a"), ImageFolder(image_folder))

    for folder in cache_folder.glob("*/*/"):
        os.utime(folder, (0, 0))
    dataset = PackedDataset(f"{server.url}/pack")
    list(dataset)
    server.requests = 0
    list(dataset)
    assert server.requests == 0
    assert cached_bytes(cache_folder) <= 1 << 20


def test_a_changed_file_is_fetched_again(server, image_folder, tmp_path):
    assert len(PackedDataset(f"{server.url}/pack")) == 24
    pack(torch.utils.data.Subset(ImageFolder(image_folder), range(23)), tmp_path / "pack", overwrite=True)
    os.utime(tmp_path / "pack" / "pack.json", (9, 9))
    assert len(PackedDataset(f"{server.url}/pack")) == 23


def test_retries_and_errors_that_keep_secrets(server, monkeypatch):
    monkeypatch.setenv("FASTVISION_CACHE_MB", "0")
    dataset = PackedDataset(server.url.replace("//", "//me:secret@") + "/pack?signature=secret")
    server.failures = 3
    assert dataset[23][1] == 2
    server.failures = 4
    with pytest.raises(OSError, match=r"tfrecord.*503") as raised:
        dataset[23]
    assert "secret" not in f"{raised.value} {dataset}"
    with pytest.raises(FileNotFoundError, match=r"missing\.tar"):
        TarDataset(f"{server.url}/missing.tar")


def test_forked_workers(server):
    dataset = PackedDataset(f"{server.url}/pack", lambda image: image.resize((4, 4)).getpixel((0, 0)))
    assert len(list(torch.utils.data.DataLoader(dataset, num_workers=2, timeout=30))) == 24
