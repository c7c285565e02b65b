"""Workers start, fail and stop cleanly."""

import contextlib
import gc
import multiprocessing
import os
import shutil
import signal
import threading
import time

import psutil
import pytest
import torch

from fastvision import transforms
from fastvision.datasets import ImageFolder, pack
from fastvision.loaders import Loader, inspection, queueing
from fastvision.loaders.workers import processes
from tests.loaders.common import Calling, Draws, both_kinds, flat, images, indices, training_set
from tests.pictures import noise
from tests.scripts import run, start


@both_kinds
def test_workers_are_pinned_and_the_caller_is_not(worker_type):
    allowed, torch_threads = os.sched_getaffinity(0), torch.get_num_threads()
    barrier = multiprocessing.Barrier(len(allowed))

    def report(_):
        barrier.wait(30)
        return os.sched_getaffinity(0), torch.get_num_threads()

    reports = Loader(Calling(len(allowed), report), None, num_workers=len(allowed), worker_type=worker_type)
    assert sorted((*cpus, threads) for cpus, threads in reports) == [(cpu, 1) for cpu in sorted(allowed)]
    assert (os.sched_getaffinity(0), torch.get_num_threads()) == (allowed, torch_threads)


@both_kinds
def test_a_bad_file_raises_with_its_path(image_folder, tmp_path, worker_type):
    folder = shutil.copytree(image_folder, tmp_path / "images")
    (folder / "cat" / "02.jpg").write_bytes(b"not an image")
    delivered = []
    with pytest.raises(OSError, match=r"cat/02\.jpg"):
        delivered.extend(Loader(training_set(folder), 4, worker_type=worker_type))
    assert len(delivered) == 4


def test_stop_iteration_in_a_dataset_is_an_error():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Loader(Calling(4, lambda _: next(iter(()))), 2))


@both_kinds
def test_timeout(worker_type):
    with pytest.raises(TimeoutError, match=r"timeout=0\.1"):
        list(Loader(Calling(4, lambda _: time.sleep(1)), 2, timeout=0.1, worker_type=worker_type))


def test_timeout_holds_without_workers_and_for_a_large_batch(monkeypatch):
    monkeypatch.setattr(processes, "GRACE_SECONDS", 0.1)
    release = threading.Event()
    for options in ({"num_workers": 0}, {"worker_init_fn": lambda _: os.kill(os.getpid(), signal.SIGSTOP)}):
        with pytest.raises(RuntimeError, match="timeout"):
            next(iter(Loader(Calling(10**6, lambda _: release.wait(60)), 10**5, True, timeout=0.1, **options)))
    release.set()


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(("side", "count", "processes"), [(16, 40, 2), (16, 39, 0), (200, 40, 0)])
def test_many_small_files_get_processes(tmp_path, monkeypatch, side, count, processes, is_packed):
    monkeypatch.setattr(inspection, "_MANY_FILES", 40)
    (tmp_path / "files/ant").mkdir(parents=True)
    for number in range(count):
        noise(side, side).save(tmp_path / f"files/ant/{number}.jpg")
    dataset = ImageFolder(tmp_path / "files")
    dataset = pack(dataset, tmp_path / "pack", progress=False) if is_packed else dataset
    dataset.transform = transforms.ToTensor()
    before = set(multiprocessing.active_children())
    batches = iter(Loader(dataset, 4, num_workers=2))
    assert next(batches)[0].shape == (4, 3, side, side)
    assert len(set(multiprocessing.active_children()) - before) == processes


@pytest.mark.parametrize(
    ("samples", "workers", "kind"), [(20_000, 2, "processes"), (19_000, 2, "threads"), (20_000, 1, "threads")]
)
def test_long_passes_get_processes(image_folder, samples, workers, kind):
    loader = Loader(training_set(image_folder), 100, sampler=[0] * samples, num_workers=workers)
    assert loader.explain(1).startswith(f"Workers: {workers} {kind}")


def test_a_pass_goes_on_after_a_timeout():
    batches = iter(Loader(Calling(2, lambda index: time.sleep(0.3) or index), timeout=0.05, num_workers=1))
    seen = []
    while len(seen) < 2:
        with contextlib.suppress(TimeoutError):
            seen.append(int(next(batches)))
    assert seen == [0, 1]


