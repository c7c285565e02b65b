"""The private names of Lightning and torch that fastvision/train/lightning/internals.py relies on."""

import ast
import importlib
import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest
import torch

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
TORCH_MODULES = "nn.modules.module", "nn.parallel.distributed", "utils.data.dataloader", "cpu", "_dynamo.eval_frame"
TORCH_OBJECTS = torch, torch._C, torch.Tensor, torch.ops.mkldnn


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
