import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from fastvision.cli import main
from fastvision.recipes import config, tensorflow_engine, tensorflow_models
from fastvision.train.sums import Sums
from tests.recipes.common import Recipes
from tests.scripts import run
from tests_tensorflow import model_server

pytestmark = pytest.mark.filterwarnings("ignore:num_processes", "ignore::DeprecationWarning")
FASHION_MNIST = Path(os.environ.get("FASTVISION_TEST_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


class TestTensorFlow(Recipes):
    framework = "tensorflow"

    def weights_in(self, path):
        return np.concatenate([value.ravel() for name, value in np.load(path).items() if name.startswith("model/")])

    def engine(self, timing):
        with ExitStack() as resources:
            return tensorflow_engine.start(timing, 3, Sums(1, resources), None)

    def test_export_and_request(self, image_folder, tmp_path, capsys, monkeypatch):
        target, _, validation = self.exported(image_folder, tmp_path)
        code = """
            import pathlib, sys
            sys.modules["fastvision"] = None
            import numpy as np, tensorflow as tf

            paths, model = sorted(pathlib.Path(sys.argv[2]).glob("*/*")), tf.saved_model.load(sys.argv[1])
            outputs = model.signatures["serving_default"](images=tf.constant([path.read_bytes() for path in paths]))
            print(-np.log(outputs["probabilities"].numpy()[range(24), np.arange(24) // 8]).mean())
        """
        # TensorFlow's resize is within a level of Pillow's.
        assert float(run(code, tmp_path / "fresh", target, image_folder).split()[-1]) == pytest.approx(
            float(validation["loss"]), abs=0.005
        )

        server, port = model_server.start(target.parent, "default", "127.0.0.1:0")
        try:
            main(["request", str(image_folder), "--port", str(port), "--batch-size", "5", "--num-threads", "3"])
            assert f"24 images in 5 requests: accuracy {float(validation['accuracy']):.2%}" in capsys.readouterr().out
            with pytest.raises(SystemExit, match=r"NOT_FOUND.*other"):
                main(["request", str(image_folder), "--port", str(port), "--model-name", "other"])
        finally:
            server.stop(0).wait()
        with pytest.raises(SystemExit, match="No server answered"):
            main(["request", str(image_folder), "--port", str(port), "--timeout", "0.2"])

        (program := tmp_path / "tensorflow_model_server").write_text(
            f'#!/bin/sh\nexec "{sys.executable}" -P "{model_server.__file__}" "$@"'
        )
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        main(["request", str(image_folder), "--serve", str(target.parent), "--num-requests", "7"])
        assert re.search(r"56 images in 7 requests.*\nLatency: p50 .* p99", capsys.readouterr().out)


def test_keras_applications():
    assert tensorflow_models.build(config.resolved({"model": "mobilenet", "image_size": 32}), 3)(
        np.zeros((1, 32, 32, 3))
    ).shape == (1, 3)
    with pytest.raises(ValueError, match="Did you mean 'resnet50'"):
        tensorflow_models.build(config.resolved({"model": "resnet500"}), 3)


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="install Debian's dataset-fashion-mnist")
def test_the_mirrored_example_learns(tmp_path):
    example = Path(__file__).parents[1] / "examples" / "fashion_mnist_mirrored.py"
    arguments = FASHION_MNIST, "--samples", "4000", "--epochs", "1", "--checkpoint", tmp_path / "saved"
    output = subprocess.run([sys.executable, example, *arguments], capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"accuracy ([\d.]+)%", output)[1]) > 65
