"""Files that change after opening, and caches that are damaged or have no room."""

import errno
import fcntl
import os
import shutil
import signal
import sys
import warnings
from pathlib import Path
from subprocess import call

import fsspec
import pytest

from fastvision import saving
from fastvision.datasets import (
    ImageFolder,
    PackedDataset,
    TarDataset,
    TFRecordDataset,
    cache,
    pack,
    records,
    storage,
    walking,
)
from tests.datasets.common import flip_byte, write_tar
from tests.datasets.server import serving
from tests.pictures import encoded, noise

IMAGES = [encoded(noise(200, 200, seed), quality=95) for seed in range(12)]
KINDS = {"a.tar": TarDataset, "a.tfrecord": TFRecordDataset}


def write_shard(path, label, count=12):
    """Its size does not depend on the label."""
    if path.suffix == ".tar":
        parts = [((f"{n}.jpg", image), (f"{n}.cls", b"%d" % label)) for n, image in enumerate(IMAGES[:count])]
        write_tar(path, [member for sample in parts for member in sample])
    else:
        examples = [{"image/encoded": image, "image/class/label": label + 1} for image in IMAGES[:count]]
        path.write_bytes(b"".join(records.framed(records.example(example))[0] for example in examples))
    os.utime(path, (label, label))
    return path


def labels(dataset):
    return {label for _, label in dataset}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "BLOCK_BYTES", 100_000)
    with serving(tmp_path) as server:
        yield server


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("how", ["rewritten", "renamed over", "with its old date", "shortened", "removed"])
def test_a_local_shard_that_changes(tmp_path, name, how):
    path = write_shard(tmp_path / name, 1)
    dataset = KINDS[name](path)
    if how == "renamed over":
        write_shard(tmp_path / f"new-{name}", 2).replace(path)
    else:
        write_shard(path, 2, 3 if how == "shortened" else 12)
    if how == "with its old date":
        os.utime(path, (1, 1))
    if how == "removed":
        path.unlink()
    for read in (lambda: dataset[5], lambda: dataset.targets):
        with pytest.raises(OSError, match=f"{name}.*(changed|checksum)"):
            read()
    assert labels(KINDS[name](write_shard(path, 3))) == {3}


def test_a_change_past_the_start_of_a_label(tmp_path):
    def written(last):
        return write_tar(tmp_path / "a.tar", [("a.jpg", IMAGES[0]), ("a.txt", b" " * 9000 + last)])

    os.utime(written(b"a"), (1, 1))
    dataset = TarDataset(tmp_path / "a.tar", label_key="txt")
    written(b"b")
    with pytest.raises(OSError, match="has changed"):
        dataset[0]


def test_new_permissions_or_links_are_no_change(tmp_path):
    dataset = TarDataset(path := write_shard(tmp_path / "a.tar", 1))
    path.chmod(0o400)
    os.link(path, tmp_path / "backup")
    assert labels(dataset) == {1}


def test_a_pack_that_is_overwritten(tmp_path):
    dataset = pack([(noise(4, 4), 1)], tmp_path)
    pack([(noise(4, 4), 2)], tmp_path, overwrite=True)
    with pytest.raises(OSError, match="has changed"):
        dataset[0]


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("header", ["ETag", "Last-Modified", None])
@pytest.mark.parametrize("count", [12, 3])
def test_a_remote_shard_that_changes_poisons_no_cache(server, tmp_path, cache_folder, name, header, count):
    server.version_header, url = header, f"{server.url}/{name}"
    write_shard(tmp_path / name, 1)
    dataset = KINDS[name](url)
    for block in cache_folder.glob("*/*/*00000"):
        block.unlink()
    write_shard(tmp_path / name, 2, count)
    with pytest.raises(OSError, match=f"{name} has changed"):
        dataset[9]
    assert labels(KINDS[name](url)) == {2}
    write_shard(tmp_path / name, 1)
    assert labels(KINDS[name](url)) == {1}


