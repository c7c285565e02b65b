"""Epochs, sharding and samplers."""

import itertools
import random

import pytest
import torch
from torch.utils import data

from fastvision.loaders import Loader
from tests.loaders.common import Draws, flat, indices, on_ranks, pairs


def test_each_pass_is_a_new_epoch_and_set_epoch_wins():
    loader = Loader(Draws(20), 4, True, seed=1)
    epochs = [pairs(loader) for _ in range(3)]
    assert all(sorted(index for index, _ in flat(epoch)) == list(range(20)) for epoch in epochs)
    assert len({tuple(index for index, _ in flat(epoch)) for epoch in epochs}) == 3
    assert len({draw for epoch in epochs for _, draw in flat(epoch)}) == 60
    for epoch in (1, 1, 2, 0):
        early = iter(loader)  # as Lightning does
        loader.sampler.set_epoch(epoch)
        assert pairs(early) == epochs[epoch]
    next(iter(loader))
    assert pairs(loader) == epochs[2]


def test_neighbouring_seeds_and_epochs_differ():
    later = Loader(Draws(20), 4, True, seed=0)
    later.set_epoch(1)
    assert pairs(later) != pairs(Loader(Draws(20), 4, True, seed=1))


def test_without_a_seed_it_follows_torch():
    torch.manual_seed(3)
    first, second = (pairs(Loader(Draws(20), 4, True)) for _ in range(2))
    torch.manual_seed(3)
    assert pairs(Loader(Draws(20), 4, True)) == first != second


def test_repeated_indices_get_different_augmentations():
    assert len({draw for _, draw in flat(pairs(Loader(Draws(3), 4, sampler=[1] * 8)))}) == 8


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("drop_last", [False, True])
def test_shards_are_disjoint_complete_and_in_step(shuffle, drop_last):
    for count, batch_size, world_size in itertools.product(range(12, 26), (1, 2, 3), (1, 2, 4)):
        loaders = on_ranks(world_size, Draws(count), batch_size, shuffle, drop_last=drop_last)
        shards = [indices(loader) for loader in loaders]
        assert {len(shard) for shard in shards} == {len(loader) for loader in loaders} == {len(loaders[0])}
        seen, sizes = flat(flat(shards)), {len(batch) for batch in flat(shards)}
        dropped = count % (batch_size * world_size) if drop_last or (shuffle and batch_size == 1) else 0
        assert len(seen) == len(set(seen)) == count - dropped
        assert sizes == {batch_size} if drop_last else 1 <= min(sizes) <= max(sizes) <= max(batch_size, 2)


def test_ranks_see_what_one_process_would():
    shards = [pairs(loader) for loader in on_ranks(3, Draws(34), 2, True, seed=7)]
    alone = pairs(Loader(Draws(34), 6, True, seed=7))
    assert [sorted(flat(step)) for step in zip(*shards, strict=True)] == [sorted(batch) for batch in alone]


def test_too_few_samples_for_the_ranks():
    with pytest.raises(ValueError, match="3 samples are too few for 4 ranks"):
        next(iter(Loader(Draws(3), 2, rank=0, world_size=4)))


class PythonShuffle:
    def __len__(self):
        return 21

    def __iter__(self):
        return iter(random.sample(range(21), 21))


@pytest.mark.parametrize(
    "sampler",
    [data.RandomSampler(range(21)), data.WeightedRandomSampler(range(1, 22), 21, replacement=False), PythonShuffle()],
    ids=lambda sampler: type(sampler).__name__,
)
def test_a_random_sampler_is_sharded_once(sampler):
    for options in ({"batch_size": 4, "sampler": sampler}, {"batch_sampler": data.BatchSampler(sampler, 3, False)}):
        loaders = on_ranks(2, Draws(21), **options)
        states = torch.get_rng_state(), random.getstate()
        shards = [indices(loader) for loader in loaders]
        assert sorted(flat(flat(shards))) == list(range(21))
        assert len(shards[0]) == len(shards[1]) == len(loaders[0])
        assert indices(loaders[0]) != shards[0]
        assert torch.equal(states[0], torch.get_rng_state())
        assert states[1] == random.getstate()


def test_a_sampler_that_shards_itself_is_left_alone():
    draws = []
    for rank in range(2):
        sampler = data.DistributedSampler(range(20), 2, rank)
        loader = Loader(Draws(20), 4, sampler=sampler, rank=rank, world_size=2)
        sampler.set_epoch(5)
        expected, seen = list(sampler), flat(pairs(loader))
        assert [index for index, _ in seen] == expected
        assert flat(indices(loader)) != expected
        draws += [draw for _, draw in seen]
    assert len(set(draws)) == 20


def test_an_endless_sampler():
    batches = itertools.islice(Loader(Draws(3), 2, sampler=itertools.cycle(range(3))), 3)
    assert indices(batches) == [[0, 1], [2, 0], [1, 2]]


def test_resuming_on_other_ranks():
    before, after = on_ranks(2, Draws(41), 4, True, seed=2), on_ranks(3, Draws(41), 2, True)
    seen = [pairs(itertools.islice(loader, 2)) for loader in before]
    for loader in after:
        loader.load_state_dict(before[1].state_dict())
        seen.append(pairs(loader))
    assert sorted(flat(flat(seen))) == sorted(flat(pairs(Loader(Draws(41), 4, True, seed=2))))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"num_workers": -1},
        {"rank": 1},
        {"rank": 2, "world_size": 2},
        {"sampler": [0], "shuffle": True},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"output": "jax"},
        {"timeout": -1},
    ],
    ids=str,
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Loader(Draws(4), **options)
