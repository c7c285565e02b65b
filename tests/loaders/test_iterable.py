"""Iterable datasets, and other libraries' datasets."""

import os
import random

import datasets
import pytest
import torch
import webdataset
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from fastvision import transforms
from fastvision.datasets import ImageFolder
from fastvision.loaders import Loader
from tests.loaders.common import flat, images, indices, pairs


class Stream(IterableDataset):
    def __iter__(self):
        for index in range(21):
            yield index, random.random()


class ByWorker(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        return ((index, 0.0) for index in range(worker.id, 21, worker.num_workers))


class ByRank(IterableDataset):
    def __iter__(self):
        return ((index, 0.0) for index in range(int(os.environ["RANK"]), 20, 2))


def test_each_sample_comes_once_for_any_workers():
    expected, *others = (pairs(Loader(Stream(), 4, seed=1, num_workers=workers)) for workers in (0, 1, 3))
    assert [index for index, _ in flat(expected)] == list(range(21))
    assert others == [expected] * 2
    assert len(indices(Loader(Stream(), 4, drop_last=True))) == 5


def test_epochs_differ():
    loader = Loader(Stream(), 4, persistent_workers=True)
    assert len({draw for _ in range(3) for _, draw in flat(pairs(loader))}) == 63


def test_ranks_share_a_stream_and_stay_in_step():
    shards = [indices(Loader(Stream(), 5, rank=rank, world_size=2)) for rank in (0, 1)]
    assert len(shards[0]) == len(shards[1])
    assert sorted(flat(flat(shards))) == list(range(21))


def test_a_stream_that_shards_itself_is_not_sharded_again(monkeypatch):
    assert sorted(flat(indices(Loader(ByWorker(), 4, num_workers=3, shards_itself=True)))) == list(range(21))
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    assert flat(indices(Loader(ByRank(), 4, shards_itself=True))) == list(range(1, 20, 2))


@pytest.mark.parametrize(
    ("dataset", "options"),
    [(Stream(), {}), (ByWorker(), {"num_workers": 2}), (ByWorker(), {"shards_itself": True, "num_workers": 2})],
)
def test_resuming(dataset, options):
    whole, stopped, resumed = (Loader(dataset, 4, seed=3, **options) for _ in range(3))
    batches = iter(stopped)
    next(batches), next(batches)
    resumed.load_state_dict(stopped.state_dict())
    assert pairs(resumed) == pairs(whole)[2:]


def test_a_stream_that_asks_for_its_worker_gets_them_all():
    class Pids(IterableDataset):
        def __iter__(self):
            return iter([(os.getpid(), 0.0)] * get_worker_info().id)

    assert len(set(flat(indices(Loader(Pids(), num_workers=4))))) == 3


def test_a_stream_that_asks_late_loses_nothing():
    assert sorted(flat(indices(Loader(Stream() + ByWorker(), 4, num_workers=3)))) == sorted([*range(21)] * 2)


class Epochs(IterableDataset):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return ((10 * self.epoch + index, 0.0) for index in range(3))


@pytest.mark.parametrize("options", [{"num_workers": 0}, {}, {"persistent_workers": True}], ids=str)
def test_a_stream_keeps_its_epoch_and_can_be_read_twice(options):
    stream = Epochs()
    stream.set_epoch(7)
    loader = Loader(stream, 2, **options)
    assert flat(indices(loader)) == flat(indices(loader)) == [70, 71, 72]
    next(iter(loader))
    resumed = Loader(Epochs(), 2, **options)
    resumed.load_state_dict(loader.state_dict())
    assert indices(resumed) == [[72]]
    for set_epoch, epoch in ((loader.set_epoch, 1), (loader.set_epoch, 1), (stream.set_epoch, 2)):
        set_epoch(epoch)
        assert flat(indices(loader))[0] == 10 * epoch


def test_a_stream_that_counts_its_own_passes_in_a_persistent_worker():
    class Counting(Epochs):
        def __iter__(self):
            self.epoch += 1
            return super().__iter__()

    loader = Loader(Counting(), 3, persistent_workers=True)
    assert [indices(loader)[0][0] for _ in range(3)] == [10, 20, 30]


def test_a_hidden_epoch_that_the_user_set_last_wins():
    class Wrapping(IterableDataset):
        inner = Epochs()
        set_epoch, __iter__ = inner.set_epoch, inner.__iter__

    loader = Loader(Wrapping(), 3)
    loader.set_epoch(1)
    loader.dataset.set_epoch(5)
    assert indices(loader) == [[50, 51, 52]]


def test_default_workers_do_not_repeat_a_stream_for_a_worker_init_fn(monkeypatch):
    monkeypatch.setenv("FASTVISION_LOADER_THREADS", "2")
    loader = Loader(Stream(), 4, shards_itself=True)
    loader.worker_init_fn = random.seed  # as Lightning does
    assert flat(indices(loader)) == list(range(21))


def test_a_state_of_version_1_leaves_a_streams_generator_alone():
    class Shuffled(IterableDataset):
        generator = random.Random(0)

        def __iter__(self):
            return ((index, 0.0) for index in self.generator.sample(range(12), 12))

    loader = Loader(Shuffled(), 4)
    loader.load_state_dict({"version": 1, "seed": 5, "epoch": 0, "position": 4})
    assert flat(indices(loader)) == random.Random(0).sample(range(12), 12)[4:]


def test_a_hugging_face_stream_keeps_its_order_and_its_split():
    def rows(loader):
        return flat(batch["row"].tolist() for batch in loader)

    shuffled = datasets.Dataset.from_dict({"row": range(40)}).to_iterable_dataset(4).shuffle(seed=1, buffer_size=9)
    assert sorted(rows(Loader(shuffled.take(8), 4)) + rows(Loader(shuffled.skip(8), 4))) == list(range(40))
    shuffled.set_epoch(3)
    assert rows(Loader(shuffled, 4, num_workers=2)) == rows(DataLoader(shuffled, 4, num_workers=2))


def test_unbatched_items_that_do_not_go_round():
    with pytest.raises(ValueError, match="drop_last"):
        list(Loader(Stream(), None, rank=1, world_size=2))
    assert len(list(Loader(Stream(), None, drop_last=True, rank=0, world_size=2))) == 10


def test_what_cannot_work_is_refused():
    with pytest.raises(ValueError, match="shuffle"):
        Loader(Stream(), shuffle=True)
    with pytest.raises(TypeError, match="generator"):
        Loader(index for index in range(3))


def test_hugging_face_and_webdataset(image_folder, tmp_path):
    steps = transforms.Compose([transforms.CenterCrop(90), transforms.ToTensor()])
    samples, expected = ImageFolder(image_folder).samples, images(Loader(ImageFolder(image_folder, steps), 5))
    table = datasets.Dataset.from_dict({"image": [path for path, _ in samples]}).cast_column("image", datasets.Image())
    by_index = table.with_transform(lambda rows: {"image": list(map(steps, rows["image"]))})
    streamed = table.to_iterable_dataset().map(lambda row: {"pixels": steps(row["image"])}, remove_columns="image")
    for dataset, key in ((by_index, "image"), (streamed, "pixels")):
        assert torch.equal(torch.cat([batch[key] for batch in Loader(dataset, 5)]), expected)

    with webdataset.TarWriter(f"{tmp_path}/all.tar") as writer:
        for number, (image, label) in enumerate(ImageFolder(image_folder)):
            writer.write({"__key__": str(number), "jpg": image.file[0], "cls": label})
    shards = (
        webdataset.WebDataset(f"{tmp_path}/all.tar", shardshuffle=False).decode("pil").to_tuple("jpg").map_tuple(steps)
    )
    assert torch.equal(images(Loader(shards, 5)), expected)
