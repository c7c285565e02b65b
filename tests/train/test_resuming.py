"""A resumed run ends as an unbroken one, and seeds mean what they mean in stock Lightning."""

import random
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, Dataset

from fastvision import train
from fastvision.loaders import Loader
from tests.scripts import start
from tests.train.common import (
    QUIET,
    Recorder,
    Small,
    assert_same_weights,
    lightnings_hints,
    ours,
    small_set,
    stock,
    tensors,
)

pytestmark = lightnings_hints
RELEASED = Path(__file__).with_name("checkpoints-0.1")


class Noisy(Dataset):
    def __init__(self):
        self.clean = tensors()

    def __len__(self):
        return len(self.clean)

    def __getitem__(self, index):
        image, label = self.clean[index]
        return image + torch.rand(()) + random.random() + np.random.rand(), label


KINDS = {
    "Loader": lambda folder, size: Loader(small_set(folder), size, True),
    "replaced": lambda folder, size: DataLoader(small_set(folder), size, True),
    "DataLoader": lambda folder, size: DataLoader(Noisy(), size, True),
    "workers": lambda folder, size: DataLoader(Noisy(), size, True, num_workers=1),
    "persistent": lambda folder, size: DataLoader(tensors(), size, True, num_workers=1, persistent_workers=True),
    "generator": lambda folder, size: DataLoader(Noisy(), size, True, generator=torch.Generator().manual_seed(0)),
}
WITH_WORKERS = "workers", "persistent"
STOPS = [
    ({"max_epochs": 1}, None),
    ({"max_steps": 2}, None),
    ({"max_steps": 3}, None),
    ({"max_steps": 4}, None),
    ({"max_steps": 3}, 3),
    ({"max_steps": 4}, 4),
    ({"max_steps": 4, "val_check_interval": 1}, 4),
]


def check_resuming(kind, image_folder, folder, processes):
    """An epoch has 3 steps. The second half is another program's, with other seeds."""

    def trained(seed, ckpt_path=None, **options):
        model = Small(torch.nn.Dropout(), torch.nn.BatchNorm2d(4))
        pl.seed_everything(seed)
        trainer = ours(**{"max_epochs": 3} | options)
        trainer.fit(model, KINDS[kind](image_folder, 8 // processes), DataLoader(range(4), 2), ckpt_path=ckpt_path)
        return dict(model.named_parameters()), trainer

    ends = {interval: trained(1, val_check_interval=interval)[0] for interval in (None, 1)}
    for number, (stop, every) in enumerate(STOPS):
        interval = stop.get("val_check_interval")
        saver = pl.callbacks.ModelCheckpoint(folder / str(number), every_n_train_steps=every)
        trained(1, **stop, callbacks=saver, enable_checkpointing=True)
        resumed, trainer = trained(2, saver.best_model_path, val_check_interval=interval)
        epochs = [entry["epoch"] for entry in trainer.history]
        assert epochs[-2:] == [1, 2]
        assert epochs[0] == 0 or every == 3  # saved before its epoch ended, which Lightning then counts as done
        torch.testing.assert_close(resumed, ends[interval], rtol=0, atol=1e-6, msg=f"after {stop}, saved every {every}")


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.slow] * (kind in WITH_WORKERS)) for kind in KINDS]
)
def test_a_resumed_run_ends_as_an_unbroken_one(kind, image_folder, tmp_path):
    check_resuming(kind, image_folder, tmp_path, 1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["replaced", "persistent", "generator"])
def test_a_resumed_run_of_two_ranks_ends_as_an_unbroken_one(kind, image_folder, tmp_path, on_two_ranks):
    on_two_ranks(lambda: check_resuming(kind, image_folder, tmp_path, 2))


