"""Kernels are compiled once, when they are first used, and whatever happens to their files costs only time."""

import errno
import os
import tempfile
from pathlib import Path

import numba
import numpy as np
import pytest

from fastvision.image.kernels import compiling, storage
from tests.scripts import run


def doubled(values):
    return values[0] * 2


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "chosen"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(compiling, "_kernels", [])
    return tmp_path


def start():
    """Uses the kernel as a new process would, and tells whether it came from disk."""
    kernel = compiling.kernel(numba.int64[:])(doubled)
    was_stored = kernel.load()
    assert kernel(np.array([21])) == 42
    return was_stored


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda content: content[:100], flipped, lambda content: bytes(len(content))]
)
def test_a_damaged_file_is_rebuilt(cache, damage):
    assert [start(), start()] == [False, True]
    (file,) = cache.rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert [start(), start()] == [False, True]


def test_a_full_disk_is_passed_over(cache, monkeypatch):
    write, full = storage.write_whole, ["chosen"]

    def write_unless_full(path, content):
        if any(name in str(path) for name in full):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, content)

    monkeypatch.setattr(storage, "write_whole", write_unless_full)
    assert [start(), start()] == [False, True]
    full.clear()
    assert start() and len(list(cache.glob("chosen/*/*.nbc"))) == 1  # it moves up once there is room
    for file in list(cache.rglob("*.nbc")):
        file.unlink()
    full.append(str(cache))
    assert [start(), start()] == [False, False]


def test_a_temporary_folder_that_others_can_write_is_not_used(cache):
    (cache / "chosen").touch()  # so that it cannot be a folder
    assert [start(), start()] == [False, True]
    next(cache.glob("fastvision-kernels-*")).chmod(0o777)
    assert [start(), start()] == [False, False]


def test_a_lock_that_is_never_released_is_given_up(cache, monkeypatch):
    monkeypatch.setattr(storage, "_PATIENCE_SECONDS", 0.05)
    with storage.locked(compiling.kernel(numba.int64[:])(doubled)._file_name):
        assert [start(), start()] == [False, True]


def test_a_head_start_leaves_a_kernel_to_the_process_that_is_compiling_it(cache):
    kernel = compiling.kernel(numba.int64[:])(doubled)
    with storage.locked(kernel._file_name):
        kernel.head_start()
    assert not kernel.load()
    kernel.head_start()
    assert start()


WORKERS = """
    import multiprocessing, os, resource, sys
    if sys.argv[1:]:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    import numpy as np
    from numba.core import event
    from fastvision.transforms import functional as F

    def work():
        with event.install_recorder("numba:compile") as compiled:
            assert F.hflip(np.arange(4, dtype=np.uint8).reshape(2, 2)).tolist() == [[1, 0], [3, 2]]
        os.write(1, b"compiled\\n" if compiled.buffer else b"loaded\\n")

    for epoch in range(2):
        workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
        [worker.start() for worker in workers]
        [worker.join() for worker in workers]
"""


@pytest.mark.slow
def test_workers_compile_only_what_they_use_and_only_once(tmp_path):
    environment = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "TMPDIR": str(tmp_path)}
    lines = run(WORKERS, tmp_path, environment=environment).splitlines()
    assert lines[0].startswith("fastvision: compiling kernels")
    assert sorted(lines[1:]) == ["compiled"] + ["loaded"] * 5
    names = {Path(file).name.partition("-")[0] for file in tmp_path.rglob("*.nbc")}
    assert names == {"mirror.mirror", "resample.source_span"}


@pytest.mark.slow
def test_a_limit_on_the_size_of_files(tmp_path):
    environment = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    assert run(WORKERS, tmp_path, "limited", environment=environment).splitlines()[1:] == ["compiled"] * 6
    assert not list(tmp_path.rglob("*.unfinished"))
