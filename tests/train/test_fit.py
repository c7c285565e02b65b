"""The trainer as a whole. Each job of several processes takes seconds to start, so a test checks several things."""

import importlib.metadata
import inspect
import os
import shutil
import threading
from pathlib import Path

import jedi
import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

import fastvision
from fastvision import train
from fastvision.loaders import Loader
from fastvision.train.lightning import internals, standalone
from fastvision.train.options import LightningOptions
from tests.documents import CHECKOUT
from tests.scripts import run
from tests.train.common import (
    QUIET,
    Recorder,
    Small,
    assert_same_weights,
    lightnings_hints,
    lists,
    network,
    ours,
    small_set,
    stock,
    tensors,
)

pytestmark = lightnings_hints
slow = pytest.mark.slow


@slow
def test_a_project_leaves_its_objects_as_stock_ddp_does(tmp_path):
    code = Path(__file__).with_name("project.py").read_text()
    for name in ("stock", "ours"):
        run(code, tmp_path / name, name)
    expected, got = (torch.load(tmp_path / name / "states.pt") for name in ("stock", "ours"))
    for action in ("fit", "resumed", "tested"):
        assert got[action].pop("exact") == expected[action].pop("exact")
    assert len(got["predicted"]) == 12
    got["predicted"] = got["predicted"][::2]  # stock returns only rank 0's
    torch.testing.assert_close(got, expected, rtol=0, atol=1e-5)


class Notes(pl.Callback):
    def __init__(self):
        self.rates = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.rates.append(optimizer.param_groups[0]["lr"])


