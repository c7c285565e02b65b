"""The parts of DataLoader's protocol that generated programs do not reach."""

import inspect
import pickle
import types

import numpy as np
import pytest
import torch
from torch.utils import data

from fastvision.loaders import Loader
from tests.loaders.common import Calling, Draws, flat, indices


def test_it_takes_dataloaders_arguments_in_their_order():
    theirs = list(inspect.signature(data.DataLoader).parameters.values())
    ours = list(inspect.signature(Loader).parameters.values())
    assert [(each.name, each.kind) for each in ours[: len(theirs)]] == [(each.name, each.kind) for each in theirs]


def test_its_attributes_are_what_programs_expect():
    sampler = data.SubsetRandomSampler(range(7))
    loader = Loader(Draws(9), 2, sampler=sampler)
    assert loader.sampler is loader.batch_sampler.sampler is sampler
    assert (len(loader.batch_sampler), loader.batch_sampler.batch_size, type(loader.num_workers)) == (4, 2, int)
    assert Loader(Draws(9), None).batch_sampler is None
    assert Loader(Draws(9), batch_sampler=(batches := [[0]])).batch_sampler is batches
    assert loader.collate_fn([1, 2]).tolist() == [1, 2]
    with pytest.raises(ValueError, match="batch_size"):
        loader.batch_size = 3
    loader.collate_fn, loader.num_workers = len, 0
    assert list(loader) == [2, 2, 2, 1]


def test_its_own_samplers_show_the_next_pass():
    loader = Loader(Draws(9), 2, True, drop_last=True, num_workers=0)
    for _ in range(2):
        order, batches = list(loader.sampler), list(loader.batch_sampler)
        assert (len(loader.sampler), sorted(order)) == (9, list(range(9)))
        assert batches == indices(loader)
        assert flat(batches) == order[:8]


class HidesItsEpoch:
    _epoch = 0

    def set_epoch(self, epoch):
        self._epoch = epoch

    def __iter__(self):
        return iter([self._epoch])


def test_a_sampler_keeps_the_epoch_that_the_user_set():
    loader = Loader(Draws(9), sampler=HidesItsEpoch(), num_workers=0)
    loader.sampler.set_epoch(7)
    assert indices(loader) == indices(loader) == [[7]]
    loader.set_epoch(3)
    assert indices(loader) == [[3]]
    sampler = data.DistributedSampler(range(9), 1, 0)
    pickled = pickle.loads(pickle.dumps(Loader(Draws(9), 9, sampler=sampler, num_workers=0)))
    assert indices(pickled) != indices(pickle.loads(pickle.dumps(pickled)))
    assert type(pickle.loads(pickle.dumps(pickled.sampler.epoch))) is int


def test_a_dataset_with_indices_may_be_an_iterator_too():
    class Both(Draws):
        __iter__ = __next__ = lambda self: self

    assert indices(Loader(Both(3), 3, num_workers=0)) == [[0, 1, 2]]


class Rows:
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return torch.arange(6)[index]

    def __getitems__(self, indices):
        if 4 in indices:
            raise OSError("row 4 is damaged")
        return [10 * index for index in indices]


def test_batched_reads():
    assert next(iter(Loader(Rows(), 3, collate_fn=tuple, worker_type="threads"))) == (0, 10, 20)
    assert [batch.tolist() for batch in Loader(Rows(), 3, on_error="skip")] == [[0, 10, 20], [30, 50, 50]]
    assert [batch.tolist() for batch in Loader(Rows(), 3, on_error="drop")] == [[0, 10, 20], [30, 50]]
    by_lists = Loader(Rows(), None, sampler=data.BatchSampler(range(6), 4, False))
    assert [batch.tolist() for batch in by_lists] == [[0, 1, 2, 3], [4, 5]]


def test_a_collate_fn_may_return_none():
    assert list(Loader(Draws(4), 2, collate_fn=lambda _: None)) == [None, None]


def test_types_that_were_taught_to_default_collate(monkeypatch):
    functions = data._utils.collate.default_collate_fn_map
    monkeypatch.setitem(functions, types.SimpleNamespace, lambda batch, **_: [each.value for each in batch])
    assert list(Loader(Calling(3, lambda index: types.SimpleNamespace(value=index)), 3)) == [[0, 1, 2]]


def test_unbatched_samples_are_converted():
    ((image, label),) = Loader([(torch.zeros(3), np.arange(2))], None)
    assert torch.is_tensor(image)
    assert torch.is_tensor(label)
    assert torch.is_tensor(next(iter(Loader([np.arange(2)], None, output="torch"))))
    assert type(next(iter(Loader([torch.arange(2)], None, output="numpy")))) is np.ndarray
