"""What the recipes of both frameworks must do. A subclass names the framework, and reads its checkpoints."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from fastvision.cli import main
from fastvision.recipes import config, folder, timing


def rows_of(run):
    with open(run / "log.csv") as file:
        return list(csv.DictReader(file))


class Recipes:
    framework: str

    def weights_in(self, path):
        raise NotImplementedError

    def arguments(self, data, output, **settings):
        usual = {"config": "resnet8_folder", "framework": self.framework, "dataset_path": data, "output_dir": output}
        usual |= {"image_size": 16, "micro_batch_size": 2, "num_epochs": 2, "validation_share": 0.2}
        flags = {name.replace("_", "-"): value for name, value in (usual | settings).items() if value is not None}
        return ["train", *(f"--no-{name}" if value is False else f"--{name}={value}" for name, value in flags.items())]

    def train(self, data, output, **settings):
        main(self.arguments(data, output, **settings))
        return output and self.weights_in(folder.checkpoints_in(output, self.framework)[-1])

    def test_a_run_resumes_after_a_kill_and_validates_its_checkpoints(self, image_folder, tmp_path, capfd):
        """19 images train, in 2 updates of 8 an epoch."""
        settings = {"num_processes": 2, "gradient_accumulation": 2, "num_epochs": 12, "checkpoints_per_epoch": 2}
        settings |= {"logs_per_epoch": "1/3", "mixup_alpha": 0.2, "cutmix_alpha": 1, "label_smoothing": 0.1}
        whole = self.train(image_folder, tmp_path / "whole", **settings)
        assert "Global batch 8 = 2 images x 2 process(es) x 2 accumulated" in capfd.readouterr().out
        rows = rows_of(tmp_path / "whole")
        assert [(row["phase"][0], row["update"]) for row in rows] == [
            ("t", "6"),
            ("t", "12"),
            ("t", "18"),
            ("t", "24"),
            ("v", "24"),
        ]
        assert next(tmp_path.glob("whole/tensorboard/events*")).read_bytes().count(b"training/loss") == 4

        command = [sys.executable, "-m", "fastvision", *self.arguments(image_folder, tmp_path / "broken", **settings)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            while len(folder.checkpoints_in(tmp_path / "broken", self.framework)) < 3:
                assert process.poll() is None
                time.sleep(0.005)
            os.kill(process.pid, signal.SIGKILL)
            process.communicate()
        for path in folder.checkpoints_in(tmp_path / "broken", self.framework)[3:]:
            path.unlink()  # however late the kill came
        np.testing.assert_allclose(self.train(image_folder, tmp_path / "broken", **settings), whole, atol=1e-5)
        assert "Resuming after update 3" in capfd.readouterr().out

        self.train(image_folder, None, training=False, checkpoint_input_dir=tmp_path / "whole")
        lines = [line for line in capfd.readouterr().out.splitlines() if line.startswith("Validation of")]
        assert len(lines) == 24
        assert f"loss {float(rows[-1]['loss']):.4f}" in lines[-1]
        with pytest.raises(SystemExit, match=r"^[^\n]*is for another model[^\n]*$"):
            self.train(image_folder, None, training=False, checkpoint_input_dir=tmp_path / "whole", model="resnet20")

    @pytest.mark.parametrize(("momentum", "are_equal"), [(0, True), (0.9, False)])
    def test_weight_decay_and_l2(self, tmp_path, momentum, are_equal):
        """In this process, to spare four starts."""
        results = []
        for name in ("weight_decay", "l2_regularization"):
            settings = config.resolved({"framework": self.framework, "image_size": 8, "momentum": momentum, name: 0.1})
            engine, random = self.engine(timing.Timing.of(settings, 1, None)), np.random.default_rng(0)
            for _ in range(3):
                batch = random.standard_normal((4, 8, 8, 3), np.float32), np.eye(3, dtype=np.float32)[[0, 1, 2, 0]]
                engine.update(iter([batch]), 0.05, 0)
            engine.save(tmp_path / name, 3)
            results.append(self.weights_in(tmp_path / name))
        assert (np.abs(results[0] - results[1]).max() < 1e-5) == are_equal

    def exported(self, image_folder, tmp_path, **settings):
        """The folder, its description, and the logged validation on all images."""
        for part in ("train", "val"):
            shutil.copytree(image_folder, tmp_path / "data" / part)
        self.train(tmp_path / "data", tmp_path / "run", num_epochs=6, micro_batch_size=8, image_size=32, **settings)
        for _ in range(2):
            main(["export", str(tmp_path / "run")])
        target = tmp_path / "run" / "export" / "2"
        return target, json.loads((target / "model.json").read_text()), rows_of(tmp_path / "run")[-1]