@slow
def test_three_ranks_end_with_the_weights_and_metrics_of_one_process(image_folder, capfd):
    """The last batch has 5 samples, which do not divide."""
    models, notes = [], Notes()
    before = os.sched_getaffinity(0), torch.get_num_threads(), dict(os.environ)
    for count in (1, 3):
        models.append(Small())
        options = {"accumulate_grad_batches": 2, "gradient_clip_val": 0.5, "callbacks": notes if count > 1 else None}
        loaders = DataLoader(small_set(image_folder, 23), 6 // count, True), Loader(range(21), 4)
        result = train.fit(models[-1], *loaders, num_processes=count, max_epochs=2, **options, **QUIET)
        for name, expected in {"synced": 10, "mean": 10, "count": 21}.items():
            assert [epoch[name] for epoch in result.history] == pytest.approx([expected] * 2)
    assert (models[0].network[0].weight - Small().network[0].weight).abs().max() > 1e-3
    assert_same_weights(*models)
    assert result.history[0]["cpus"] <= max(len(before[0]) // 3, 1)
    assert notes.rates == [0.02, 0.02, 0.01, 0.01]
    assert capfd.readouterr().out.count("effective batch size 12 = 2 a process x 3") == 1
    assert (os.sched_getaffinity(0), torch.get_num_threads(), dict(os.environ)) == before


class Clipping(torch.optim.Adam):
    """Pickle alone would lose its attribute."""

    def __init__(self, parameters):
        super().__init__(parameters, 0.003)
        self.limit = 0.2

    def step(self, closure=None):
        loss = super().step(closure)
        self.param_groups[0]["params"][0].data.clamp_(-self.limit, self.limit)
        return loss


@slow
def test_a_plain_module_with_its_optimizer_and_hooks_on_all_ranks():
    model, twin, loss = network(), network(), torch.nn.CrossEntropyLoss()
    optimizer, own = Clipping(model.parameters()), Clipping(twin.parameters())
    for each in (model, twin):
        each[0].bias.register_hook(torch.zeros_like)
    loaders = Loader(tensors(), 4, True, seed=0), DataLoader(tensors(), 5, num_workers=1, persistent_workers=True)
    next(iter(loaders[1]))  # it now has workers, which cannot be pickled
    result = train.fit(model, *loaders, loss=loss, optimizer=optimizer, num_processes=2, max_epochs=1, **QUIET)
    for images, labels in Loader(tensors(), 8, True, seed=0):
        own.zero_grad()
        loss(twin(images), labels).backward()
        own.step()
    assert_same_weights(model, twin)
    assert optimizer.state_dict()["state"][0]["step"] == 3
    images, labels = tensors().tensors
    assert result.history[0]["val_loss"] == pytest.approx(loss(twin(images), labels).item(), abs=1e-5)


@slow
def test_the_tuner_and_predictions_of_several_loaders():
    class Tunable(Recorder):
        lr = 0.1

        def training_step(self, batch):
            return (self.weight - batch.float().mean()) ** 2

    def found(trainer):
        module = Tunable()
        finder = pl.tuner.Tuner(trainer).lr_find(module, DataLoader([3] * 8, 2), num_training=20, update_attr=True)
        assert module.weight == 1
        assert trainer.global_step == 0
        return [module.lr, *finder.results["loss"]]

    trainer = ours(num_processes=2, max_epochs=99)
    assert found(trainer) == pytest.approx(found(stock(max_epochs=99)))
    assert trainer.history == []
    many, few = trainer.predict(Small(), [DataLoader(range(9), 2, drop_last=True), Loader(range(1))])
    assert lists(many + few) == [[0, 2], [4, 6], [8, 10], [12, 14], [16], [0]]


@slow
def test_the_finder_callback_auto_lr_and_a_precision_plugin(on_two_ranks, tmp_path):
    def trained(make):
        module, finder = Small(), pl.callbacks.LearningRateFinder(num_training_steps=14, early_stop_threshold=None)
        module.lr = 0.02
        trainer = make(max_epochs=4, callbacks=[finder], default_root_dir=tmp_path)
        trainer.fit(module, DataLoader(tensors(8), 4))
        return module.state_dict(), trainer.global_step

    def rates_and_types():
        notes, types = Notes(), set()
        module = Small()
        module.network.register_forward_hook(lambda *seen: types.add(seen[-1].dtype))
        plugin = pl.plugins.MixedPrecision("bf16-mixed", "cpu")
        ours(auto_lr=True, max_epochs=2, callbacks=[notes], plugins=plugin).fit(module, DataLoader(tensors()))
        return notes.rates, types

    for expected, got in on_two_ranks(lambda: (trained(stock), trained(ours))):
        torch.testing.assert_close(got, expected, rtol=0, atol=1e-5)
    for rates, types in on_two_ranks(rates_and_types):
        assert rates == pytest.approx([0.02, 0.02 * (1 + 1 / 2.4), 0.02 * (1 + 2 / 2.4), *[0.04] * 9, *[0.02] * 12])
        assert types == {torch.bfloat16}


def test_the_batch_size_finder_is_as_in_stock(tmp_path):
    class Sized(Recorder):
        batch_size = 2

        def train_dataloader(self):
            return DataLoader(range(40), self.batch_size)

        val_dataloader = train_dataloader

    def found(make, **options):
        trainer, module = make(max_epochs=1, default_root_dir=tmp_path, **options), Sized()
        size = pl.tuner.Tuner(trainer).scale_batch_size(module, max_trials=3)
        trainer.fit(module)
        return size, float(module.weight.detach())

    assert found(ours) == found(stock)
    with pytest.raises(ValueError, match="not supported with distributed strategies"):
        found(ours, num_processes=2)


@slow
def test_a_notebook_that_imports_our_trainer_before_lightning(tmp_path):
    """It has no guard, and more processes than cores."""
    code = """
        import os, sys
        sys.ps1 = ">>> "
        from fastvision.train import Trainer
        import lightning as L, pytorch_lightning as pl, torch

        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print("the script ran")
        shift, data = lambda values: values + 5, torch.utils.data.DataLoader(torch.zeros(8), 2)

        class Steps:
            def setup(self, stage):
                self.bias = torch.nn.Parameter(torch.zeros(()))

            def training_step(self, batch):
                assert torch.backends.cudnn.benchmark
                return (self.bias - shift(batch).mean()) ** 2

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.4)

        class Model(Steps, L.LightningModule):
            pass

        torch.backends.cudnn.benchmark = True
        model, trainer = Model(), Trainer(num_processes=2, strategy=L.pytorch.strategies.DDPStrategy(), max_epochs=1)
        trainer.fit(model, data)
        assert isinstance(trainer, L.Trainer) and 4 < model.bias < 5
        assert torch.load(trainer.checkpoint_callback.best_model_path)["state_dict"]["bias"] == model.bias
        assert type(Trainer()) is type(trainer)

        class Other(Steps, pl.LightningModule):
            pass

        for model in (Model(), Other()):  # now nothing says which package a trainer is for
            trainer = Trainer(max_epochs=1)
            kind = type(trainer)
            trainer.fit(model, data)
            assert type(trainer) is kind and trainer.global_step == 4 and len(trainer.history) == 1
            assert os.path.exists(trainer.checkpoint_callback.best_model_path)
            trainer.save_checkpoint("by-hand.ckpt")
    """
    output = run(code, tmp_path)
    assert output.count("the script ran") == 1
    assert output.count("processes share them") == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0]),
        ({"devices": "0,2"}, [0, 2]),
        ({"devices": [1]}, [1]),
        ({"devices": "2"}, [0, 1]),
        ({"devices": -1}, [0, 1, 2]),
        ({"num_processes": "auto"}, [0, 1, 2]),
        ({"num_processes": 2, "devices": "1,2"}, [1, 2]),
    ],
)
def test_devices_on_a_machine_with_three_gpus(options, expected, pretend_gpus):
    pretend_gpus(3)
    trainer = ours(**options, accelerator="auto")
    assert (trainer.device_ids, trainer.world_size) == (expected, len(expected))


def test_an_editor_sees_the_trainer_and_all_options():
    assert issubclass(standalone.Trainer, pl.Trainer)
    assert "num_processes" in inspect.signature(standalone.Trainer).parameters
    assert LightningOptions.__annotations__.keys() == inspect.signature(pl.Trainer).parameters.keys()
    project = jedi.Project(CHECKOUT)
    (trainer,) = jedi.Script("import fastvision.train\nfastvision.train.Trainer", project=project).infer()
    assert (trainer.type, trainer.name) == ("class", "Trainer")
    offered = jedi.Script("import fastvision.train\nfastvision.train.fit(sched", project=project).complete()
    assert "scheduler_interval=" in {completion.name for completion in offered}


