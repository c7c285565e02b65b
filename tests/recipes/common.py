"""What the recipes of both frameworks must do. A subclass names the framework, and reads its checkpoints."""

import csv
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pillow_heif
import pytest

from fastvision.cli import main
from fastvision.recipes import config, runs
from fastvision.recipes.schedule import Schedule
from tests.recipes.pictures import colour_folder, draw, marked

RELEASED_RUNS = Path(__file__).with_name("runs-0.1.0")  # each stopped in the middle of its first epoch


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def validations(run):
    return [row for row in table(run / "log.csv") if row["phase"] == "validation"]


def predictions(run, *arguments):
    main(["predict", str(run), *map(str, arguments), "-o", str(run.parent / "out.csv"), "--overwrite"])
    return table(run.parent / "out.csv")


def messy_folder(root):
    """Two classes that only the EXIF tag tells apart, as people's folders come: wrapped, cluttered, in many formats."""
    for split, count in (("Training", 16), ("Valid", 8)):
        for name in ("=top", "bas é"):
            (folder := root / "phone photos" / split / name).mkdir(parents=True)
            (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
            (folder / "._IMG_0.jpg").write_bytes(b"\0\5\x16\7")
            (folder / "notes.txt").write_text("mine")
            for number in range(count):
                seed = 100 * count + 2 * number + (name == "=top")
                image, exif = marked(name == "=top", seed, (1, 3, 6, 8)[number % 4])
                image.save(folder / f"IMG_{number}.{('jpg', 'JPG', 'png', 'webp', 'jpeg')[number % 5]}", exif=exif)
            pillow_heif.from_pillow(marked(name == "=top", count)[0]).save(folder / "live.HEIC")
    (root / "__MACOSX").mkdir()
    return root


class Recipes:
    framework: str
    released_loss: float  # in the last validation, when 0.1.0 itself resumed its run

    def weights_in(self, path):
        raise NotImplementedError

    def run_job(self, job, schedule):
        raise NotImplementedError

    def arguments(self, data, output, **settings):
        usual = {"config": "resnet8_folder", "framework": self.framework, "dataset_path": data, "output_dir": output}
        usual |= {"image_size": 16, "micro_batch_size": 2, "num_epochs": 2, "validation_share": 0.2}
        flags = {name.replace("_", "-"): value for name, value in (usual | settings).items() if value is not None}
        return ["train", *(f"--no-{name}" if value is False else f"--{name}={value}" for name, value in flags.items())]

    def train(self, data, output, **settings):
        main(self.arguments(data, output, **settings))
        return output and self.weights_in(runs.checkpoints_in(output, self.framework)[-1])

    @pytest.mark.slow
    def test_a_run_resumes_after_a_kill_and_validates_its_checkpoints(self, tmp_path, capfd):
        """18 images train, in 2 updates of 8 an epoch."""
        data = colour_folder(tmp_path / "data/train", 6).parent
        colour_folder(data / "val", 1, first_seed=100)
        settings = {"num_processes": 2, "gradient_accumulation": 2, "num_epochs": 6, "checkpoints_per_epoch": 2}
        settings |= {"logs_per_epoch": "1/3", "mixup_alpha": 0.2, "cutmix_alpha": 1, "label_smoothing": 0.1}
        whole = self.train(data, tmp_path / "whole", **settings)
        assert "Global batch 8 = 2 images x 2 process(es) x 2 accumulated" in capfd.readouterr().out
        rows = table(tmp_path / "whole/log.csv")
        assert " ".join(row["phase"][0] + row["update"] for row in rows) == "v2 v4 t6 v6 v8 v10 t12 v12"
        assert next(tmp_path.glob("whole/tensorboard/events*")).read_bytes().count(b"training/loss") == 2

        command = [sys.executable, "-m", "fastvision", *self.arguments(data, tmp_path / "broken", **settings)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            while len(runs.checkpoints_in(tmp_path / "broken", self.framework)) < 3:
                assert process.poll() is None
                time.sleep(0.005)
            process.kill()
            process.communicate()
        for path in runs.checkpoints_in(tmp_path / "broken", self.framework)[3:]:
            path.unlink()  # however late the kill came
        np.testing.assert_allclose(self.train(data, tmp_path / "broken", **settings), whole, atol=1e-5)
        assert "Resuming after update 3" in capfd.readouterr().out

        self.train(data, None, training=False, checkpoint_input_dir=tmp_path / "whole")
        lines = [line for line in capfd.readouterr().out.splitlines() if line.startswith("Validation of")]
        assert len(lines) == 12
        assert lines[-1].endswith("on 3 images")
        assert float(lines[-1].split()[4][:-1]) == pytest.approx(float(rows[-1]["loss"]), abs=1e-4)
        with pytest.raises(SystemExit, match=r"^[^\n]*is for another model[^\n]*$"):
            self.train(data, None, training=False, checkpoint_input_dir=tmp_path / "whole", model="resnet20")

    @pytest.mark.slow
    @pytest.mark.parametrize(("momentum", "are_equal"), [(0, True), (0.9, False)])
    def test_weight_decay_and_l2(self, tmp_path, momentum, are_equal):
        def job(engine):
            random = np.random.default_rng(0)
            for _ in range(3):
                batch = random.standard_normal((4, 8, 8, 3), np.float32), np.eye(3, dtype=np.float32)[[0, 1, 2, 0]]
                engine.update(iter([batch]), 0.05, 0)
            engine.save(tmp_path / "checkpoint", 3)
            return self.weights_in(tmp_path / "checkpoint")

        usual = {"framework": self.framework, "image_size": 8, "momentum": momentum}
        decayed, regularised = (
            self.run_job(job, Schedule.of(config.resolved(usual | {name: 0.1}), 1, None))
            for name in ("weight_decay", "l2_regularization")
        )
        assert (np.abs(decayed - regularised).max() < 1e-5) == are_equal

    @pytest.mark.slow
    def test_a_run_of_the_released_version_exports_and_resumes_with_its_split(self, tmp_path, capsys):
        data, run = colour_folder(tmp_path / "data"), tmp_path / "run"
        pillow_heif.from_pillow(marked(True, 0)[0]).save(data / "blue/000.heic")  # which 0.1.0 did not list
        shutil.copytree(RELEASED_RUNS / self.framework, run, copy_function=shutil.copy)
        main(["export", str(run)])
        assert "update-0000002" in capsys.readouterr().out
        assert not json.loads((run / "export/1/model.json").read_text())["preprocessing"]["apply_exif_orientation"]

        settings = {"micro_batch_size": 6, "optimizer": "sgd", "learning_rate": 0.02, "mixup_alpha": 0.2, "seed": 5}
        self.train(data, run, **settings)
        assert float(validations(run)[-1]["loss"]) == pytest.approx(self.released_loss, abs=1e-3)
        assert runs.Run.read(run).config.split_by == "position"
        draw(data / "blue/new.png", "blue", 1000)
        with pytest.raises(SystemExit, match="training data has changed"):
            self.train(data, run, **settings)

    def messy_run(self, tmp_path, capsys):
        """Takes a messy folder through check, train, predict and export. Returns the validation images and the run."""
        data, run = messy_folder(tmp_path / "data"), tmp_path / "run"
        (broken := data / "phone photos/Training/=top/cut.jpg").write_bytes(b"\xff\xd8\xff\xe0")
        with pytest.raises(SystemExit) as stopped:
            main(["check", str(data)])
        assert stopped.value.code == 3
        assert "cut.jpg" in capsys.readouterr().out
        with pytest.raises(SystemExit, match=r"cut\.jpg"):
            self.train(data, run, num_epochs=10, micro_batch_size=5, augmentation="none")
        images = data / "phone photos/Valid"
        broken.unlink()
        self.train(data, run, num_epochs=10, micro_batch_size=5, augmentation="none")
        printed = capsys.readouterr().out
        assert "Training on 34 images" in printed
        assert "9   100.0%     100.0%  bas é" in printed
        assert [row["class"] for row in table(run / "best-classes.csv")] == ["'=top", "bas é"]

        (images / "cut.jpg").write_bytes((images / "=top/IMG_0.jpg").read_bytes()[:-40])
        (images / "bas é/empty.png").touch()
        rows = predictions(run, images, "--batch-size", 4)
        errors = capsys.readouterr().err
        assert "cut.jpg" in errors
        assert "empty.png" in errors
        assert len(rows) == 18
        assert all(row["class"].lstrip("'") == Path(row["path"]).parent.name for row in rows)
        loss = -np.log([float(row["probability"]) for row in rows]).mean()
        assert loss == pytest.approx(runs.Run.read(run).best().loss, abs=1e-5)
        upside_down = images / "=top/IMG_1.JPG"
        assert [row["class"] for row in predictions(run, upside_down, "--no-apply-exif-orientation")] == ["bas é"]
        (images / "cut.jpg").unlink()
        (images / "bas é/empty.png").unlink()

        capsys.readouterr()
        (run / "export/1").mkdir(parents=True)
        (run / "export/.unfinished-killed/model").mkdir(parents=True)
        main(["export", str(run)])
        assert sorted(path.name for path in (run / "export").iterdir()) == ["1", "2"]
        return images, runs.Run.read(run)
