import json
import os
import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from fastvision.cli import main
from fastvision.recipes import batches, config, data, runs, targets, torch_engine, torch_models
from fastvision.recipes.schedule import Schedule
from fastvision.recipes.torch_inference import TorchClassifier
from tests.recipes.common import RELEASED_RUNS, Recipes, predictions, table, validations
from tests.recipes.pictures import colour_folder, draw, write_tfrecords
from tests.scripts import run as run_script

pytestmark = pytest.mark.filterwarnings("ignore:num_processes")


class TestTorch(Recipes):
    framework = "torch"
    released_loss = 0.78604

    def weights_in(self, path):
        state = torch.load(path)["model"]
        return np.concatenate([state[name].reshape(-1) for name in sorted(state)])

    def run_job(self, job, schedule):
        return torch_engine.run_job(job, schedule, 3, 1)

    @pytest.mark.slow
    def test_a_messy_folder_from_check_to_export(self, tmp_path, capsys):
        images, run = self.messy_run(tmp_path, capsys)
        assert "best.pt" in capsys.readouterr().out
        code = """
            import json, sys
            sys.modules["fastvision"] = None
            import pillow_heif, torch, torchvision
            from PIL import Image, ImageOps
            from torchvision import transforms as T

            pillow_heif.register_heif_opener()
            steps = json.load(open(f"{sys.argv[1]}/model.json"))["preprocessing"]
            assert steps["apply_exif_orientation"]
            geometry = ImageOps.exif_transpose, T.Resize(steps["resize"]), T.CenterCrop(steps["center_crop"])
            steps = T.Compose([*geometry, T.ToTensor(), T.Normalize(steps["mean"], steps["std"])])
            is_image = lambda path: "IMG_" in path and "._" not in path or path.endswith("HEIC")
            dataset = torchvision.datasets.ImageFolder(sys.argv[2], steps, loader=Image.open, is_valid_file=is_image)
            images, labels = torch.utils.data.default_collate(list(dataset))
            model = torch.export.load(f"{sys.argv[1]}/model.pt2").module()
            logits = torch.cat([model(images[:1]), model(images[1:])])
            print(torch.nn.functional.cross_entropy(logits, labels).item())
        """
        loss = float(run_script(code, tmp_path / "fresh", run.folder / "export/2", images).split()[-1])
        assert loss == pytest.approx(run.best().loss, abs=1e-5)
        assert json.loads((run.folder / "export/2/model.json").read_text())["classes"] == ["=top", "bas é"]

    @pytest.mark.slow
    def test_an_export_to_a_full_disk(self, tmp_path):
        run = shutil.copytree(RELEASED_RUNS / "torch", tmp_path / "run", copy_function=shutil.copy)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        try:
            with pytest.raises(SystemExit, match=r"too large.*model\.pt2"):
                main(["export", str(run)])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert not list((run / "export").iterdir())

    def test_the_best_checkpoint_is_kept_while_a_run_is_extended(self, tmp_path, capsys):
        """Validation has the wrong labels, so training makes it worse."""
        data, folder = colour_folder(tmp_path / "data/train", 4).parent, tmp_path / "run"
        for name, colour in (("blue", "red"), ("red", "green"), ("green", "blue")):
            draw(data / "val" / name / "0.png", colour, 0)
        self.train(data, folder, micro_batch_size=4, num_epochs=3)
        self.train(data, folder, micro_batch_size=4, num_epochs=6)
        assert "Resuming after update 9 of 18" in capsys.readouterr().out
        run, rows = runs.Run.read(folder), validations(folder)
        assert run.config.num_epochs == 6
        assert {float(row["epoch"]) for row in rows} == {1, 2, 3, 4, 5, 6}
        best = int(max(rows, key=lambda row: (float(row["accuracy"]), -float(row["loss"])))["update"])
        assert best < 18
        assert torch.load(run.chosen_checkpoint(None))["update"] == best
        assert predictions(folder, data) == predictions(folder, data, "--checkpoint", run.checkpoint_path(best))
        with pytest.raises(SystemExit, match="num_epochs=6"):
            self.train(data, folder, micro_batch_size=4, num_epochs=5)

        draw(data / "val/red/1.png", "red", 1)
        self.train(data, folder, micro_batch_size=4, num_epochs=6)
        assert "validation data has changed: 1 image(s) added" in capsys.readouterr().err
        assert run.best().update == 18
        self.train(data, folder, micro_batch_size=4, num_epochs=7, validation=False)
        assert run.chosen_checkpoint(None) == run.checkpoint_path(21)

    def test_a_run_notices_that_its_data_changed(self, tmp_path, capsys):
        data, folder = colour_folder(tmp_path / "data"), tmp_path / "run"
        self.train(data, folder, max_updates=1, seed=3)
        held_out = len(runs.Run.read(folder).inventory().validation)
        moved = data.rename(tmp_path / "moved")
        (moved / "red/000.png").rename(moved / "red/renamed.png")
        self.train(moved, folder, max_updates=2, seed=3)
        for number in range(10):
            draw(moved / f"red/{number:03}.png", "red", 1000 + number)
        with pytest.raises(SystemExit, match=r"data has changed since .*: \d+ image\(s\) added and \d+ removed"):
            self.train(moved, folder, max_updates=3, seed=3)

        # However much is asked for, nothing that the run trained on is scored.
        colour_folder(tmp_path / "again")
        capsys.readouterr()
        self.train(tmp_path / "again", None, training=False, checkpoint_input_dir=folder, validation_share=1)
        assert f"on {held_out} images\n" in capsys.readouterr().out
        self.train(tmp_path / "again", tmp_path / "tuned", pretrained=folder / "best.pt", seed=4, max_updates=1)
        before, now = (runs.Run.read(path).inventory().validation for path in (folder, tmp_path / "tuned"))
        assert sorted(now.tolist()) == sorted(before.tolist())

    def test_predict_refuses_bad_input_and_keeps_odd_names(self, tmp_path, monkeypatch, caplog, capsys):
        monkeypatch.chdir(tmp_path)
        self.train(colour_folder(tmp_path / "data"), tmp_path / "run", max_updates=1)
        (tmp_path / "bad").mkdir()
        (tmp_path / "bad/a.jpg").write_text("no image")
        (tmp_path / "mine.csv").write_text("mine")
        for arguments, message in (
            ("data data", "not the folder of a run"),
            ("run nowhere", "no folder or file nowhere"),
            ("run bad", "None of the 1"),
            ("run data -o mine.csv", "--overwrite"),
            ("run data --batch-size 0", "--batch-size"),
            ("run data --checkpoint mine.csv", "not a PyTorch file"),
        ):
            with pytest.raises(SystemExit, match=message):
                main(["predict", *arguments.split()])
        assert not (tmp_path / "predictions.csv").exists()
        assert (tmp_path / "mine.csv").read_text() == "mine"

        names = ["=1+1.png", 'a, "b"\n.png', os.fsdecode(b"\xff.png")]
        for name in names:
            shutil.copy("data/red/000.png", name)
        main(["predict", "run", names[0], "missing.png", *names[1:]])
        assert [row["path"] for row in table("predictions.csv")] == ["./=1+1.png", names[1], "\\udcff.png"]
        assert sum("missing.png" in line for line in (capsys.readouterr().err + caplog.text).splitlines()) == 1

    @pytest.mark.slow
    def test_a_pipeline_matches_the_unsplit_model(self, image_folder, tmp_path):
        settings = {"optimizer": "sgd", "gradient_accumulation": 2, "num_epochs": 1, "weight_decay": 0.1}
        whole = self.train(image_folder, tmp_path / "whole", **settings)
        self.train(image_folder, tmp_path / "split", pipeline_splits="layer2", max_updates=2, **settings)
        split = self.train(image_folder, tmp_path / "split", pipeline_splits="layer2", **settings)
        np.testing.assert_allclose(split, whole, atol=1e-5)
        losses = [float(validations(tmp_path / name)[-1]["loss"]) for name in ("whole", "split")]
        assert losses[0] == pytest.approx(losses[1], abs=1e-5)

    @pytest.mark.slow
    def test_under_another_launcher(self, tmp_path):
        """The second rank has no image to validate."""
        data = colour_folder(tmp_path / "data/train", 4).parent
        draw(data / "val/red/0.png", "red", 100)
        (script := tmp_path / "script.py").write_text("from fastvision.cli import main\nmain()")
        arguments = self.arguments(data, tmp_path / "launched")
        subprocess.run([sys.executable, "-m", "fastvision", "run", "-n", "2", script, *arguments], check=True)
        launched = self.weights_in(runs.Run.read(tmp_path / "launched").checkpoints()[-1])
        np.testing.assert_allclose(launched, self.train(data, tmp_path / "own", num_processes=2), atol=1e-5)

    @pytest.mark.slow
    def test_resnet50_on_tfrecords_then_fine_tuning_in_fp16(self, image_folder, tmp_path):
        shards = write_tfrecords(tmp_path / "shards/train-00000-of-00001", [1, 2, 3] * 8)
        small = {"image_size": 32, "global_batch_size": 8, "micro_batch_size": 4, "max_updates": 2, "num_epochs": None}
        self.train(shards, tmp_path / "a", config="resnet50_imagenet", validation=False, **small)
        saved = config.load(str(tmp_path / "a/config.yaml"))
        assert (saved.model, saved.num_epochs, saved.l2_regularization) == ("resnet50", 100, 1e-4)
        (path,) = tmp_path.glob("a/checkpoints/*")
        tuned = torch_models.build(config.resolved({"model": "resnet50", "pretrained": path}), 3)
        assert tuned.conv1.weight.equal(torch.load(path)["model"]["conv1.weight"])
        for updates in (1, 2):
            self.train(image_folder, tmp_path / "b", precision="fp16", max_updates=updates)
        assert torch.load(tmp_path / "b/checkpoints/update-0000002.pt")["scaler"]["scale"] > 1

    def test_mistakes_get_one_line_before_training(self, image_folder, tmp_path):
        (tmp_path / "full").mkdir()
        (tmp_path / "full" / "notes").write_text("mine")
        shards = write_tfrecords(tmp_path / "shards/train-00000-of-00001", [1, 2, 3])
        shutil.copytree(image_folder / "ant", tmp_path / "one/ant")
        mistakes = [
            ({"dataset_path": tmp_path / "nowhere"}, "nowhere is not"),
            ({"dataset_path": image_folder / "ant"}, "have no labels"),
            ({"dataset_path": tmp_path / "one"}, "only the class ant"),
            ({"num_classes": 4}, "num_classes=4, but .* has 3"),
            ({"dataset_path": shards, "num_classes": 2}, "label 3, but by num_classes=2 they go from 1 to 2"),
            ({"config": "resnet8_foldr"}, "Did you mean 'resnet8_folder'"),
            ({"learning_rate": "fast"}, "learning_rate='fast'"),
            ({"global_batch_size": 7}, "global_batch_size=7"),
            ({"micro_batch_size": 99}, "do not fill"),
            ({"validation_share": 0}, "holds out none"),
            ({"logs_per_epoch": "1/3"}, "does not divide num_epochs=2"),
            ({"training": False, "checkpoint_input_dir": tmp_path}, "no torch checkpoint"),
            ({"output_dir": tmp_path / "full"}, "other files"),
            ({"model": "resnet19"}, "Unknown model 'resnet19'. Did you mean"),
        ]
        for settings, message in mistakes:
            with pytest.raises(SystemExit, match=message) as raised:
                main(self.arguments(image_folder, tmp_path / "run", **settings))
            assert "\n" not in str(raised.value)
        assert not list(tmp_path.glob("run/*"))
        other = runs.Run(tmp_path / "run", config.load("resnet8_folder"), ["ant", "bee", "cat"])
        with other.claimed(None), pytest.raises(SystemExit, match="Another process"):
            self.train(image_folder, tmp_path / "run")
        with pytest.raises(SystemExit, match="holds a run with"):
            self.train(image_folder, tmp_path / "run")