@pytest.mark.slow
def test_a_run_resumes_on_another_number_of_ranks(tmp_path, on_two_ranks):
    def trained(size, ckpt_path=None, saves_to=None, **options):
        model, trainer = Small(), ours(max_epochs=3, **options)
        torch.manual_seed(2 if ckpt_path else 1)
        trainer.fit(model, DataLoader(tensors(), size, True), ckpt_path=ckpt_path)
        if saves_to:
            trainer.save_checkpoint(saves_to)
        return model.state_dict()

    one, two = tmp_path / "one.ckpt", tmp_path / "two.ckpt"
    trained(8, saves_to=one, max_steps=4)
    on_two_ranks(lambda: trained(4, saves_to=two, max_steps=4))
    assert_same_weights(on_two_ranks(lambda: trained(4, one))[0], trained(8))
    assert_same_weights(trained(8, two), trained(8))


class Drawing(Recorder):
    def on_train_epoch_start(self):
        if self.current_epoch == 1:
            torch.manual_seed(7)

    def training_step(self, batch, batch_idx):
        self.trained.append((float(torch.rand(())), random.random(), np.random.rand()))
        if self.current_epoch == 2:
            pl.seed_everything(batch_idx + self.global_rank)
        return self.weight * 1


def draws(make):
    pl.seed_everything(1)
    module = Drawing()
    make(max_epochs=3).fit(module, DataLoader(range(8), 2, True), DataLoader(range(4), 2))
    return module.trained


def test_the_users_seeds_act_as_in_stock():
    assert draws(ours) == draws(stock)


@pytest.mark.slow
def test_the_users_seeds_act_as_in_stock_ddp(on_two_ranks):
    for expected, got in on_two_ranks(lambda: (draws(stock), draws(ours))):
        assert got == expected


@pytest.mark.slow
def test_ranks_without_a_seed_drop_different_units(on_two_ranks):
    def first_draw():
        torch.manual_seed(2**60)  # like the seed that torch picks itself, which the caller hands to its ranks
        module = Drawing()
        ours(max_steps=1).fit(module, DataLoader(range(2)))
        return module.trained[0][0]

    assert len(set(on_two_ranks(first_draw))) == 2


def released_run(kind, size, **options):
    """The checkpoints are from this, under release 0.1 with two processes, after 4 steps."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 2), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    images, labels = tensors().tensors
    loader = kind(
        torch.utils.data.TensorDataset(images * torch.tensor([1, 30, 0.03]).view(3, 1, 1), labels % 2), size, True
    )
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, fused=True)
    loss = torch.nn.CrossEntropyLoss(torch.ones(2))
    train.fit(model, loader, loss=loss, optimizer=optimizer, max_epochs=3, **QUIET | options)
    return model.state_dict()


@pytest.mark.parametrize("kind", [DataLoader, Loader])
def test_a_checkpoint_of_release_0_1_resumes_to_that_releases_weights(kind, tmp_path):
    expected = torch.load(RELEASED / f"{kind.__name__}-unbroken.pt")
    saver = pl.callbacks.ModelCheckpoint(tmp_path, every_n_train_steps=7)
    saving = {"callbacks": saver, "enable_checkpointing": True}
    assert_same_weights(released_run(kind, 8, ckpt_path=RELEASED / f"{kind.__name__}.ckpt", **saving), expected)
    assert_same_weights(released_run(kind, 8, ckpt_path=saver.best_model_path), expected)


@pytest.mark.slow
def test_a_kill_during_a_save_leaves_the_last_checkpoint(tmp_path):
    code = """
        import os, signal, pytorch_lightning as pl
        from tests.train.common import Recorder, ours

        def fsync(descriptor):
            if os.path.exists("saved/last.ckpt"):
                os.ftruncate(descriptor, 99)
                os.kill(os.getpid(), signal.SIGKILL)

        os.fsync = fsync
        saver = pl.callbacks.ModelCheckpoint("saved", filename="last", enable_version_counter=False)
        ours(max_epochs=3, callbacks=saver, enable_checkpointing=True).fit(Recorder(), range(2))
    """
    process = start(code, tmp_path)
    process.communicate()
    assert process.returncode == -9
    assert torch.load(tmp_path / "saved" / "last.ckpt")["epoch"] == 0
