"""channels_last is invisible unless it is asked for."""

import copy

import pytest
import pytorch_lightning as pl
import torch
import torchvision
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from fastvision import train
from tests.train.common import QUIET, Small, assert_same_weights, lightnings_hints, ours, stock, tensors

pytestmark = lightnings_hints


class Layouts(TorchDispatchMode):
    """Whether each convolution of a whole batch got channels_last. A hook would turn the default off."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function is torch.ops.aten.convolution.default and len(arguments[0]) == 8:
            self.seen.add(not (arguments[0].is_contiguous() and arguments[1].is_contiguous()))
        return function(*arguments, **options or {})


class Viewing(pl.LightningModule):
    """Everything in it would break in channels_last."""

    def __init__(self, *extra, optimizer=lambda weights: torch.optim.AdamW(weights, 0.01, fused=True)):
        super().__init__()
        torch.manual_seed(0)
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), *extra, nn.Conv2d(4, 3, 3, bias=False))
        self.features[0].bias.requires_grad_(False)  # BatchNorm leaves it only rounding errors, which Adam magnifies
        self.make_optimizer = optimizer

    def training_step(self, batch):
        images = batch[0].clone().requires_grad_()
        loss = nn.functional.cross_entropy(self.features(images).view(8, -1), batch[1])
        weight = self.features[0].weight
        gradients = torch.autograd.grad(loss, [images, weight], create_graph=True)
        return loss + sum(each.view(-1).square().mean() for each in (*gradients, weight))

    def configure_optimizers(self):
        return self.make_optimizer([weight for weight in self.parameters() if weight.requires_grad])


def trained(make, module, **options):
    with Layouts() as layouts:
        make(**{"max_epochs": 1} | options).fit(module, DataLoader(tensors(), 8))
    return layouts.seen


@pytest.mark.parametrize("options", [{}, {"optimizer": lambda weights: torch.optim.LBFGS(weights, 0.01, max_iter=2)}])
def test_the_default_gives_stocks_result(options):
    expected, got = Viewing(**options), Viewing(**options)
    assert trained(stock, expected) == {False}
    assert True in trained(ours, got)
    assert_same_weights(got, expected, atol=1e-4)
    assert trained(ours, Viewing(), channels_last=False) == {False}


class Own(nn.Module):
    def forward(self, features):
        return features.view(-1).view(features.shape)


def hooked():
    layer = nn.Identity()
    layer.register_forward_hook(lambda _, __, output: output.view(-1).view(output.shape))
    return layer


@pytest.mark.parametrize("layer", [Own, hooked, nn.Dropout], ids=["own code", "a hook", "a failed trial"])
def test_the_default_is_off_where_it_could_show(layer):
    expected = Viewing(layer())
    trained(stock, expected)
    got = Viewing(layer())
    assert trained(ours, got) == {False}
    assert_same_weights(got, expected, atol=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda part, images: checkpoint(part, images, use_reentrant=False),
        lambda part, images: part(images) + torch.vmap(part)(images[:, None])[:, 0],
    ],
    ids=["activation checkpointing", "vmap"],
)
def test_a_part_that_torch_calls_in_its_own_way(call):
    class Calling(Small):
        def __init__(self):
            super().__init__()
            frozen = torchvision.models.convnext.CNBlock(3, 1.0, 0.0).requires_grad_(False)
            self.part = nn.Sequential(nn.Conv2d(3, 3, 1), frozen)

        def training_step(self, batch):
            return super().training_step((call(self.part, batch[0]), batch[1]))

    expected, got = Calling(), Calling()
    trained(stock, expected)
    trained(ours, got)
    assert_same_weights(got, expected)


def test_a_copy_made_during_training_has_no_hooks():
    class Copying(pl.Callback):
        def on_train_batch_end(self, trainer, module, *_):
            self.copy = copy.deepcopy(module.features)

    copying = Copying()
    trained(ours, Viewing(), callbacks=copying)
    assert not copying.copy._forward_hooks


@pytest.mark.parametrize(("first", "second"), [(None, True), (True, None)])
def test_optimizer_state_follows_the_weights_layout(first, second, tmp_path):
    def fused():
        module = Small()
        module.configure_optimizers = lambda: torch.optim.AdamW(module.parameters(), 0.01, fused=True)
        return module

    expected, got, saver = fused(), fused(), pl.callbacks.ModelCheckpoint(tmp_path)
    trained(stock, expected, max_epochs=2)
    trained(ours, fused(), channels_last=first, callbacks=saver, enable_checkpointing=True)
    trainer = ours(max_epochs=2, channels_last=second)
    trainer.fit(got, DataLoader(tensors(), 8), ckpt_path=saver.best_model_path)
    assert_same_weights(got, expected)
    weight = got.network[0].weight
    assert weight.is_contiguous()
    assert trainer.optimizers[0].state[weight]["exp_avg"].is_contiguous()


def test_asking_for_it_names_what_it_breaks():
    assert trained(ours, Small(), channels_last=True) == {True}
    with pytest.raises(RuntimeError, match="channels_last=False"):
        trained(ours, Viewing(), channels_last=True)
    model = Small().network
    with pytest.raises(ValueError, match="LBFGS"):
        train.fit(model, [], loss=abs, optimizer=torch.optim.LBFGS, channels_last=True, **QUIET)
    assert model[0].weight.is_contiguous()
