"""Generated programs, run under DataLoader and under Loader. They agree, or differ as a row of the manual says."""

import collections
import dataclasses
import itertools
import random
import re

import numpy as np
import pytest
import torch
from torch.utils import data

from fastvision.loaders import Loader
from tests.documents import CHECKOUT

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")

Pair = collections.namedtuple("Pair", "image name")
SAMPLES = {
    "number": lambda i: i,
    "tuple": lambda i: (torch.full((3, 40, 40), float(i)), i, f"file {i}", i / 4),
    "dict": lambda i: {"id": i, "views": [torch.full((2,), i), torch.ones(90, 90) * i], "flag": i % 2 == 0},
    "named": lambda i: Pair(torch.tensor([i, -i]), str(i)),
    "mixed": lambda i: (torch.tensor(i), np.arange(3) + i, np.float32(i)),
    "array": lambda i: np.full((70, 70), i),
}


class Table(data.Dataset):
    def __init__(self, count, make, bad=None):
        self.count, self.make, self.bad = count, make, bad

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if index == self.bad:
            raise KeyError(index)
        return self.make(int(index))


class BatchReads(Table):
    def __getitems__(self, indices):
        return [self.make(index + 1000) for index in indices]


class Stream(data.IterableDataset):
    def __init__(self, table, asks_for_worker, rank=0, world_size=1):
        self.table, self.asks_for_worker, self.own = table, asks_for_worker, range(rank, len(table), world_size)

    def __iter__(self):
        worker = data.get_worker_info() if self.asks_for_worker else None
        return map(self.table.__getitem__, self.own[worker.id :: worker.num_workers] if worker else self.own)


class Reversed:
    """A sampler of the user's, which changes between epochs."""

    def __init__(self, count, rank, world_size):
        self.indices = list(range(rank, count, world_size))

    def __len__(self):
        return len(self.indices)

    def __iter__(self):
        return reversed(self.indices)


@dataclasses.dataclass
class Program:
    seed: int
    sample: str
    dataset: str
    order: str
    count: int
    batch_size: int | None
    drop_last: bool
    collate: str
    workers: int
    persistent: bool
    world_size: int
    stops_after: int | None
    bad: int | None

    @classmethod
    def generated(cls, seed):
        pick = random.Random(seed).choice
        dataset = pick(["table", "table", "batch reads", "subset", "concat", "stream", "stream by worker"])
        orders = ["plain", "shuffle", "own", "random", "weighted", "distributed", "batches"]
        order = "plain" if "stream" in dataset else pick(orders)
        batch_size, workers = pick([1, 3, 4] if order == "batches" else [None, 1, 3, 4, 4]), pick([0, 0, 1, 2, 3])
        world_size = pick([1, 1, 2, 3])
        is_dealt = world_size > 1 and order not in ("own", "distributed") and "stream" not in dataset
        stays_whole = order == "shuffle" or is_dealt  # only whole epochs can be compared
        return cls(
            seed=seed,
            sample=pick(list(SAMPLES)),
            dataset=dataset,
            order=order,
            count=pick(range(12, 30)),
            batch_size=batch_size,
            drop_last=bool(batch_size) and not stays_whole and pick([False, True]),
            collate=pick(["default", "default", "list"]),
            workers=workers,
            persistent=bool(workers) and pick([False, True]),
            world_size=world_size,
            stops_after=None if stays_whole or order in ("random", "weighted") else pick([None, None, 2]),
            bad=None if stays_whole else pick([None, None, 5]),
        )

    def make_dataset(self, rank):
        table = Table(self.count, SAMPLES[self.sample], self.bad)
        if "stream" in self.dataset:
            return Stream(table, self.dataset == "stream by worker", rank, self.world_size)
        return {
            "table": table,
            "batch reads": BatchReads(self.count, table.make),
            "subset": data.Subset(BatchReads(99, table.make), range(50, 50 + self.count)),
            "concat": data.ConcatDataset([data.Subset(table, range(7)), data.Subset(table, range(7, self.count))]),
        }[self.dataset]

    def make_loader(self, kind, rank):
        dataset, generator = self.make_dataset(rank), torch.Generator().manual_seed(self.seed)
        sampler = {
            "own": lambda: Reversed(self.count, rank, self.world_size),
            "random": lambda: data.RandomSampler(dataset, generator=generator),
            "weighted": lambda: data.WeightedRandomSampler(range(1, self.count + 1), self.count, generator=generator),
            "distributed": lambda: data.DistributedSampler(dataset, self.world_size, rank, seed=self.seed),
        }.get(self.order, lambda: None)()
        positional = [self.batch_size, self.order == "shuffle", sampler, None]
        if self.order == "batches":
            batches = data.BatchSampler(
                data.RandomSampler(dataset, generator=generator), self.batch_size, self.drop_last
            )
            positional = [1, False, None, batches]
        drop_last = self.drop_last and self.order != "batches"
        collate = (lambda samples: ["collated", samples]) if self.collate == "list" else None
        stated = {}
        if kind is Loader and (self.order in ("own", "plain")):
            stated = {"shards_itself": self.order == "own" or "stream" in self.dataset}
        return kind(
            dataset, *positional, self.workers, collate, False, drop_last, persistent_workers=self.persistent, **stated
        )

    def run(self, kind, rank, workers=None):
        """What the rank sees in each of two epochs."""
        torch.manual_seed(self.seed + rank * (self.seed % 2))
        program = self if workers is None else dataclasses.replace(self, workers=workers)
        loader, epochs = program.make_loader(kind, rank), []
        for epoch in range(2):
            if self.order == "distributed":
                loader.sampler.set_epoch(epoch * (self.seed % 3))
            if self.order == "own" and epoch:
                loader.sampler.indices.pop()
            length = None if "stream" in self.dataset else len(loader)
            batches = iter(loader)
            epochs.append((length, list(itertools.islice(outcomes(batches), self.stops_after))))
            if hasattr(batches, "_shutdown_workers") and (epoch or not self.persistent):
                batches._shutdown_workers()  # left to the garbage collector, torch waits 5 s for each
        return epochs


