"""Workers start, fail and stop cleanly."""

import gc
import multiprocessing
import os
import shutil
import threading

import psutil
import pytest
import torch

from fastvision.loaders import Loader
from tests.loaders.common import Draws, flat, images, indices, training_set


class Calling(Draws):
    def __init__(self, count, function):
        super().__init__(count)
        self.function = function

    def __getitem__(self, index):
        return self.function(index)


def test_threads_are_pinned_and_the_caller_is_not():
    allowed, torch_threads = os.sched_getaffinity(0), torch.get_num_threads()
    barrier = threading.Barrier(len(allowed))

    def report(_):
        barrier.wait(30)
        return os.sched_getaffinity(0), torch.get_num_threads()

    (reports,) = Loader(Calling(len(allowed), report), len(allowed), num_workers=len(allowed), collate_fn=list)
    assert sorted((*cpus, threads) for cpus, threads in reports) == [(cpu, 1) for cpu in sorted(allowed)]
    assert (os.sched_getaffinity(0), torch.get_num_threads()) == (allowed, torch_threads)


def test_a_bad_file_raises_with_its_path(image_folder, tmp_path):
    folder = shutil.copytree(image_folder, tmp_path / "images")
    (folder / "cat" / "02.jpg").write_bytes(b"not an image")
    delivered = []
    with pytest.raises(OSError, match=r"cat/02\.jpg"):
        delivered.extend(Loader(training_set(folder), 4))
    assert len(delivered) == 4


def test_stop_iteration_in_a_dataset_is_an_error():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Loader(Calling(4, lambda _: next(iter(()))), 2))


def test_timeout():
    release = threading.Event()
    with pytest.raises(TimeoutError, match=r"timeout=0\.1"):
        list(Loader(Calling(4, lambda _: release.wait(60)), 2, timeout=0.1))
    release.set()


def test_abandoned_iterators_leak_nothing(image_folder):
    loader, process = Loader(training_set(image_folder), 2, True), psutil.Process()

    def use_after(passes):
        for _ in range(passes):
            next(iter(loader))
        gc.collect()
        return threading.active_count(), process.num_fds(), process.memory_info().rss

    before, after = use_after(50), use_after(1000)
    assert after[0] <= before[0]
    assert after[1] <= before[1]
    assert after[2] < before[2] + (8 << 20)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_load(image_folder):
    loader = Loader(training_set(image_folder), 2)
    running = iter(loader)
    next(running)

    def child():
        with pytest.raises(RuntimeError, match="fork"):
            next(running)
        assert sum(len(labels) for _, labels in loader) == 24

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert len(images(running)) == 22


def test_it_runs_unpinned_where_there_is_no_affinity(monkeypatch):
    monkeypatch.delattr(os, "sched_setaffinity")
    monkeypatch.delattr(os, "sched_getaffinity")
    assert flat(indices(Loader(Draws(5), 2))) == [0, 1, 2, 3, 4]