def test_bad_arguments():
    with pytest.raises(ValueError, match="num_processes=0"):
        train.fit(Small(), [], num_processes=0)
    with pytest.raises(TypeError, match="str"):
        train.fit("model", [])
    with pytest.raises(TypeError, match="use validate or test"):
        train.evaluate(Small(), [])
    with pytest.raises(ValueError, match="cores_per_process=999"):
        train.fit(Small(), [], cores_per_process=999, **QUIET)
    with pytest.raises(ValueError, match="torchrun or srun"):
        ours(num_nodes=2)
    with pytest.raises(ValueError, match="strategy='dpp'"):
        ours(strategy="dpp")
    locked = Small()
    locked.lock = threading.Lock()
    with pytest.raises(TypeError, match="instead of in __init__"):
        train.fit(locked, [], num_processes=2, **QUIET)


def test_one_process_can_have_a_core_and_a_group_of_its_own():
    class Checking(Recorder):
        def on_train_start(self):
            self.seen = torch.get_num_threads(), torch.distributed.get_world_size()

    module = Checking()
    ours(max_steps=1, cores_per_process=1, strategy="ddp").fit(module, DataLoader(range(2)))
    assert module.seen == (1, 1)
    assert not torch.distributed.is_initialized()


@pytest.mark.parametrize("has_it", [False, True])
def test_bfloat16(monkeypatch, recwarn, has_it):
    monkeypatch.setattr(internals, "cpu_has_bfloat16", lambda: has_it)
    model, types = Small(), set()
    model.network.register_forward_hook(lambda *seen: types.add(seen[-1].dtype))
    train.fit(model, DataLoader(tensors(), 8), max_epochs=1, precision="bf16-mixed", **QUIET)
    assert types == {torch.bfloat16 if has_it else torch.float32}
    assert any("AVX-512" in str(warning.message) for warning in recwarn) != has_it


@pytest.mark.skipif(torch.__version__.startswith("2.8."), reason="compile=True traces nothing of this model there")
def test_compile(monkeypatch):
    graphs, compile = [], torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda call: compile(call, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    models = [Small(), Small()]
    for model, compiles in zip(models, (True, False), strict=True):
        train.fit(model, DataLoader(tensors(), 8), max_epochs=1, compile=compiles, **QUIET)
    assert len(graphs) == 1
    assert_same_weights(*models)


@slow
def test_the_fine_tuning_example(image_folder, tmp_path):
    for part in ("train", "val"):
        shutil.copytree(image_folder, tmp_path / "data" / part)
    code = (CHECKOUT / "examples" / "finetune_lightning.py").read_text()
    options = "--weights none --size 32 --epochs 2 --batch-size 6 --num-processes 2"
    output = run(code, tmp_path, "data", *options.split())
    first, second = (line for line in output.splitlines() if line.startswith("Epoch") and "accuracy" in line)
    assert "frozen" in first
    assert "frozen" not in second
    assert Path(output.splitlines()[-1].removeprefix("Best checkpoint: ")).is_file()


@pytest.mark.skipif(torch.__version__.startswith("2.8."), reason="needs a torch that IPEX does not support")
def test_a_missing_or_mismatched_ipex(monkeypatch):
    with pytest.raises(ImportError, match=r"IPEX none.*\[ipex\].*stock PyTorch"):
        train.fit(Small(), [], use_ipex=True)
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "2.8.0")
    with pytest.raises(ImportError, match=r"IPEX 2\.8\.0 and torch"):
        train.fit(Small(), [], use_ipex=True)


@pytest.mark.skipif(
    "FASTVISION_TEST_IPEX" not in os.environ, reason="install the ipex extra, and set FASTVISION_TEST_IPEX"
)
@pytest.mark.parametrize("processes", [1, 2])
def test_ipex(processes):
    class Checked(Small):
        def on_train_start(self):
            assert self.trainer.optimizers[0].fused  # IPEX's own update

    plain, optimised, options = Small(), Checked(), QUIET | {"max_epochs": 2}
    train.fit(plain, DataLoader(tensors(), 8), **options)
    train.fit(optimised, DataLoader(tensors(), 8 // processes), num_processes=processes, use_ipex=True, **options)
    assert_same_weights(plain, optimised)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_gpus(image_folder, capfd):
    class Checked(Small):
        def on_train_start(self):
            assert torch.device(self.trainer.train_dataloader.device) == self.device

    model, loader = Checked(), fastvision.loaders.Loader(small_set(image_folder), 4)
    train.fit(model, loader, num_processes="auto", max_epochs=1, **QUIET | {"accelerator": "auto"})
    assert f"cuda:{torch.cuda.device_count() - 1}" in capfd.readouterr().out
    assert not model.network[0].weight.equal(Small().network[0].weight)