def outcomes(batches):
    while True:
        try:
            yield next(batches)
        except KeyError:
            yield "KeyError"
        except StopIteration:
            return


def described(value, as_tensors=False):
    """Types, shapes and values, in a form that compares."""
    if isinstance(value, np.ndarray | np.generic) and as_tensors:
        value = torch.as_tensor(value)
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        return type(value).__name__, str(value.dtype), tuple(value.shape), np.asarray(value).tobytes()
    if isinstance(value, dict):
        return {key: described(part, as_tensors) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value).__name__, [described(part, as_tensors) for part in value]
    return value


def sample_ids(program, batch):
    """Every sample's first number is its index."""
    if program.collate == "list":
        samples = batch[1] if program.batch_size else [batch[1]]
        return [index for sample in samples for index in first_numbers(sample, 1)]
    return first_numbers(batch, None if program.batch_size else 1)


def first_numbers(value, rows):
    while isinstance(value, dict | list | tuple):
        value = next(iter(value.values() if isinstance(value, dict) else value))
    array = np.asarray(value)
    return array.reshape(rows or len(array), -1)[:, 0].tolist() if array.size else []


def listed(subject):
    """Fails unless the manual's table of differences has this row."""
    section = (CHECKOUT / "docs/loader.md").read_text().partition("## What differs from DataLoader")[2]
    assert subject in re.findall(r"(?m)^\| (.+?) \|", section.partition("\n## ")[0])
    return True


@pytest.mark.parametrize("seed", range(150))
def test_a_generated_program(seed, monkeypatch):
    program, ours, stock = Program.generated(seed), [], []
    repeats_a_stream = program.dataset == "stream" and program.workers > 1 and listed("A stream and several workers")
    for rank in range(program.world_size):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(program.world_size))
        ours.append(program.run(Loader, rank))
        stock.append(program.run(data.DataLoader, rank, workers=1 if repeats_a_stream else None))

    is_dealt = (
        program.world_size > 1 and program.order not in ("own", "distributed") and "stream" not in program.dataset
    )
    if not (is_dealt and listed("Several ranks")) and not (program.order == "shuffle" and listed("Random numbers")):
        as_tensors = program.sample == "array" and program.collate == "default" and listed("NumPy samples")
        assert described(ours, as_tensors) == described(stock), program
        return
    for epoch in range(2):
        seen = [index for rank in ours for batch in rank[epoch][1] for index in sample_ids(program, batch)]
        expected = [index for batch in stock[0][epoch][1] for index in sample_ids(program, batch)]
        missing = collections.Counter(expected) - collections.Counter(seen)
        may_miss = program.order == "shuffle" and (program.batch_size or 1) == 1 and listed("Several ranks")
        assert not collections.Counter(seen) - collections.Counter(expected), program
        assert missing.total() == (program.count % program.world_size if may_miss else 0), program
        assert all(length == len(batches) for length, batches in (rank[epoch] for rank in ours)), program
        assert not program.batch_size or len({rank[epoch][0] for rank in ours}) == 1, program
