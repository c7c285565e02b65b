"""Metrics and collectives on ranks whose shares differ. The oracles are one process, and stock DDP."""

import warnings

import pytest
import pytorch_lightning as pl
import torch
import torchmetrics
from torch.utils.data import DataLoader

from fastvision.loaders import Loader
from tests.train.common import Recorder, lightnings_hints, ours, stock
from tests.train.test_data import Stream

pytestmark = [lightnings_hints, pytest.mark.slow]


class Logging(Recorder):
    def __init__(self):
        super().__init__()
        self.means, self.kept = torch.nn.ModuleList(torchmetrics.MeanMetric() for _ in range(2)), {}

    def step(self, stage, batch, loader=0):
        values = batch.float()
        self.kept.setdefault(stage, []).append(values)
        self.log(f"{stage}_mean", values.mean(), on_epoch=True, on_step=False)
        self.log(f"{stage}_synced", values.mean(), on_epoch=True, on_step=False, sync_dist=True)
        for name in ("sum", "min", "max"):
            self.log(f"{stage}_{name}", getattr(values, name)(), on_epoch=True, on_step=False, reduce_fx=name)
        if 3 in batch:
            self.log(f"{stage}_rare", 1.0, on_epoch=True, on_step=False)

    def end(self, stage):
        mean = torch.cat(self.kept.pop(stage)).mean()
        self.log(f"{stage}_end", mean)
        self.log(f"{stage}_end_synced", mean, sync_dist=True)

    def training_step(self, batch):
        self.step("train", batch)
        return self.weight * 1

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.step("val", batch)
        self.means[dataloader_idx].update(batch)
        self.log("torchmetrics", self.means[dataloader_idx])

    def on_train_epoch_end(self):
        self.end("train")

    def on_validation_epoch_end(self):
        self.end("val")


class Watching(pl.callbacks.EarlyStopping):
    """It sees what monitors see."""

    def on_train_epoch_end(self, trainer, module):
        self.seen = {name: float(value) for name, value in trainer.callback_metrics.items()}


class LoggingCallback(pl.Callback):
    def on_validation_epoch_end(self, trainer, module):
        module.log("from_callback", torch.cat(module.kept["val"]).mean())


@pytest.mark.parametrize(("kind", "size"), [(DataLoader, 4), (DataLoader, 1), (Loader, 4)])
def test_all_that_is_logged_for_an_epoch_is_that_of_one_process(kind, size, on_two_ranks):
    def logged(make, kind):
        watching, squares = Watching("train_end"), [number**2 for number in range(9)]
        trainer = make(max_epochs=2, callbacks=[watching, LoggingCallback()])
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "It is recommended to use `self.log")
            trainer.fit(Logging(), kind([*squares, 3, 5], 4), [kind(squares, size), kind(range(5), size)])
        results = make().validate(Logging(), kind(range(11), size), verbose=False)
        return watching.seen, results[0], getattr(trainer, "history", None)

    expected, expected_result, _ = logged(stock, DataLoader)
    for seen, result, history in on_two_ranks(lambda: logged(ours, kind)):
        assert seen == pytest.approx(expected)
        assert result == pytest.approx(expected_result)
        assert history[1] == pytest.approx(expected | {"epoch": 1})


def test_rank_zero_only_stays_rank_zeros_and_no_warning_is_hidden(on_two_ranks):
    class Alone(Recorder):
        def on_validation_epoch_end(self):
            self.log("own", float(self.global_rank), rank_zero_only=True)

    def logged():
        filters = list(warnings.filters)
        (result,) = ours().validate(Alone(), DataLoader(range(4)), verbose=False)
        assert not [rule for rule in warnings.filters if rule not in filters and "self.log" in str(rule)]
        return result["own"]

    assert on_two_ranks(logged) == [0, 1]


class Gathering(Recorder):
    def on_validation_epoch_end(self):
        self.gathered = self.all_gather(torch.cat(self.evaluated))


@pytest.mark.parametrize(("count", "size"), [(11, 4), (9, 4), (11, 1), (1, 2), (12, 4)])
def test_all_gather_gives_what_stock_ddp_gives(count, size, on_two_ranks):
    def gathered(make):
        module = Gathering()
        make().validate(module, DataLoader(torch.arange(2.0 * count).view(count, 2), size), verbose=False)
        return module.gathered.tolist()

    for expected, got in on_two_ranks(lambda: (gathered(stock), gathered(ours))):
        assert got == expected


def test_all_gather_passes_gradients_and_refuses_other_shapes(on_two_ranks):
    class Uneven(Recorder):
        def on_train_start(self):
            own = torch.ones(2 - self.global_rank, requires_grad=True)
            self.all_gather(own, sync_grads=True).sum().backward()
            self.gradient = own.grad.tolist()
            with pytest.raises(ValueError, match="Only their first dimension"):
                self.all_gather(torch.ones(1, 1 + self.global_rank))

    def gradient():
        module = Uneven()
        ours(max_steps=1).fit(module, DataLoader(range(2)))
        return module.gradient

    assert on_two_ranks(gradient) == [[4, 2], [2]]


def test_collectives_in_a_step_that_only_some_ranks_take(on_two_ranks):
    class InStep(Recorder):
        def validation_step(self, batch):
            mean = self.trainer.strategy.reduce(batch.float().mean())
            self.evaluated.append((self.all_gather(batch).tolist(), self.all_gather(batch[0]).tolist(), float(mean)))

    def seen():
        module = InStep()
        ours().validate(module, DataLoader(range(3)), verbose=False)
        ours().validate(module, DataLoader(Stream(0, 1)), verbose=False)
        return module.evaluated

    together = ([[0], [1]], [0, 1], 0.5)
    assert on_two_ranks(seen) == [[together, ([[2], [2]], [2, 2], 2)], [together, ([[0], [0]], [0, 0], 0)]]


def test_values_that_a_program_writes_to_callback_metrics():
    class Writing(pl.Callback):
        def on_train_epoch_start(self, trainer, module):
            trainer.callback_metrics.update(score=0.5, curve=torch.ones(3), note="text")

    trainer = ours(max_epochs=1, callbacks=Writing())
    trainer.fit(Recorder(), DataLoader(range(4), 2))
    assert trainer.history == [{"epoch": 0, "score": 0.5}]
