"""States."""

import itertools
import json
import random

import lightning
import pytest
import torch
from torch.utils import data

from fastvision.loaders import Loader
from tests.loaders.common import Draws, flat, indices, on_ranks, pairs

ORDERS = {
    "shuffle": lambda: {"batch_size": 4, "shuffle": True},
    "batch sampler": lambda: {"batch_sampler": data.BatchSampler(data.RandomSampler(range(20)), 4, False)},
    "own generator": lambda: {
        "batch_size": 4,
        "sampler": data.RandomSampler(range(20), generator=torch.Generator().manual_seed(1)),
    },
    "distributed": lambda: {"batch_size": 4, "sampler": data.DistributedSampler(range(20), 1, 0)},
}


@pytest.mark.parametrize("delivered", [0, 2, 5, 7])
@pytest.mark.parametrize("order", ORDERS)
def test_resuming_after_the_last_batch_delivered(order, delivered):
    unbroken, first = (Loader(Draws(20), seed=9, num_workers=1, **ORDERS[order]()) for _ in range(2))
    expected = pairs(unbroken) + pairs(unbroken)
    seen = pairs(itertools.islice(itertools.chain(first, first), delivered))
    resumed = Loader(Draws(20), num_workers=0, **ORDERS[order]())
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    for epoch in range(delivered // 5, 2):
        resumed.set_epoch(epoch)
        seen += pairs(resumed)
    assert seen == expected


@pytest.mark.parametrize("by_batches", [False, True])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_resuming_on_more_ranks_drops_and_repeats_nothing(batch_size, by_batches):
    def options():
        if by_batches:
            return {"batch_sampler": data.BatchSampler(data.RandomSampler(range(19)), batch_size, False)}
        return {"batch_size": batch_size, "shuffle": True}

    whole = flat(pairs(Loader(Draws(19), seed=2, num_workers=0, **options())))
    for delivered in range(1, 18 // batch_size + 1):
        first = Loader(Draws(19), seed=2, num_workers=0, **options())
        seen, shards = pairs(itertools.islice(first, delivered)), []
        for loader in on_ranks(4, Draws(19), **options()):
            loader.load_state_dict(first.state_dict())
            shards.append(pairs(loader))
        assert sorted(flat(seen + flat(shards))) == sorted(whole)
        assert len(set(map(len, shards))) == 1


def test_a_distributed_samplers_state_resumes_on_more_ranks():
    def make(rank, world_size):
        sampler = data.DistributedSampler(range(24), world_size, rank)
        return Loader(Draws(24), 2, sampler=sampler, rank=rank, world_size=world_size, num_workers=0)

    before, after = [make(rank, 2) for rank in range(2)], [make(rank, 4) for rank in range(4)]
    seen = [indices(itertools.islice(loader, 2)) for loader in before]
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
        seen.append(indices(loader))
    assert sorted(flat(flat(seen))) == list(range(24))


def test_a_state_refuses_another_length_and_parts_for_other_ranks():
    with pytest.raises(ValueError, match="20 samples, but this one has 19"):
        Loader(Draws(19)).load_state_dict(Loader(Draws(20)).state_dict())
    two, three = (on_ranks(size, Draws(9), sampler=[1, 2], shards_itself=True)[0] for size in (2, 3))
    next(iter(two))
    three.load_state_dict(two.state_dict())
    with pytest.raises(ValueError, match="on 2 ranks"):
        next(iter(three))


class Buffered(data.IterableDataset):
    """Each worker passes its share through a shuffle buffer."""

    def __len__(self):
        return 12

    def __iter__(self):
        worker, buffer = data.get_worker_info(), []
        for index in range(worker.id, 12, worker.num_workers) if worker else range(12):
            buffer.append((index, random.random()))
            if len(buffer) > 3:
                yield buffer.pop(random.randrange(4))
        yield from buffer


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("dataset", "shuffle"), [(Draws(12), True), (Buffered(), False)], ids=["indexed", "stream"])
def test_stock_lightning_resumes(tmp_path, dataset, shuffle):
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def training_step(self, batch):
            self.seen += pairs([batch])
            return self.weight

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    def fit(checkpoint=None):
        saving = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, logger=False, callbacks=saving)
        trainer.fit(model := Model(), Loader(dataset, 4, shuffle, num_workers=0), ckpt_path=checkpoint)
        return model.seen

    unbroken = fit()
    for step in (1, 3, 4):
        assert fit(tmp_path / f"step={step}.ckpt") == unbroken[step:]


def test_a_divided_streams_state_of_version_1_goes_on_as_it_did():
    loader = Loader(Buffered(), 1, num_workers=2, shards_itself=True)
    loader.load_state_dict({"version": 1, "seed": 5, "epoch": 1, "position": 2})
    assert flat(indices(loader)) == [0, 1, 2, 3, 6, 7, 8, 9, 10, 11]


def test_a_state_of_version_1_goes_on_as_it_did():
    loader = Loader(range(12), 4, True, num_workers=0)
    loader.load_state_dict({"version": 1, "seed": 5, "epoch": 2, "position": 4})
    assert [batch.tolist() for _ in range(2) for batch in loader] == [
        [3, 11, 6, 9],
        [10, 5, 4, 7],
        [2, 6, 11, 10],
        [9, 8, 0, 5],
        [1, 3, 7, 4],
    ]
