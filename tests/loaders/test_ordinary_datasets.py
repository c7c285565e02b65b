"""Workers are safe for datasets that were written without them in mind, and take only what the job needs."""

import fcntl
import gc
import logging
import multiprocessing
import os
import pickle
import tempfile
import time
import zipfile

import numpy as np
import psutil
import pytest
import torch

from fastvision.loaders import Loader
from tests.loaders.common import Calling, images, training_set
from tests.scripts import run

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.mark.parametrize("opening", ["rb", "r+b", "unbuffered", "deleted"])
def test_an_open_file_has_its_own_offset_in_each_worker(tmp_path, opening):
    content, path = np.arange(400, dtype=np.int32).repeat(4096).tobytes(), tmp_path / "records"
    path.write_bytes(content)
    opener = {"unbuffered": lambda: path.open("rb", buffering=0), "deleted": tempfile.TemporaryFile}
    with opener.get(opening, lambda: path.open(opening))() as file:
        if opening == "deleted":
            file.write(content)
        file.seek(8)

        def read(index):
            file.seek(index * 16384)
            time.sleep(0.0002)
            return np.frombuffer(file.read(16384), np.int32)[-1]

        assert np.concatenate(list(Loader(Calling(400, read), 8, num_workers=3))).tolist() == list(range(400))
        assert os.lseek(file.fileno(), 0, os.SEEK_CUR) == 8


def test_a_descriptor_that_a_library_opened_for_updating(tmp_path):
    (tmp_path / "records").write_bytes(bytes(range(200)))
    descriptor = os.open(tmp_path / "records", os.O_RDWR)

    def read(index):
        os.lseek(descriptor, index, os.SEEK_SET)
        time.sleep(0.0002)
        return os.read(descriptor, 1)[0]

    assert torch.cat(list(Loader(Calling(200, read), 4, num_workers=3))).tolist() == list(range(200))
    os.close(descriptor)


def test_a_log_that_is_open_for_updating_loses_no_line(tmp_path, monkeypatch):
    logger, handler = logging.getLogger("samples"), logging.FileHandler(tmp_path / "log", "w+")
    monkeypatch.setattr(logger, "handlers", [handler])
    list(Loader(Calling(20, lambda index: logger.error(index) or 0), 4, num_workers=3))
    handler.close()
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(20))


def test_an_open_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for index in range(300):
            archive.writestr(str(index), str(index) * 9000)
    with zipfile.ZipFile(tmp_path / "all.zip") as archive:
        dataset = Calling(300, lambda index: archive.read(str(index)) == str(index).encode() * 9000)
        assert all(batch.all() for batch in Loader(dataset, 4, num_workers=3))


def test_what_workers_write_is_neither_lost_nor_repeated(tmp_path):
    with (tmp_path / "log").open("w") as log:
        log.write("start\n")
        list(Loader(Calling(20, lambda index: log.write(f"{index}\n")), 4, num_workers=3))
    assert sorted((tmp_path / "log").read_text().split()) == sorted(["start", *map(str, range(20))])


@pytest.mark.parametrize("worker_type", ["threads", "processes"])
def test_workers_finish_their_sample_and_no_more(tmp_path, worker_type):
    def load(index):
        (tmp_path / f"{index}.began").touch()
        time.sleep(0.05 if index >= 50 else 0)
        (tmp_path / f"{index}.ended").touch()
        return index

    batches = iter(Loader(Calling(500, load), 50, num_workers=2, worker_type=worker_type))
    next(batches)
    while not (tmp_path / "50.began").exists():
        time.sleep(0.001)
    del batches
    assert len(list(tmp_path.glob("*.began"))) == len(list(tmp_path.glob("*.ended"))) < 100


def test_a_held_batch_stays_valid_in_a_forked_process():
    context = multiprocessing.get_context("fork")
    go, seen = context.Event(), context.SimpleQueue()
    loader = Loader(Calling(200, lambda index: np.full(20_000, index)), 4, num_workers=2)
    for step, batch in enumerate(loader):
        if step == 1:
            child = context.Process(target=lambda batch: go.wait(60) and seen.put(batch[:, 0].tolist()), args=(batch,))
            child.start()
    go.set()
    assert seen.get() == [4, 5, 6, 7]
    child.join()


