"""Training in PyTorch. Each job of several processes takes seconds to start, so a test checks several things."""

import importlib.metadata
import os

import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

import fastvision
from fastvision.loaders import Loader
from fastvision.train import fit, predict, validate
from fastvision.train.lightning import speed
from tests.scripts import run, start
from tests.train.common import QUIET, Small, assert_same_weights, network, small_set

pytestmark = pytest.mark.filterwarnings(
    "ignore:num_processes", "ignore::UserWarning:pytorch_lightning", "ignore:.*LeafSpec"
)


class Notes(pl.Callback):
    def __init__(self):
        self.rates = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.rates.append(optimizer.param_groups[0]["lr"])


@pytest.mark.parametrize(("processes", "kind"), [(2, DataLoader), (4, Loader)])
def test_ranks_end_with_the_weights_and_metrics_of_one_process(image_folder, processes, kind, capfd):
    """The last batch has 7 samples, which do not divide."""
    models, notes = [], Notes()
    for count in (1, processes):
        models.append(Small())
        options = {"accumulate_grad_batches": 2, "gradient_clip_val": 0.5, "callbacks": notes if count > 1 else None}
        loaders = kind(small_set(image_folder, 23), 8 // count, True), kind(range(21), 3)
        result = fit(models[-1], *loaders, num_processes=count, max_epochs=2, **options, **QUIET)
        for name, expected in {"synced": 10, "mean": 10, "count": 21}.items():
            assert [epoch[name] for epoch in result.history] == pytest.approx([expected] * 2)
    assert (models[0].network[0].weight - Small().network[0].weight).abs().max() > 1e-3
    assert_same_weights(*models)
    assert result.history[0]["cpus"] <= max(len(os.sched_getaffinity(0)) // processes, 1)
    assert notes.rates == [0.02, 0.02, 0.01, 0.01]
    assert capfd.readouterr().out.count(f"effective batch size 16 = {8 // processes} a process x {processes}") == 1


def test_a_plain_module(image_folder):
    """Its weights are those of a hand-written loop."""
    model, twin = network(), network()
    optimizer, own = (torch.optim.Adam(part.parameters(), 0.003) for part in (model, twin))
    loss, data = torch.nn.CrossEntropyLoss(), small_set(image_folder)
    loaders = Loader(data, 4, True, seed=0), Loader(data, 5, seed=0)
    result = fit(model, *loaders, loss=loss, optimizer=optimizer, num_processes=2, max_epochs=1, **QUIET)
    for images, labels in Loader(data, 8, True, seed=0):
        own.zero_grad()
        loss(twin(images), labels).backward()
        own.step()
    assert_same_weights(model, twin)
    assert optimizer.state_dict()["state"][0]["step"] == 3
    assert result.history[0].keys() == {"epoch", "train_loss", "train_accuracy", "val_loss", "val_accuracy"}
    images, labels = next(iter(Loader(data, 24, seed=0)))
    (metrics,) = validate(model, Loader(data, 5, seed=0), loss=loss, verbose=False, **QUIET)
    assert metrics["val_loss"] == pytest.approx(loss(twin(images), labels).item(), abs=1e-5)
    torch.testing.assert_close(torch.cat(predict(model, Loader(data, 5, seed=0), **QUIET)), twin(images))
    assert model[0].weight.is_contiguous()


def test_the_trainer_and_its_other_actions(image_folder, tmp_path):
    notes, model = Notes(), Small()
    trainer = fastvision.train.Trainer(
        num_processes=2, auto_lr=True, max_epochs=2, default_root_dir=tmp_path, callbacks=[notes], accelerator="cpu"
    )
    assert isinstance(trainer, pl.Trainer)
    trainer.fit(model, Loader(small_set(image_folder), 1, True))
    assert notes.rates == pytest.approx([0.02, 0.02 * (1 + 1 / 2.4), 0.02 * (1 + 2 / 2.4), *[0.04] * 9, *[0.02] * 12])
    assert (trainer.current_epoch, trainer.global_step, len(trainer.history)) == (2, 24, 2)
    assert trainer.checkpoint_callback.best_model_path.startswith(str(tmp_path / "lightning_logs" / "version_0"))
    assert trainer.test(dataloaders=DataLoader(range(21), 5)) == [
        pytest.approx({"synced": 10, "mean": 10, "count": 21})
    ]
    many, few = trainer.predict(model, [DataLoader(range(9), 2), Loader(range(1))])
    assert [batch.tolist() for batch in many + few] == [[0, 2], [4, 6], [8, 10], [12, 14], [16], [0]]
    assert [path.name for path in (tmp_path / "lightning_logs").iterdir()] == ["version_0"]


@pytest.mark.parametrize(
    ("processes", "stop", "every"),
    [
        (1, {"max_epochs": 1}, None),
        (1, {"max_steps": 4}, None),
        (1, {"max_steps": 3}, None),
        (1, {"max_steps": 4}, 4),
        (1, {"max_steps": 3}, 3),
        (2, {"max_steps": 4}, None),
    ],
)
def test_a_resumed_run_ends_as_an_unbroken_one(image_folder, tmp_path, processes, stop, every):
    """An epoch has 3 steps. The second half is another program's, with other seeds."""

    def train(seed, **options):
        model = Small(torch.nn.Dropout(), torch.nn.BatchNorm2d(4))
        torch.manual_seed(seed)
        loader = Loader(small_set(image_folder), 8 // processes, True)
        return model, fit(model, loader, num_processes=processes, **QUIET | {"max_epochs": 3} | options)

    saver = pl.callbacks.ModelCheckpoint(tmp_path, every_n_train_steps=every)
    _, stopped = train(1, **stop, callbacks=saver, enable_checkpointing=True)
    resumed, result = train(2, ckpt_path=stopped.checkpoint_path)
    assert_same_weights(resumed, train(1)[0])
    assert result.history[-1]["epoch"] == 2


def test_a_kill_during_a_save_leaves_the_last_checkpoint(image_folder, tmp_path):
    code = """
        import os, signal, sys, pytorch_lightning as pl, fastvision
        from tests.train.common import QUIET, Small, small_set

        def fsync(descriptor):
            if os.path.exists("saved/last.ckpt"):
                os.ftruncate(descriptor, 99)
                os.kill(os.getpid(), signal.SIGKILL)

        os.fsync = fsync
        saver = pl.callbacks.ModelCheckpoint("saved", filename="last", enable_version_counter=False)
        loader = fastvision.loaders.Loader(small_set(sys.argv[1]), 8)
        fastvision.train.fit(Small(), loader, max_epochs=3, callbacks=saver, **QUIET | {"enable_checkpointing": True})
    """
    process = start(code, tmp_path, image_folder)
    process.communicate()
    assert process.returncode == -9
    assert torch.load(tmp_path / "saved" / "last.ckpt")["epoch"] == 0


def test_an_unguarded_script_with_more_processes_than_cores(image_folder, tmp_path):
    code = """
        import os, sys, torch, lightning as pl, fastvision
        from fastvision import transforms as T

        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print("the script ran")

        class Model(pl.LightningModule):
            def setup(self, stage):
                self.bias = torch.nn.Parameter(torch.zeros(()))

            def training_step(self, batch):
                return (self.bias - batch[0].mean()) ** 2

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.4)

        steps = T.Compose([T.CenterCrop(8), T.ToTensor(), lambda x: x + 5])
        dataset = fastvision.datasets.ImageFolder(sys.argv[1], steps)
        model = Model()
        result = fastvision.train.fit(model, fastvision.loaders.Loader(dataset, 2, True), num_processes=2, max_epochs=1)
        assert 5 < model.bias < 6
        assert torch.load(result.checkpoint_path)["state_dict"]["bias"] == model.bias
    """
    output = run(code, tmp_path, image_folder)
    assert output.count("the script ran") == 1
    assert output.count("processes share them") == 1


def test_bad_arguments():
    with pytest.raises(ValueError, match="num_processes=0"):
        fit(Small(), [], num_processes=0)
    with pytest.raises(TypeError, match="str"):
        fit("model", [])
    with pytest.raises(TypeError, match="loss= and optimizer="):
        fit(network(), [])
    with pytest.raises(ValueError, match="none of this module's"):
        fit(network(), [], loss=abs, optimizer=torch.optim.SGD(network().parameters()))
    with pytest.raises(ValueError, match="cores_per_process=999"):
        fit(Small(), [], cores_per_process=999, **QUIET)


def flattened(features):
    return features.view(len(features), -1)


def test_channels_last_only_where_it_is_safe(image_folder):
    class Viewing(Small):
        def training_step(self, batch):
            return self.network[-1](flattened(self.network[0](batch[0]))).mean()

    assert speed.suits_channels_last(Small())
    fit(Viewing(), Loader(small_set(image_folder), 8), max_epochs=1, **QUIET)
    with pytest.raises(RuntimeError, match="channels_last=False"):
        fit(Viewing(), Loader(small_set(image_folder), 8), max_epochs=1, channels_last=True, **QUIET)


@pytest.mark.parametrize("has_it", [False, True])
def test_bfloat16(image_folder, monkeypatch, recwarn, has_it):
    monkeypatch.setattr(speed, "_has_bfloat16", lambda: has_it)
    model, types = Small(), set()
    model.network.register_forward_hook(lambda *seen: types.add(seen[-1].dtype))
    fit(model, Loader(small_set(image_folder), 8), max_epochs=1, precision="bf16-mixed", **QUIET)
    assert types == {torch.bfloat16 if has_it else torch.float32}
    assert any("AVX-512" in str(warning.message) for warning in recwarn) != has_it


def test_compile(image_folder, monkeypatch):
    graphs, compile = [], torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda call: compile(call, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    models = [Small(), Small()]
    for model, compiles in zip(models, (True, False), strict=True):
        fit(model, Loader(small_set(image_folder), 8, seed=0), max_epochs=1, compile=compiles, **QUIET)
    assert len(graphs) == 1
    assert_same_weights(*models)


@pytest.mark.skipif(torch.__version__.startswith("2.8."), reason="needs a torch that IPEX does not support")
def test_a_missing_or_mismatched_ipex(monkeypatch):
    with pytest.raises(ImportError, match=r"IPEX none.*\[ipex\].*stock PyTorch"):
        fit(Small(), [], use_ipex=True)
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "2.8.0")
    with pytest.raises(ImportError, match=r"IPEX 2\.8\.0 and torch"):
        fit(Small(), [], use_ipex=True)


@pytest.mark.skipif(
    "FASTVISION_TEST_IPEX" not in os.environ, reason="install the ipex extra, and set FASTVISION_TEST_IPEX"
)
@pytest.mark.parametrize("processes", [1, 2])
def test_ipex(image_folder, processes):
    class Checked(Small):
        def on_train_start(self):
            assert self.trainer.optimizers[0].fused  # IPEX's own update

    plain, optimised = Small(), Checked()
    fit(plain, Loader(small_set(image_folder), 8, seed=0), max_epochs=2, **QUIET)
    fit(
        optimised,
        Loader(small_set(image_folder), 8 // processes, seed=0),
        max_epochs=2,
        num_processes=processes,
        use_ipex=True,
        **QUIET,
    )
    assert_same_weights(plain, optimised)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_gpus(image_folder, capfd):
    model = Small()
    fit(
        model, Loader(small_set(image_folder), 4), num_processes="auto", max_epochs=1, **QUIET | {"accelerator": "auto"}
    )
    assert f"cuda:{torch.cuda.device_count() - 1}" in capfd.readouterr().out
    assert not model.network[0].weight.equal(Small().network[0].weight)