@pytest.mark.slow
def test_bench(tmp_path, capfd):
    spec = "tiny: {extends: resnet8_mnist, synthetic_data: device, image_size: 8, num_epochs: 2}\nother: {model: no}"
    (tmp_path / "spec.yaml").write_text(spec)
    main(["bench", "--spec", str(tmp_path / "spec.yaml"), "--benchmark", "tiny"])
    assert float(capfd.readouterr().out.splitlines()[-2].split("|")[2]) > 0
    with pytest.raises(SystemExit, match="Did you mean 'tiny'"):
        main(["bench", "--spec", str(tmp_path / "spec.yaml"), "--benchmark", "tin"])


@pytest.mark.parametrize("settings", [{"mixup_alpha": 1}, {"cutmix_alpha": 1}, {"label_smoothing": 0.1}])
def test_mixing_stays_on_the_batchs_device(settings):
    """Tensors on the meta device have no values, so anything that would wait for a GPU raises."""
    images, labels = np.random.default_rng(0).random((4, 9, 9, 3), np.float32), np.array([0, 1, 2, 1])
    expected = targets.augmented(images, labels, 3, config.resolved(settings), 1)
    for device in ("cpu", "meta"):
        batch = (torch.tensor(part, device=device) for part in (images, labels))
        for tensor, array in zip(targets.augmented(*batch, 3, config.resolved(settings), 1), expected, strict=True):
            assert (tensor.device.type, tensor.dtype, tensor.shape) == (device, torch.float32, array.shape)
            if device == "cpu":
                np.testing.assert_allclose(tensor, array, atol=1e-6)