def test_tensors_on_a_device_are_read_by_the_caller():
    class OnDevice(Calling):
        def __init__(self):
            super().__init__(2, lambda _: os.getpid())
            self.images = torch.empty(2, device="meta")

    assert torch.cat(list(Loader(OnDevice()))).tolist() == [os.getpid()] * 2


def test_gradients_are_never_lost():
    inputs = torch.ones(6, requires_grad=True)
    for (batch,) in Loader(torch.utils.data.TensorDataset(inputs), 2, collate_fn=torch.utils.data.default_collate):
        batch.sum().backward()
    assert inputs.grad.tolist() == [1] * 6
    with pytest.raises(pickle.PicklingError, match=r"(?s)gradients.*num_workers=0"):
        list(Loader(Calling(2, lambda index: inputs[index]), 2))


def test_workers_that_are_kept_unasked_hold_no_pipe_and_no_lock(tmp_path):
    loader, (reading, writing) = Loader(range(50), 2, num_workers=5), os.pipe()
    with (tmp_path / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        list(loader)
    os.close(writing)
    assert os.read(reading, 1) == b""
    os.close(reading)
    with (tmp_path / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # neither this nor the read may hang


def test_memory_follows_the_samples():
    def shared_bytes():
        maps = psutil.Process().memory_maps(grouped=False)
        return sum(each.size for each in maps if "fastvision-batch" in each.path)

    gc.collect()
    before = shared_bytes()
    for worker_type in ("threads", "processes"):
        (batch,) = Loader(Calling(5, lambda _: np.ones(100_000)), 10**12, worker_type=worker_type)
        assert batch.shape == (5, 100_000)
    assert batch.nbytes <= shared_bytes() - before < 2 * batch.nbytes


def test_our_own_workers_are_kept_until_the_dataset_changes(image_folder):
    def workers():
        return {child.pid for child in multiprocessing.active_children()} - others

    others = {child.pid for child in multiprocessing.active_children()}
    dataset = training_set(image_folder)
    loader, twin = (Loader(dataset, 4, seed=0, num_workers=count) for count in (5, 0))
    assert torch.equal(images(loader), images(twin))
    first = workers()
    assert torch.equal(images(loader), images(twin))
    assert workers() == first != set()
    dataset.transform.transforms[0].size = 9, 9
    assert torch.equal(images(loader), images(twin))
    assert not workers() & first
    del loader
    assert not workers()


@pytest.mark.slow
def test_output_start_methods_and_limits(image_folder, tmp_path):
    code = """
        import multiprocessing, os, resource, sys
        import numpy as np
        from fastvision import datasets, machine, transforms as T
        from fastvision.loaders import Loader

        class Own:
            def __len__(self):
                return 400

            def __getitem__(self, index):
                print("loaded") if index < 5 else None
                return np.full(20_000, index), __name__

        def total(loader):
            return sum(int(rows[:, 0].sum()) for rows, _ in loader)

        if __name__ == "__main__":
            resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
            allowed, machine.allowed_cpus = machine.allowed_cpus, lambda: set(range(192))
            many, more = Loader(Own(), 1), Loader(Own(), 1)
            assert many.num_workers == 192 or machine.cpu_quota()
            running = iter(many)
            next(running)
            assert total(more) == total(running) == 79800
            machine.allowed_cpus = allowed
            del running

            used = int(open("/proc/self/statm").read().split()[0]) * 4096
            resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, resource.RLIM_INFINITY))
            folder = datasets.ImageFolder(sys.argv[1], T.Compose([T.CenterCrop(99), T.ToArray()]))
            for kind in ("threads", "processes"):
                loader = Loader(folder, 5, num_workers=2, worker_type=kind, cache_mb=9000)
                assert sum(len(rows) for rows, _ in loader) == 24
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

            multiprocessing.set_start_method("spawn")
            assert next(iter(Loader(Own(), 5, num_workers=1)))[1][0] == "__mp_main__"
            unpicklable = Own()
            unpicklable.step = lambda: None
            assert next(iter(Loader(unpicklable, 5)))[1][0] == "__main__"
    """
    output = run(code, tmp_path, image_folder, environment={"PYTHONUNBUFFERED": ""})
    assert output.count("loaded") == 20