@pytest.mark.slow
@both_kinds
def test_abandoned_iterators_leak_nothing(image_folder, tmp_path, worker_type):
    """In a small process, as forking this one so often takes minutes."""
    code = """
        import gc, sys, threading, psutil, fastvision
        from fastvision import transforms as T

        dataset = fastvision.datasets.ImageFolder(sys.argv[1], T.Compose([T.RandomResizedCrop(80), T.ToArray()]))
        workers = 1 + (sys.argv[2] == "threads")
        loader = fastvision.loaders.Loader(dataset, 2, True, num_workers=workers, worker_type=sys.argv[2])
        process = psutil.Process()

        for passes in (30, 250):
            for _ in range(passes):
                next(iter(loader))
            gc.collect()
            print(threading.active_count(), process.num_fds(), len(process.children()), process.memory_info().rss)
    """
    lines = run(code, tmp_path, image_folder, worker_type).splitlines()
    before, after = (list(map(int, line.split())) for line in lines[-2:])
    assert after[0] <= before[0]
    assert after[1] <= before[1]
    assert after[2] <= before[2]
    assert after[3] < before[3] + (2 << 20)


@pytest.mark.filterwarnings("ignore:.*fork")
@both_kinds
def test_a_forked_child_can_load(image_folder, worker_type):
    loader = Loader(training_set(image_folder), 2, worker_type=worker_type)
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


def test_ctrl_c_during_a_fork_is_not_lost():
    presses = [signal.SIGINT]
    os.register_at_fork(before=lambda: presses and signal.raise_signal(presses.pop()))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    children = set(multiprocessing.active_children())
    try:
        with pytest.raises(KeyboardInterrupt):
            list(Loader(Draws(4), 2, num_workers=2))
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
    assert set(multiprocessing.active_children()) <= children


def test_a_killed_worker_is_an_error():
    with pytest.raises(RuntimeError, match=r"worker was ended by SIGKILL"):
        list(Loader(Calling(40, lambda index: index if index != 9 else os.kill(os.getpid(), signal.SIGKILL)), 2))


def test_an_error_in_a_worker_keeps_its_type_and_traceback():
    def fail(index):
        raise KeyError(index)

    with pytest.raises(KeyError) as raised:
        list(Loader(Calling(4, fail), 2))
    assert "in fail" in raised.value.__notes__[-1]


def test_a_stall_is_explained(monkeypatch, caplog):
    monkeypatch.setattr(queueing, "STALL_SECONDS", 0.05)
    assert len(list(Loader(Calling(1, lambda _: time.sleep(0.5) or 0)))) == 1
    assert "Still waiting for the samples [0]" in caplog.text


def test_foreign_code_gets_processes_and_ours_threads(image_folder):
    assert os.getpid() not in torch.cat(list(Loader(Calling(4, lambda _: os.getpid()), 2)))
    assert "2 threads" in Loader(torch.utils.data.Subset(training_set(image_folder), [1]), num_workers=2).explain()
    assert "2 processes, because abs" in Loader(training_set(image_folder, abs), num_workers=2).explain()


def test_worker_init_fn_and_persistent_workers():
    def init(worker):
        torch.utils.data.get_worker_info().dataset.function = lambda _: (worker, os.getpid())

    for persistent in (False, True):
        loader = Loader(Calling(8, None), 1, num_workers=2, worker_init_fn=init, persistent_workers=persistent)
        seen = {(int(worker), int(pid)) for _ in range(2) for worker, pid in loader}
        assert {worker for worker, _ in seen} == {0, 1}
        assert len(seen) == (2 if persistent else 4)
    del loader
    gc.collect()
    assert not any(psutil.pid_exists(pid) for _, pid in seen)


