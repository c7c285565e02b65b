"""Samplers as real programs have them."""

import itertools
import json
import random

import numpy as np
import pytest
import torch
from timm.data.distributed_sampler import OrderedDistributedSampler, RepeatAugSampler
from torch.utils import data

from fastvision.loaders import Loader
from tests.loaders.common import Calling, Draws, flat, indices, pairs

GENERATORS = {
    "python": random.Random,
    "numpy": np.random.default_rng,
    "philox": lambda seed: np.random.Generator(np.random.Philox(seed)),
    "legacy": np.random.RandomState,
    "torch": lambda seed: torch.Generator().manual_seed(seed),
}


class Shuffling:
    def __init__(self, kind, seed=0):
        self.generator = GENERATORS[kind](seed)

    def __len__(self):
        return 20

    def __iter__(self):
        if isinstance(self.generator, torch.Generator):
            return iter(torch.randperm(20, generator=self.generator).tolist())
        order = list(range(20))
        self.generator.shuffle(order)
        return iter(order)


class SeededByEpoch(Shuffling):
    def set_epoch(self, epoch):
        self.generator = random.Random(epoch)


@pytest.mark.parametrize("delivered", [5, 7])
@pytest.mark.parametrize(("sampler", "kind"), [*((Shuffling, kind) for kind in GENERATORS), (SeededByEpoch, "python")])
def test_one_with_its_own_generator_resumes(sampler, kind, delivered):
    def epochs(loader, first):
        for epoch in range(first, 3):
            loader.set_epoch(epoch)
            yield from loader

    unbroken, stopped, resumed = (
        Loader(Draws(20), batch_sampler=data.BatchSampler(sampler(kind), 4, False), seed=1, num_workers=0)
        for _ in range(3)
    )
    seen = pairs(itertools.islice(epochs(stopped, 0), delivered))
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    assert seen + pairs(epochs(resumed, 1)) == pairs(epochs(unbroken, 0))


def test_a_state_does_not_give_all_ranks_one_generator():
    first, second = (
        Loader(Draws(20), 4, sampler=Shuffling("torch", rank), shards_itself=True, rank=rank, world_size=2)
        for rank in range(2)
    )
    second.load_state_dict(first.state_dict())
    assert flat(indices(second)) == list(Shuffling("torch", 1))


def test_a_look_on_one_rank_leaves_the_shards_disjoint():
    def make(rank):
        sampler = data.RandomSampler(range(20), generator=GENERATORS["torch"](0))
        return Loader(Draws(20), 2, sampler=sampler, rank=rank, world_size=2, num_workers=0)

    first, second = make(0), make(1)
    next(iter(first))
    assert sorted(flat(indices(first) + indices(second))) == list(range(20))


class Endless(data.Sampler):
    def __iter__(self):
        return itertools.cycle(range(5))


class Unmeasured(Endless):
    def __len__(self):
        raise NotImplementedError


@pytest.mark.parametrize("sampler", [Endless, Unmeasured])
def test_one_without_a_length_in_a_batch_sampler(sampler):
    loader = Loader(Draws(5), batch_sampler=data.BatchSampler(sampler(), 3, False))
    assert indices(itertools.islice(loader, 3)) == [[0, 1, 2], [3, 4, 0], [1, 2, 3]]


def test_without_workers_it_is_read_when_dataloader_reads_it():
    def run(kind):
        settings = {"hardest": 0}

        class MultiScale:
            def __len__(self):
                return 4

            def __iter__(self):
                for size in range(4):
                    settings["size"] = size
                    yield [settings["hardest"]]

        seen = []
        for index, size in kind(
            Calling(9, lambda index: (index, settings["size"])), batch_sampler=MultiScale(), num_workers=0
        ):
            seen.append((int(index), int(size)))
            settings["hardest"] += 2
        return seen

    assert run(Loader) == run(data.DataLoader) == [(0, 0), (2, 1), (4, 2), (6, 3)]


@pytest.mark.parametrize("kind", [data.DataLoader, Loader])
def test_the_batch_sampler_may_be_changed_between_passes(kind):
    loader = kind(range(10), 2, num_workers=0)
    assert len(list(loader)) == 5
    loader.batch_sampler.batch_size, loader.batch_sampler.drop_last = 4, True
    assert [len(batch) for batch in loader] == [4] * len(loader) == [4, 4]


@pytest.mark.parametrize("sampler", [RepeatAugSampler, OrderedDistributedSampler])
def test_timms(sampler):
    def epochs(kind, **options):
        loader = kind(range(300), 32, sampler=sampler(range(300), 2, 1), num_workers=0, **options)
        for epoch in (3, 4):
            if hasattr(loader.sampler, "set_epoch"):
                loader.sampler.set_epoch(epoch)
            yield len(loader), [batch.tolist() for batch in loader]

    assert list(epochs(Loader, rank=1, world_size=2, shards_itself=True)) == list(epochs(data.DataLoader))
