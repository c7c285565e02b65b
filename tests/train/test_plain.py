"""A plain nn.Module. The oracle is a loop written by hand."""

from collections import namedtuple

import pytest
import torch
from torch.optim import SGD, lr_scheduler
from torch.utils.data import DataLoader

from fastvision import train
from tests.train.common import QUIET, Small, assert_same_weights, lightnings_hints, network, ours, tensors

pytestmark = lightnings_hints
LOSS = torch.nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 3.0]))
Sample = namedtuple("Sample", "number photo kind")


def by_hand(schedule=None, each_step=False):
    model = network()
    optimizer = SGD(model.parameters(), 0.05)
    scheduler = schedule and schedule(optimizer)
    for _ in range(2):
        for images, labels in DataLoader(tensors(), 8):
            optimizer.zero_grad()
            LOSS(model(images), labels).backward()
            optimizer.step()
            if each_step:
                scheduler.step()
        if scheduler and not each_step:
            scheduler.step()
    return model


def fitted(samples, **options):
    model = network()
    optimizer = SGD(model.parameters(), 0.05)
    result = train.fit(model, DataLoader(samples, 8), loss=LOSS, optimizer=optimizer, max_epochs=2, **QUIET | options)
    return model, result


@pytest.mark.parametrize(
    ("sample", "fields"),
    [
        (lambda image, label: (image, label, "a.jpg"), {}),
        (lambda image, label: {"id": 7, "label": label, "image": image}, {}),
        (lambda image, label: {"pixel_values": image, "labels": label}, {}),
        (lambda image, label: {"photo": image, "mask": image, "y": label}, {"inputs": "photo", "targets": "y"}),
        (lambda image, label: Sample(7, image, label), {"inputs": "photo", "targets": 2}),
    ],
)
def test_batches_with_names_and_extra_fields(sample, fields):
    samples, expected = [sample(*pair) for pair in tensors()], by_hand()
    model, result = fitted(samples, **fields)
    assert_same_weights(model, expected)
    assert result.history[0].keys() == {"epoch", "train_loss", "train_accuracy"}
    images, labels = tensors().tensors
    (metrics,) = train.test(model, DataLoader(samples, 24), loss=LOSS, verbose=False, **fields, **QUIET)
    assert metrics["test_loss"] == pytest.approx(LOSS(expected(images), labels).item(), abs=1e-5)
    outputs = train.predict(model, DataLoader(samples, 5), **fields, **QUIET)
    torch.testing.assert_close(torch.cat(outputs), expected(images))


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"image": 0, "mask": 0, "label": 0}, r"\['image', 'mask', 'label'\].*targets="),
        ({"photo": 0, "label": 0}, "inputs="),
        (0, r"\(inputs, targets\)"),
    ],
)
def test_an_unclear_batch_is_refused(sample, message):
    with pytest.raises(ValueError, match=message):
        fitted([sample])


@pytest.mark.parametrize(
    ("schedule", "interval", "each_step"),
    [
        (lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=6), None, True),
        (lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=2), None, False),
        (lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 6), "step", True),
        (lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 6), None, False),
    ],
)
def test_schedulers(schedule, interval, each_step):
    model, _ = fitted(tensors(), scheduler=schedule, scheduler_interval=interval)
    assert_same_weights(model, by_hand(schedule, each_step))


def test_a_plateau_is_of_the_training_loss_if_there_is_no_validation():
    made = []
    _, result = fitted(
        tensors(), scheduler=lambda optimizer: made.append(lr_scheduler.ReduceLROnPlateau(optimizer)) or made[0]
    )
    assert made[0].best == pytest.approx(min(epoch["train_loss"] for epoch in result.history))


def test_a_checkpoint_loads_into_the_module_and_resumes(tmp_path):
    model, result = fitted(tensors(), default_root_dir=tmp_path, enable_checkpointing=True, max_steps=3)
    other = network()
    other.load_state_dict(torch.load(result.checkpoint_path)["state_dict"])
    assert_same_weights(other, model, atol=0)
    assert_same_weights(fitted(tensors(), ckpt_path=result.checkpoint_path)[0], by_hand())


def test_a_trainer_remembers_the_loss():
    trainer = ours(max_epochs=1)
    trainer.fit(network(), DataLoader(tensors(), 8), loss=LOSS, optimizer=SGD)
    assert trainer.validate(dataloaders=DataLoader(tensors(), 8), verbose=False)[0].keys() == {
        "val_loss",
        "val_accuracy",
    }


def test_bad_arguments():
    with pytest.raises(TypeError, match="loss= and optimizer="):
        train.fit(network(), [])
    with pytest.raises(ValueError, match="none of this module's"):
        train.fit(network(), [], loss=abs, optimizer=SGD(network().parameters()))
    with pytest.raises(ValueError, match="scheduler_interval='batch'"):
        fitted([], scheduler_interval="batch")
    with pytest.raises(TypeError, match="loss is for a plain"):
        train.fit(Small(), [], loss=abs)