@pytest.mark.slow
@both_kinds
@pytest.mark.parametrize("ending", ["exit", signal.SIGINT, signal.SIGKILL])
def test_a_dataset_that_hangs_does_not_hang_the_programs_end(tmp_path, worker_type, ending):
    code = """
        import sys, time
        from fastvision.loaders import Loader
        from fastvision.loaders.workers import processes, serving, threads

        processes.GRACE_SECONDS = serving.GRACE_SECONDS = threads.GRACE_SECONDS = 0

        class Slow(list):
            def __getitem__(self, index):
                return time.sleep(1000 * index) or 0

        batches = iter(Loader(Slow(range(9)), num_workers=2, worker_type=sys.argv[1]))
        print(next(batches), flush=True)
        if sys.argv[2] != "exit":
            next(batches)
    """
    process = start(code, tmp_path, worker_type, ending)
    assert process.stdout.readline() == "[0]\n"
    if ending != "exit":
        process.send_signal(ending)
    process.communicate(timeout=60)  # the workers hold its output open for as long as they live
    assert process.returncode == (0 if ending == "exit" else -ending)


@pytest.fixture
def damaged(image_folder, tmp_path):
    folder = shutil.copytree(image_folder, tmp_path / "images")
    for name in ("ant/00.jpg", "ant/03.jpg", "cat/02.jpg"):
        os.truncate(folder / name, 900)
    return training_set(folder)


def test_skipping_substitutes_the_same_sample_every_time(damaged, caplog):
    loaders = [
        Loader(damaged, 2, seed=0, on_error="skip", **options)
        for options in ({"num_workers": 0}, {}, {"worker_type": "processes"})
    ]
    expected, *others = map(images, loaders)
    assert len(expected) == 24
    assert all(torch.equal(other, expected) for other in others)
    assert [list(loader.statistics.skipped) for loader in loaders] == [[0, 1, 16]] * 3
    assert caplog.text.count("cat/02.jpg") == 3
    assert [len(list(Loader(damaged, 4, rank=rank, world_size=2, on_error="skip"))) for rank in (0, 1)] == [3, 3]


def test_substitutes_come_from_the_sampler(damaged):
    batches = Loader(damaged, 1, sampler=[16, 9, 16, 16, 10], on_error="skip")
    assert [int(label) for _, label in batches] == [1] * 5


@pytest.mark.parametrize("options", [{"num_workers": 0}, {}, {"worker_type": "processes"}], ids=str)
def test_dropping_leaves_bad_samples_out(damaged, image_folder, options):
    loader, whole = (
        Loader(damaged, 2, seed=0, on_error="drop", **options),
        Loader(training_set(image_folder), 2, seed=0),
    )
    kept = [index for index in range(24) if index not in (0, 1, 16)]
    assert [index for _ in loader for index in loader.batch_indices] == kept
    loader.set_epoch(0)
    assert torch.equal(images(loader), images(whole)[kept])
    assert list(loader.statistics.skipped) == [0, 1, 16]


def test_skipping_stops_past_its_share(damaged):
    with pytest.raises(OSError, match=r"3 of.*24 samples.*cat/02\.jpg.*max_skipped"):
        list(Loader(damaged, 4, on_error="skip", max_skipped=0.1))
    with pytest.raises(OSError, match=r"ant/00\.jpg"):
        list(Loader(damaged, 2, sampler=[0, 1], on_error="skip"))


@pytest.mark.slow
@pytest.mark.parametrize(("loader", "context"), [("Loader", "fork"), ("Loader", "spawn"), ("DataLoader", "fork")])
def test_indexes_outlive_the_workers_of_a_users_own_dataset(image_folder, tmp_path, loader, context):
    code = """
        import glob, sys
        from torch.utils.data import DataLoader
        from fastvision.image import arena, open_image
        from fastvision.loaders import Loader

        class Own:
            def __len__(self):
                return 6

            def __getitem__(self, index):
                before = arena.lookups.hits
                open_image(sorted(glob.glob(f"{sys.argv[1]}/*/*"))[index]).crop((0, 0, 9, 9)).load()
                return arena.lookups.hits - before

        if __name__ == "__main__":
            loader = globals()[sys.argv[2]](Own(), 2, num_workers=2, multiprocessing_context=sys.argv[3])
            print([sum(int(hits.sum()) for hits in loader) for _ in range(2)])
    """
    assert run(code, tmp_path, image_folder, loader, context).splitlines()[-1] == "[0, 6]"
