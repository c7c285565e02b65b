import json
import os
import re
import shutil
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image, PngImagePlugin

from fastvision.cli import main
from fastvision.image import decode_image, upright
from fastvision.recipes import config, preprocessing, tensorflow_engine, tensorflow_models
from fastvision.recipes.formats import SAVED_MODEL_FORMATS, format_of
from fastvision.recipes.models import STD
from fastvision.recipes.tensorflow_inference import model_input
from tests.hosts import two_hosts
from tests.pictures import encoded, photograph, with_alpha
from tests.recipes.common import Recipes
from tests.recipes.pictures import colour_folder
from tests.scripts import finish, start
from tests.scripts import run as run_script
from tests_tensorflow import model_server

pytestmark = pytest.mark.filterwarnings("ignore:num_processes", "ignore::DeprecationWarning")


class TestTensorFlow(Recipes):
    framework = "tensorflow"
    released_loss = 0.02608

    def weights_in(self, path):
        return np.concatenate([value.ravel() for name, value in np.load(path).items() if name.startswith("model/")])

    def run_job(self, job, schedule):
        return tensorflow_engine.run_job(job, schedule, 3, 1)

    @pytest.mark.slow
    def test_two_hosts_train_as_one_process_does_on_both_their_batches(self, tmp_path):
        data, settings = colour_folder(tmp_path / "data"), {"optimizer": "sgd", "max_updates": 3}
        with two_hosts() as hosts, ExitStack() as cleanup:
            cluster, jobs = {"worker": [f"{address}:8890" for _, address in hosts]}, []
            for rank, (prefix, _) in enumerate(hosts):
                description = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})
                job = start(
                    "from fastvision.cli import main; main()",
                    tmp_path / str(rank),
                    *self.arguments(data, tmp_path / "cluster", **settings),
                    command=[*prefix, sys.executable],
                    environment={"TF_CONFIG": description},
                )
                cleanup.callback(job.kill)
                jobs.append(job)
            assert [finish(job).count("Validation after") for job in jobs] == [1, 0]
        alone = self.train(data, tmp_path / "alone", micro_batch_size=4, **settings)
        np.testing.assert_allclose(self.weights_in(tmp_path / "cluster/best.npz"), alone, atol=1e-4)

    @pytest.mark.slow
    def test_a_messy_folder_from_check_to_requests(self, tmp_path, capsys, monkeypatch):
        images, run = self.messy_run(tmp_path, capsys)
        assert "files that the export cannot read: HEIC." in capsys.readouterr().err
        models = run.folder / "export"
        code = """
            import json, pathlib, sys
            sys.modules["fastvision"] = None
            import tensorflow as tf

            paths, model = sorted(pathlib.Path(sys.argv[2]).glob("*/IMG*")), tf.saved_model.load(sys.argv[1])
            outputs = model.signatures["serving_default"](images=tf.constant([path.read_bytes() for path in paths]))
            print(json.dumps([name.decode() for name in outputs["class_name"].numpy()]))
        """
        answers = json.loads(run_script(code, tmp_path / "fresh", models / "2", images).splitlines()[-1])
        assert answers == ["=top"] * 8 + ["bas é"] * 8

        server, port = model_server.start(models, "default", "127.0.0.1:0")

        def request(path, *arguments):
            main(["request", str(path), "--port", str(port), *map(str, arguments)])
            return capsys.readouterr().out

        try:
            printed = request(tmp_path / "data", "--batch-size", 5, "--num-threads", 3)
            assert f"Sent the val split in {images}\n2 image(s) were sent as PNG" in printed
            assert "18 images in 4 requests: accuracy 100.00%" in printed
            assert re.search(r"Sent all of .* trained on .*\n.*\n18 images", request(images))
            assert re.search(r"Sent the part held out of .*\n(.*\n)?\d images", request(images, "--run", run.folder))
            assert re.search(r"no labels\n.*\n9 images in 2 requests: [\d.]+ images/s", request(images / "=top"))
            shutil.copytree(images / "bas é", tmp_path / "one class/bas é")
            assert "accuracy 100.00%" in request(tmp_path / "one class")
            with pytest.raises(SystemExit, match=r"NOT_FOUND.*other"):
                request(images, "--model-name", "other")
        finally:
            server.stop(0).wait()
        with pytest.raises(SystemExit, match="No server answered"):
            request(images, "--timeout", 0.2)

        program = tmp_path / "tensorflow_model_server"
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -P "{model_server.__file__}" "$@"')
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        printed = request(images, "--serve", models, "--num-requests", 7)
        assert re.search(r"56 images in 7 requests.*\nLatency: p50 .* p99", printed)


def oriented_files(image):
    for orientation in range(10):
        for endian in "<>":
            exif = Image.Exif()
            exif.endian = endian
            exif.update({ExifTags.Base.Make: "A phone", ExifTags.Base.Orientation: orientation})
            yield from (encoded(image, name, exif=exif) for name in ("JPEG", "PNG", "WEBP"))
    xmp = '<x:xmpmeta>é\n<rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    yield from (encoded(image, name, xmp=xmp.encode()) for name in ("JPEG", "WEBP"))
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", xmp)
    yield encoded(image, "PNG", pnginfo=text)
    exif[ExifTags.Base.Orientation] = 8
    yield encoded(image, exif=exif, xmp=xmp.encode())
    yield from (encoded(image, exif=exif.tobytes()[:length]) for length in (14, 20, 30))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_an_export_gives_the_model_what_validation_does():
    image = photograph(53, 38)
    files = [*oriented_files(image), encoded(image, progressive=True)]
    files += [encoded(image.convert(mode)) for mode in ("L", "CMYK")]
    for variant in (image, image.convert("L"), image.convert("1"), image.quantize(64), with_alpha(image)):
        files += [encoded(variant, name) for name in ("PNG", "WEBP", "GIF", "BMP")]
    files.append(encoded(Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 257), "PNG"))
    settings = config.resolved({"image_size": 24, "apply_exif_orientation": True})
    steps, transform = preprocessing.description(settings), preprocessing.transform_for(settings, is_training=False)
    in_graph = tf.function(lambda file: model_input(file, steps), input_signature=[tf.TensorSpec([], tf.string)])
    readable = [file for file in files if format_of(file) in SAVED_MODEL_FORMATS]
    assert len(readable) == len(files) - 3  # BMP files with a palette
    for number, file in enumerate(readable):
        levels = np.abs(in_graph(file) - transform(upright(decode_image(file)))) * STD * 255
        assert levels.max() < 1.01, (number, format_of(file))


def test_keras_applications():
    model = tensorflow_models.build(config.resolved({"model": "mobilenet", "image_size": 32}), 3)
    assert model(np.zeros((1, 32, 32, 3))).shape == (1, 3)
    with pytest.raises(ValueError, match="Did you mean 'resnet50'"):
        tensorflow_models.build(config.resolved({"model": "resnet500"}), 3)
