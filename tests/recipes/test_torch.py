import codecs
import gzip
import pickle
import shutil
import struct
from fractions import Fraction

import numpy as np
import pytest
import torch

from fastvision.cli import main
from fastvision.datasets import ImageFolder, pack
from fastvision.recipes import config, data, folder, targets, timing, torch_engine, torch_models
from tests.datasets.conftest import tars, tfrecords  # noqa: F401
from tests.recipes.common import Recipes, rows_of
from tests.scripts import run

pytestmark = pytest.mark.filterwarnings("ignore:num_processes")


class TestTorch(Recipes):
    framework = "torch"

    def weights_in(self, path):
        state = torch.load(path)["model"]
        return np.concatenate([state[name].reshape(-1) for name in sorted(state)])

    def engine(self, timing):
        if not torch.distributed.is_initialized():
            torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
        torch.manual_seed(0)
        return torch_engine.Replica(torch_models.build(timing.config, 3), timing, torch.device("cpu"))

    def teardown_method(self):
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()

    def test_a_pipeline_matches_the_unsplit_model(self, image_folder, tmp_path):
        settings = {"optimizer": "sgd", "gradient_accumulation": 2, "num_epochs": 1, "weight_decay": 0.1}
        whole = self.train(image_folder, tmp_path / "whole", **settings)
        self.train(
            image_folder, tmp_path / "split", pipeline_splits="layer2", max_updates=2, validation=False, **settings
        )
        split = self.train(image_folder, tmp_path / "split", pipeline_splits="layer2", **settings)
        np.testing.assert_allclose(split, whole, atol=1e-5)
        losses = [float(rows_of(tmp_path / name)[-1]["loss"]) for name in ("whole", "split")]
        assert losses[0] == pytest.approx(losses[1], abs=1e-5)

    def test_export(self, image_folder, tmp_path):
        target, description, validation = self.exported(image_folder, tmp_path)
        assert description["classes"] == ["ant", "bee", "cat"]
        code = """
            import json, sys
            sys.modules["fastvision"] = None
            import torch, torchvision
            from torchvision import transforms as T

            steps = json.load(open(f"{sys.argv[1]}/model.json"))["preprocessing"]
            geometry = T.Resize(steps["resize"]), T.CenterCrop(steps["center_crop"])
            steps = T.Compose([*geometry, T.ToTensor(), T.Normalize(steps["mean"], steps["std"])])
            dataset = torchvision.datasets.ImageFolder(sys.argv[2], steps)
            images, labels = torch.utils.data.default_collate(list(dataset))
            model = torch.export.load(f"{sys.argv[1]}/model.pt2").module()
            logits = torch.cat([model(images[:1]), model(images[1:])])
            print(torch.nn.functional.cross_entropy(logits, labels).item())
        """
        loss = float(run(code, tmp_path / "fresh", target, image_folder).split()[-1])
        assert loss == pytest.approx(float(validation["loss"]), abs=1e-5)

    def test_resnet50_on_tfrecords_then_fine_tuning_in_fp16(self, tfrecords, image_folder, tmp_path):  # noqa: F811
        small = {"image_size": 32, "global_batch_size": 8, "micro_batch_size": 4, "max_updates": 2, "num_epochs": None}
        self.train(tfrecords, tmp_path / "a", config="resnet50_imagenet", **small)
        saved = config.load(str(tmp_path / "a" / "config.yaml"))
        assert (saved.model, saved.num_epochs, saved.l2_regularization, saved.warmup_epochs) == (
            "resnet50",
            100,
            1e-4,
            5,
        )
        (path,) = tmp_path.glob("a/checkpoints/*")
        tuned = torch_models.build(config.resolved({"model": "resnet50", "pretrained": path}), 3)
        assert tuned.conv1.weight.equal(torch.load(path)["model"]["conv1.weight"])
        self.train(image_folder, tmp_path / "b", precision="fp16", max_updates=2)
        assert torch.load(next(tmp_path.glob("b/checkpoints/*")))["scaler"]["scale"] > 1

    def test_mistakes_get_one_line_before_training(self, image_folder, tfrecords, tmp_path):  # noqa: F811
        (tmp_path / "full").mkdir()
        (tmp_path / "full" / "notes").write_text("mine")
        mistakes = [
            ({"dataset_path": tmp_path / "nowhere"}, "nowhere is not"),
            ({"num_classes": 4}, "num_classes=4, but .* has 3"),
            ({"dataset_path": tfrecords, "num_classes": 2}, "labels in .* from 0 to 2"),
            ({"config": "resnet8_foldr"}, "Did you mean 'resnet8_folder'"),
            ({"learning_rate": "fast"}, "learning_rate='fast'"),
            ({"global_batch_size": 7}, "global_batch_size=7"),
            ({"micro_batch_size": 99}, "do not fill"),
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
        other = config.load("resnet8_folder", None, {"output_dir": tmp_path / "run"})
        with folder.claimed(other, ["ant", "bee", "cat"]), pytest.raises(SystemExit, match="Another process"):
            self.train(image_folder, tmp_path / "run")
        with pytest.raises(SystemExit, match="holds a run with"):
            self.train(image_folder, tmp_path / "run")


def test_bench(tmp_path, capfd):
    spec = (
        "tiny: {extends: resnet8_mnist, synthetic_data: device, image_size: 8, num_epochs: 2}\nother: {model: nothing}"
    )
    (tmp_path / "spec.yaml").write_text(spec)
    main(["bench", "--spec", str(tmp_path / "spec.yaml"), "--benchmark", "tiny"])
    assert float(capfd.readouterr().out.splitlines()[-2].split("|")[2]) > 0
    with pytest.raises(SystemExit, match="Did you mean 'tiny'"):
        main(["bench", "--spec", str(tmp_path / "spec.yaml"), "--benchmark", "tin"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_own_file(tmp_path, encoding):
    path = tmp_path / "mine.yaml"
    path.write_bytes(codecs.encode("mine:\r\n  extends: resnet50_imagenet\r\n  weight-decay: 1e-3  # é\r\n", encoding))
    settings = config.load("mine", path, {"gradient_accumulation": "2"})
    assert (settings.weight_decay, settings.momentum, timing.accumulation_of(settings, 4)) == (0.001, 0.9, 2)
    assert timing.accumulation_of(config.load(str(path)), 4) == 64
    for text, message in (
        ("a: {sede: 1}", "Did you mean 'seed'"),
        ("a: {seed: 1, seed: 2}", "twice"),
        ("a: {extends: a}", "'a'"),
    ):
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            config.load("a", path)


def test_event_periods(capsys):
    assert [timing.period_of("logs", Fraction(text), 10, 6) for text in ("1", "5", "1/3", "0")] == [10, 2, 30, 60]
    assert "only at the end" in capsys.readouterr().out
    for text, period in (("3", 5), ("99", 1), ("0.33", 30)):
        with pytest.warns(UserWarning, match="does not fit"):
            assert timing.period_of("logs", Fraction(text), 10, 6) == period


def test_schedules():
    def rates(**settings):
        plan = timing.Timing.of(
            config.resolved({"num_epochs": 3, "warmup_epochs": 1, "learning_rate": 1, **settings}), 1, 64
        )
        return [plan.learning_rate(update) for update in range(plan.last)]

    assert rates() == pytest.approx([0.5, 1, 1, 0.8536, 0.5, 0.1464], abs=1e-4)
    assert rates(lr_schedule="stepped") == pytest.approx([0.5, 1, 1, 0.1, 0.1, 0.01])


@pytest.mark.parametrize("settings", [{"mixup_alpha": 1}, {"cutmix_alpha": 1}])
def test_a_mixed_target_is_its_images_share(settings):
    images, mixed_any = np.stack([np.zeros((9, 9, 3), np.float32), np.ones((9, 9, 3), np.float32)]), False
    for seed in range(9):
        mixed, shares = targets.augmented(images, np.array([0, 1]), 2, config.resolved(settings), seed)
        np.testing.assert_allclose(mixed.mean((1, 2, 3)), shares[:, 1], atol=1e-6)
        mixed_any |= 0.1 < shares[0, 1] < 0.9
    assert mixed_any
    assert targets.augmented(images, np.array([0, 1]), 2, config.resolved({"label_smoothing": 0.5}), 0)[1][
        0
    ].tolist() == [0.75, 0.25]


def test_every_kind_of_data(image_folder, tars, tfrecords, tmp_path):  # noqa: F811
    def sizes(path, kind="images"):
        loaded = data.load(config.resolved({"dataset": kind, "dataset_path": path, "image_size": 8}))
        assert loaded.training.dataset[0][0].shape == loaded.validation.dataset[0][0].shape == (8, 8, 3)
        return len(loaded.training), len(loaded.validation), len(loaded.classes)

    pack(ImageFolder(image_folder), tmp_path / "pack")
    shutil.copytree(image_folder, tmp_path / "vehicles")
    (tmp_path / "vehicles" / "ant").rename(tmp_path / "vehicles" / "train")
    assert {sizes(path) for path in (image_folder, tars, tfrecords, tmp_path / "pack", tmp_path / "vehicles")} == {
        (22, 2, 3)
    }
    split = data.load(config.resolved({"dataset_path": image_folder}))
    assert sorted([*split.training.indices, *split.validation.indices]) == list(range(24))
    shutil.copy(
        tfrecords / "train-00000-of-00003",
        shutil.copytree(tfrecords, tmp_path / "shards") / "validation-00000-of-00001",
    )
    assert sizes(tmp_path / "shards") == (24, 10, 3)

    for part in ("train", "t10k"):
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">4I", 2051, 2, 9, 9) + bytes(162))
        )
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, 2) + b"\0\1")
    assert sizes(tmp_path, "fashion_mnist") == (2, 2, 2)
    batch = {"data": np.zeros((2, 3072), np.uint8), "fine_labels": [0, 1], "fine_label_names": ["a", "b"]}
    for name in ("train", "test", "meta"):
        (tmp_path / name).write_bytes(pickle.dumps(batch))
    assert sizes(tmp_path, "cifar100") == (2, 2, 2)
    (tmp_path / "test").write_bytes(pickle.dumps(print))
    with pytest.raises(OSError, match="would call"):
        sizes(tmp_path, "cifar100")


@pytest.mark.parametrize("depth", [8, 20, 32, 44, 56])
def test_a_cifar_resnet_has_its_depth(depth):
    model = torch_models.build(config.resolved({"model": f"resnet{depth}"}), 10)
    assert sum(weight.ndim > 1 and "shortcut" not in name for name, weight in model.named_parameters()) == depth