def test_on_a_gpu_the_loaders_deliver_there(image_folder, monkeypatch):
    settings = config.resolved({"dataset_path": image_folder, "micro_batch_size": 2, "image_size": 8})
    loaded, schedule, devices = data.load(settings), Schedule.of(settings, 1, 20), []
    loader = batches.Loader
    monkeypatch.setattr(batches, "Loader", lambda *a, device, **k: devices.append(device) or loader(*a, **k))

    def job(engine):
        monkeypatch.setattr(type(engine.fabric), "device", torch.device("cuda", 1))
        engine.training_feed = engine.validation_feed = engine.feed(engine.training_feed.place)
        next(batches.Batches(engine, schedule, loaded).training(0))

    torch_engine.run_job(job, schedule, 3, 1)
    assert devices == ["cuda:1", "cuda:1"]


@pytest.mark.parametrize("depth", [8, 20, 32, 44, 56])
def test_a_cifar_resnet_has_its_depth(depth):
    model = torch_models.build(config.resolved({"model": f"resnet{depth}"}), 10)
    assert sum(weight.ndim > 1 and "shortcut" not in name for name, weight in model.named_parameters()) == depth


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "resnet18"])
def test_predictions_are_those_of_the_plain_model(tmp_path, name):
    settings, classes = config.resolved({"model": name, "image_size": 32}), list("abcde")
    torch.manual_seed(0)
    model, images = torch_models.build(settings, 5), torch.randn(12, 3, 32, 32)
    with torch.no_grad():
        for _ in range(10):  # so that normalisation has statistics of its own
            model(images)
        expected = model.eval()(images).softmax(1).max(1)
    torch.save({"version": 1, "model": model.state_dict()}, tmp_path / "weights.pt")
    classifier, threads = (
        TorchClassifier(runs.Run(tmp_path, settings, classes), tmp_path / "weights.pt"),
        torch.get_num_threads(),
    )
    labels, probabilities = classifier.classify(images.permute(0, 2, 3, 1).to(classifier.loader_device).split(2))
    assert labels == expected.indices.tolist()
    np.testing.assert_allclose(probabilities, expected.values, atol=1e-3 if classifier.loader_device else 1e-5)
    assert torch.get_num_threads() == threads