def test_a_shard_that_changes_in_another_kind_of_store(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTVISION_CACHE_MB", "0")
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/a.tar"
    store.pipe(url, write_shard(tmp_path / "a.tar", 1).read_bytes())
    dataset = TarDataset(url)
    assert dataset[0][1] == 1
    store.pipe(url, write_shard(tmp_path / "a.tar", 2).read_bytes())
    with pytest.raises(OSError, match="has changed"):
        dataset[0]
    store.rm(url)


@pytest.mark.parametrize("header", ["ETag", "Last-Modified", None])
@pytest.mark.parametrize("query", ["", "?X-Amz-Signature={}"])
def test_the_cache_is_reused(server, tmp_path, header, query):
    server.version_header, size = header, write_shard(tmp_path / "a.tar", 1).stat().st_size
    for run in range(2):
        server.sent = 0
        assert labels(TarDataset(f"{server.url}/a.tar{query.format(run)}")) == {1}
    assert server.sent < size / 10


@pytest.mark.parametrize("header", ["ETag", "Last-Modified", None])
def test_a_query_that_chooses_the_file(server, tmp_path, header):
    server.version_header = header
    for label in (1, 2):
        os.utime(write_shard(tmp_path / "a.tar", label), (9, 9))
        assert labels(TarDataset(f"{server.url}/a.tar?part={label}")) == {label}


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("cause", ["limit", "disk", "quota"])
def test_a_full_cache_does_not_multiply_downloads(server, tmp_path, monkeypatch, name, cause):
    def refuse(*_, **__):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    if cause == "limit":
        monkeypatch.setenv("FASTVISION_CACHE_MB", "0")
    else:
        monkeypatch.setattr(cache, "write_whole", refuse)
    if cause == "disk":
        usage = shutil.disk_usage(tmp_path)._replace(free=0)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    size = write_shard(tmp_path / name, 1).stat().st_size
    assert labels(KINDS[name](f"{server.url}/{name}")) == {1}
    assert server.sent < 1.5 * size


def test_blocks_leave_room_for_the_table(server, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTVISION_CACHE_MB", "1")
    monkeypatch.setattr(storage, "BLOCK_BYTES", (1 << 16) - 8)
    server.version_header = "ETag"  # older fsspecs pass on no date
    write_tar(tmp_path / "a.tar", [(f"{n}.jpg", image) for n, image in enumerate(IMAGES * 3)])
    for _ in range(2):
        server.requests = 0
        TarDataset(f"{server.url}/a.tar", label_key=None)
    assert server.requests == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes().replace(b".jpg", b".jpf", 1)),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
        lambda path: os.truncate(path, 7),
        lambda path: flip_byte(path, 19),
        lambda path: flip_byte(path, 3),
        lambda path: (path.unlink(), path.mkdir()),
    ],
    ids=["a name", "zeros", "a stump", "the version", "the signature", "a folder"],
)
def test_a_damaged_listing_is_rebuilt_or_bypassed(image_folder, tmp_path, monkeypatch, damage):
    monkeypatch.setattr(walking, "_SETTLING_NS", 0)
    expected = ImageFolder(image_folder, listing_cache=tmp_path / "listing").samples
    damage(tmp_path / "listing")
    with warnings.catch_warnings(action="ignore"):
        assert ImageFolder(image_folder, listing_cache=tmp_path / "listing").samples == expected


def test_a_listing_of_the_first_release_is_migrated(image_folder, tmp_path):
    status = (image_folder / "ant").stat()
    stamp = [status.st_ino, status.st_mtime_ns, status.st_ctime_ns]
    (tmp_path / "listing").write_text(f'fastvision listing 1\n{{"{image_folder}/ant": [{stamp}, "00.jpf", ""]}}')
    with warnings.catch_warnings(action="error"):
        assert len(ImageFolder(image_folder, listing_cache=tmp_path / "listing")) == 24
    assert (tmp_path / "listing").read_text().startswith("fastvision listing 2")


def test_a_listing_that_cannot_be_saved(image_folder, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="listing_cache"):
        assert len(ImageFolder(image_folder, listing_cache=tmp_path / "file" / "listing")) == 24


def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "best.pt").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(OSError, match=r"No space left.*/best\.pt'"):
        saving.write_whole(tmp_path / "best.pt", b"new", durable=True)
    with pytest.raises(OSError, match=r"No space left.*/new\.pack'"):
        pack([(noise(4, 4), 0)], tmp_path / "new.pack")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_killed_writes_leftovers_go_but_a_living_ones_stay(tmp_path):
    code = (
        "import os, pathlib, runpy, sys; os.fsync = lambda _: os.kill(os.getpid(), 9);"
        "runpy.run_path(sys.argv[1])['write_whole'](pathlib.Path('epoch-1'), b'x', durable=True)"
    )
    assert call([sys.executable, "-c", code, saving.__file__], cwd=tmp_path) == -signal.SIGKILL
    assert len(os.listdir(tmp_path)) == 1
    (tmp_path / "mine.unfinished").touch()
    with (tmp_path / ".other.0123456789ab.unfinished").open("wb") as living:
        fcntl.flock(living, fcntl.LOCK_EX)
        saving.write_whole(tmp_path / "epoch-2", b"y")
    assert sorted(os.listdir(tmp_path)) == [Path(living.name).name, "epoch-2", "mine.unfinished"]


@pytest.mark.parametrize("is_remote", [False, True])
def test_leftovers_in_the_cache_go_at_the_next_opening(server, image_folder, tmp_path, cache_folder, is_remote):
    pack(ImageFolder(image_folder), tmp_path / "pack")
    path = write_shard(tmp_path / "a.tar", 1)
    opening = (lambda: PackedDataset(f"{server.url}/pack")) if is_remote else (lambda: TarDataset(path))
    opening()
    leftover = next(cache_folder.glob("*/*/")) / ".0.0123456789ab.unfinished"
    leftover.write_bytes(b"x")
    opening()
    assert not leftover.exists()
