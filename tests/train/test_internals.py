"""The private names of Lightning and torch that fastvision/train/lightning/internals.py relies on."""

import ast
import importlib
import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from fastvision.train.launch import shipping
from fastvision.train.lightning import internals
from tests.train.common import QUIET

ADVICE = "This version has changed a private name. Adapt internals.py, and the bounds in pyproject.toml."
PARAMETERS = {
    "prepare loader": ["dataloader", "shuffle", "mode"],
    "start training epoch": ["data_fetcher"],
    "train on next batch": ["data_fetcher"],
    "get predicted indices": ["dataloader"],
    "note SIGTERM": ["signum", "_"],
}
TORCH_MODULES = (
    "nn.modules.module",
    "nn.parallel.distributed",
    "utils.data.dataloader",
    "cpu",
    "_dynamo.eval_frame",
    "storage",
)
TORCH_OBJECTS = torch, torch._C, torch.nn.utils.parametrize, torch.Tensor, torch.ops.mkldnn


@pytest.fixture(params=["pytorch_lightning", pytest.param("lightning.pytorch", marks=pytest.mark.slow)])
def lightning(request):
    return importlib.import_module(request.param)


@pytest.mark.parametrize("step", internals.STEPS)
def test_the_methods_that_we_stand_in_for(step, lightning):
    trainer, (paths, name) = lightning.Trainer(**QUIET), internals.STEPS[step]
    for path in paths:
        method = getattr(attrgetter(path)(trainer), name, None)
        assert method, f"trainer.{path}.{name} is gone. {ADVICE}"
        assert list(inspect.signature(method).parameters) == PARAMETERS.get(step, []), f"{path}.{name}: {ADVICE}"


def test_every_private_attribute_still_exists(lightning):
    folder = Path(lightning.__file__).parent
    files = [
        path
        for part in ("trainer", "loops", "strategies", "core", "utilities", "overrides")
        for path in (folder / part).rglob("*.py")
    ]
    files += [Path(importlib.import_module(f"torch.{name}").__file__) for name in TORCH_MODULES]
    sources = "".join(path.read_text() for path in files)
    nodes = list(ast.walk(ast.parse(Path(internals.__file__).read_text())))
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    used |= {node.value for node in nodes if isinstance(node, ast.Constant) and str(node.value).isidentifier()}
    private = {name for name in used if isinstance(name, str) and name.startswith("_") and not name.endswith("__")}
    assert len(private) > 30
    known = set(re.findall(r"\b_\w+", sources))
    missing = [name for name in private - known if not any(hasattr(holder, name) for holder in TORCH_OBJECTS)]
    assert not missing, f"{missing}: {ADVICE}"


@pytest.mark.filterwarnings("ignore:.*is deprecated")
@pytest.mark.parametrize(
    "change",
    [
        parametrizations.spectral_norm,
        parametrizations.weight_norm,
        nn.utils.weight_norm,
        lambda layer: torch.jit.script(nn.Sequential(layer, nn.BatchNorm1d(5))),
        lambda layer: torch.jit.trace(layer, torch.ones(4, 3)),
    ],
    ids=["spectral norm", "weight norm", "the older weight norm", "scripted", "traced"],
)
def test_a_ranks_copy_trains_as_the_module_does(change, tmp_path):
    model, inputs = nn.Sequential(change(nn.Linear(3, 5))), torch.rand(4, 3)
    own = model, torch.optim.SGD(model.parameters(), 0.1)
    shipping.send(own, tmp_path / "job", internals.reduce_whole)
    with (tmp_path / "job").open("rb") as file:
        copied = shipping.receive(file)
    for module, optimizer in [own, copied] * 2:
        module(inputs).sin().sum().backward()
        optimizer.step()
    torch.testing.assert_close(copied[0].state_dict(), model.state_dict())


def test_tensors_that_share_memory_still_do_in_a_ranks_copy(tmp_path):
    encoder, samples = nn.Linear(3, 5), torch.rand(200, 1000).bfloat16()
    own = encoder, nn.Parameter(encoder.weight.t()), list(samples), torch.empty(0), torch.ones(2, dtype=torch.uint16)
    shipping.send(own, tmp_path / "job", internals.reduce_whole)
    with (tmp_path / "job").open("rb") as file:
        encoder, tied, *others = shipping.receive(file)
    torch.testing.assert_close(others, own[2:])
    nn.init.ones_(encoder.weight)
    assert tied.equal(torch.ones(3, 5))
    assert (tmp_path / "job").stat().st_size < 2 * samples.nbytes
