"""What becomes of the user's loaders."""

import warnings
from itertools import product

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import CombinedLoader
from torch.utils import data
from torch.utils.data import DataLoader

from fastvision import train, transforms
from fastvision.datasets import ImageFiles
from fastvision.loaders import Loader
from fastvision.train.lightning import loaders, sharding
from tests.train.common import (
    QUIET,
    Recorder,
    Small,
    assert_same_weights,
    lightnings_hints,
    lists,
    ours,
    small_set,
    stock,
    tensors,
)

pytestmark = lightnings_hints
slow = pytest.mark.slow


def rank():
    return torch.distributed.get_rank()


def test_in_one_process_a_dataloader_is_untouched_and_draws_as_in_stock():
    seen = []
    for make in (stock, ours):
        torch.manual_seed(0)
        given = {name: DataLoader(range(16), 4, shuffle=True) for name in "ab"}
        trainer, module = make(max_epochs=2), Recorder()
        trainer.fit(module, given, DataLoader(range(4)))
        assert trainer.train_dataloader["a"] is given["a"]
        seen.append(([lists(batch.values()) for batch in module.trained], float(torch.rand(()))))
    assert seen[0] == seen[1]


def test_only_a_dataloader_of_our_own_parts_becomes_a_loader(image_folder):
    class Own(DataLoader):
        pass

    plain, with_lambda = small_set(image_folder), small_set(image_folder)
    with_lambda.dataset.target_transform = lambda label: label
    given = [
        DataLoader(plain, 8, True),
        DataLoader(plain, 8, True),
        DataLoader(with_lambda, 8),
        Own(plain, 8),
        DataLoader(plain, 8, collate_fn=lambda samples: data.default_collate(samples)),
        DataLoader(plain, 8, sampler=list(range(24))),
    ]
    trainer, module = ours(max_epochs=1), Recorder()
    trainer.fit(module, given)
    assert [type(loader) for loader in trainer.train_dataloader[:2]] == [Loader, Loader]
    assert trainer.train_dataloader[2:] == given[2:]
    first, second = ([batch[number][1].tolist() for batch in module.trained] for number in (0, 1))
    assert first != second


@pytest.mark.parametrize("drop_last", [False, True])
def test_samples_are_dealt_once_each_in_equal_numbers_of_batches(drop_last):
    for count, size, ranks in product(range(4, 40), (2, 3, 8), (2, 3, 4)):
        dealt = sharding.deal_samples(range(count), size, ranks, drop_last)
        kept = count - count % (size * ranks) * drop_last
        assert [[index for batch in own for index in batch] for own in dealt] == [
            list(range(number, kept, ranks)) for number in range(ranks)
        ]
        assert len(set(map(len, dealt))) == 1
        assert all(0 < len(batch) <= size for own in dealt for batch in own)


class Subclassed(DataLoader):
    def __init__(self, dataset, tag, **options):
        super().__init__(dataset, **options)
        self.tag = tag


class Backwards:
    def __init__(self):
        self.epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 23

    def __iter__(self):
        return ((self.epoch - index) % 23 for index in range(23))


KINDS = {
    "shuffled": lambda size: DataLoader(tensors(23), size, True),
    "workers": lambda size: DataLoader(tensors(23), size, True, num_workers=1, persistent_workers=True),
    "generator": lambda size: DataLoader(tensors(23), size, True, generator=torch.Generator().manual_seed(5)),
    "weighted": lambda size: DataLoader(tensors(23), size, sampler=data.WeightedRandomSampler(range(23), 15)),
    "own sampler": lambda size: DataLoader(tensors(23), size, sampler=Backwards(), drop_last=True),
    "subclass": lambda size: Subclassed(tensors(23), "tag", batch_size=size, shuffle=True),
    "single samples": lambda size: DataLoader(tensors(5), size // 4, True),
    "Loader": lambda size: Loader(tensors(23), size, True),
}


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_two_ranks_train_as_one_process_does(kind, on_two_ranks):
    """The last batch does not divide. DDP goes back to `seed_everything`'s seed, which one process does not."""

    def trained(size):
        model = Small()
        (torch.manual_seed if kind == "weighted" else pl.seed_everything)(3)
        torch.rand(5)
        loader = KINDS[kind](size)
        trainer = ours(max_epochs=3)
        trainer.fit(model, loader, DataLoader(range(9), 2))
        assert type(trainer.train_dataloader) is type(loader)
        assert trainer.train_dataloader.batch_size == loader.batch_size
        assert trainer.train_dataloader.dataset is loader.dataset
        return model.state_dict()

    alone = trained(8)
    assert (alone["network.0.weight"] - Small().network[0].weight).abs().max() > 1e-3
    for weights in on_two_ranks(lambda: trained(4)):
        assert_same_weights(weights, alone)


@slow
def test_ranks_that_were_seeded_differently_share_each_loaders_own_order(on_two_ranks):
    class Peeking(Recorder):
        def on_train_epoch_start(self):
            if self.global_rank == 0:
                next(iter(self.trainer.train_dataloader["a"]))

    def seen():
        torch.manual_seed(rank())
        both = CombinedLoader({name: DataLoader(range(21), 4, True) for name in "ab"})
        ours(max_epochs=1).fit(Recorder(), both)
        module = Peeking()
        ours(max_epochs=1).fit(module, both)  # which now holds what the first trainer prepared
        return [torch.cat([batch[name] for batch in module.trained]).tolist() for name in "ab"]

    (first_a, first_b), (second_a, second_b) = on_two_ranks(seen)
    assert sorted(first_a + second_a) == sorted(first_b + second_b) == list(range(21))
    assert first_a != first_b


@slow
def test_what_the_user_has_divided_stays_as_in_stock(on_two_ranks):
    def seen():
        results = []
        for make in (stock, ours):
            sampler = data.DistributedSampler(range(9), seed=1)
            for loader, options in (
                (DataLoader(range(9), 2, sampler=sampler), {}),
                (DataLoader(range(9), 2), {"use_distributed_sampler": False}),
            ):
                trainer, module = make(max_epochs=2, **options), Recorder()
                trainer.fit(module, loader)
                assert trainer.train_dataloader is loader
                results.append(lists(module.trained))
        return results

    for results in on_two_ranks(seen):
        assert results[:2] == results[2:]


@slow
def test_a_batch_samplers_batches_are_dealt_whole(on_two_ranks):
    def seen():
        module = Recorder()
        ours().validate(module, DataLoader(range(9), batch_sampler=[[0, 1, 2], [3], [4, 5]]), verbose=False)
        ours().validate(module, DataLoader(torch.arange(3), batch_size=None), verbose=False)
        with pytest.raises(ValueError, match="use_distributed_sampler=False"):
            ours().validate(module, DataLoader(range(9), batch_sampler=[[rank()], [5]]))
        return lists(module.evaluated)

    assert on_two_ranks(seen) == [[[0, 1, 2], [4, 5], 0, 2], [[3], 1]]


def overfitted(make, kind):
    module, trainer = Recorder(), make(max_epochs=2, overfit_batches=2)
    trainer.fit(module, kind(range(20), 2, True))
    assert trainer.overfit_batches == 2
    return lists(module.trained)


@pytest.mark.parametrize("kind", [DataLoader, Loader])
@pytest.mark.parametrize("is_divided", [False, pytest.param(True, marks=slow)])
def test_overfit_batches(kind, is_divided, request):
    def both():
        return overfitted(stock, DataLoader), overfitted(ours, kind)

    for expected, seen in request.getfixturevalue("on_two_ranks")(both) if is_divided else [both()]:
        assert seen == expected


class Writer(pl.callbacks.BasePredictionWriter):
    def __init__(self):
        super().__init__("batch_and_epoch")
        self.batches = []

    def write_on_batch_end(self, trainer, module, prediction, indices, *_):
        self.batches.append(indices)
        assert (prediction - 100).tolist() == indices

    def write_on_epoch_end(self, trainer, module, predictions, indices):
        self.epoch = indices


def written(make, kind):
    writer = Writer()
    make(callbacks=writer).predict(Recorder(), [kind(range(100, 107), 2), kind(range(100, 101), 2)])
    return writer.batches, writer.epoch


@pytest.mark.parametrize("kind", [DataLoader, Loader])
def test_a_prediction_writer_gets_its_indices(kind):
    assert written(ours, kind) == written(stock, DataLoader)


@slow
@pytest.mark.parametrize("kind", [DataLoader, Loader])
def test_a_prediction_writer_gets_its_indices_on_each_rank(kind, on_two_ranks):
    first, second = on_two_ranks(lambda: written(ours, kind))
    assert first == ([[0, 1], [4, 5], [0]], [[[0, 1], [4, 5]], [[0]]])
    assert second == ([[2, 3], [6]], [[[2, 3], [6]], []])


@slow
def test_a_rank_without_predictions_still_runs_its_hooks(on_two_ranks):
    class Gathering(Recorder):
        def on_predict_epoch_end(self):
            self.ranks = self.all_gather(torch.tensor(self.global_rank)).tolist()

    def ranks():
        module = Gathering()
        ours().predict(module, DataLoader(range(2), 4))
        return module.ranks

    assert on_two_ranks(ranks) == [[0, 1]] * 2


def test_a_dataloader_from_a_hook_may_have_positional_arguments():
    class Own(Recorder):
        def predict_dataloader(self):
            return DataLoader(range(3), 2)

    assert lists(ours().predict(Own())) == [[0, 1], [2]]


class Stream(data.IterableDataset):
    def __init__(self, *lengths):
        self.lengths = lengths

    def __iter__(self):
        return iter(range(self.lengths[rank()]))


class SizedStream(Stream):
    def __len__(self):
        return 8


@slow
def test_streams_of_different_lengths_end_together_or_raise(on_two_ranks):
    def steps():
        module, trainer = Recorder(), ours(max_epochs=2, num_sanity_val_steps=0)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            trainer.fit(module, DataLoader(Stream(8, 4), 2), DataLoader(Stream(2, 6), 2))
        assert any("shortest" in str(warning.message) for warning in caught) == (rank() == 0)
        for stream, options in (
            (Stream(4, 0), {}),
            (SizedStream(8, 4), {}),
            (Stream(2, 8), {"limit_train_batches": 3}),
        ):
            with pytest.raises(ValueError, match="ran out before the others"):
                ours(max_epochs=1, **options).fit(Recorder(), DataLoader(stream, 2))
        with pytest.raises(ValueError, match=r"have \[2, 3\] batches"):
            ours(max_epochs=1, use_distributed_sampler=False).fit(Recorder(), DataLoader(range(2 + rank())))
        return trainer.global_step, len(module.evaluated)

    assert on_two_ranks(steps) == [(4, 2), (4, 6)]


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=slow)])
def test_predictions_keep_their_paths(image_folder, tmp_path, processes):
    (tmp_path / "bad.jpg").write_bytes(b"not an image")
    paths = sorted(map(str, image_folder.glob("ant/*")))
    steps = transforms.Compose([transforms.CenterCrop(4), transforms.ToTensor()])
    expected = torch.stack([image for image, _ in ImageFiles(paths, steps)]).flatten(1)
    loader = Loader(
        ImageFiles([*paths[:3], tmp_path / "bad.jpg", *paths[3:]], steps), 1 + (processes == 1), on_error="drop"
    )
    outputs, names = zip(*train.predict(torch.nn.Flatten(), loader, num_processes=processes, **QUIET), strict=True)
    assert [name for batch in names for name in batch] == paths
    assert torch.cat(outputs).equal(expected)
    assert list(loader.statistics.skipped) == [3]


def test_a_lightning_module_gets_paths_from_predict_unless_it_returns_them():
    class Doubling(Recorder):
        def predict_step(self, batch):
            return 2 * batch[0]

    loader = DataLoader([(1, "a.jpg"), (2, "b.jpg")], 2)
    ((output, paths),) = train.predict(Doubling(), loader, **QUIET)
    assert (output.tolist(), paths) == ([2, 4], ["a.jpg", "b.jpg"])
    assert lists(ours().predict(Doubling(), loader)) == [[2, 4]]
    assert train.predict(Recorder(), loader, **QUIET)[0][0].tolist() == [1, 2]


def test_on_a_gpu_a_loader_delivers_there_unless_a_hook_moves_batches(monkeypatch):
    class Moving(Recorder):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            return batch

    devices, trainer = [], ours()
    monkeypatch.setattr(Loader, "with_device", lambda loader, device: devices.append(device) or loader)
    monkeypatch.setattr(type(trainer.strategy), "root_device", torch.device("cuda", 1))
    for module, expected in ((Moving(), []), (Recorder(), [torch.device("cuda", 1)])):
        trainer.strategy.connect(module)
        loaders.Loaders(trainer, None, 0).prepare(None, Loader(range(4)), False, "train")
        assert devices == expected
