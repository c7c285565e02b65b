"""explain()"""

import re
import shutil

import cv2
import pytest
import torch
import torchvision
from PIL import Image, ImageFilter

from fastvision.loaders import Loader
from tests.loaders.common import Calling, both_kinds, images, training_set


@both_kinds
def test_explain(image_folder, tmp_path, worker_type):
    folder = shutil.copytree(image_folder, tmp_path / "images")
    Image.open(folder / "ant/00.jpg").save(folder / "ant/00.jpg", keep_rgb=True)
    Image.open(folder / "ant/03.jpg").save(folder / "ant/03.jpg", "PNG")
    dataset = training_set(folder)
    dataset.transform.transforms.insert(2, lambda image: image.filter(ImageFilter.EMBOSS))
    loader, state = Loader(dataset, 5, seed=0, worker_type=worker_type), torch.get_rng_state()
    assert "Run a pass" in loader.explain()
    assert torch.equal(torch.get_rng_state(), state)
    images(loader)
    text = loader.explain()
    for line in (
        "decode > crop > resize",
        "1  decoded whole: a PNG",
        "1  decoded whole by libjpeg",
        "24  pixels were copied to Pillow for Image.filter",
    ):
        assert line in text
    assert re.search(r"[1-9]\d*  decode\n", text)
    assert "100% of 22 look-ups" in text
    assert 0 < loader.statistics.waiting_share <= 1


@pytest.mark.parametrize(
    ("decode", "name"),
    [
        (lambda path: Image.open(path).convert("RGB"), "PIL.Image.open"),
        (lambda path: cv2.imread(path), "OpenCV"),
        (torchvision.io.decode_image, "torchvision.io"),
        (torchvision.datasets.folder.pil_loader, "torchvision's dataset"),
    ],
)
def test_it_says_when_decoding_happened_elsewhere(image_folder, decode, name):
    text = Loader(Calling(3, lambda _: decode(str(image_folder / "ant/00.jpg")))).explain()
    assert re.search(rf"3  decoded outside fastvision, by {name}\. Use .*fastvision", text)


def test_our_own_pipeline_has_no_fallback(image_folder):
    assert "Fell back:\n  nothing" in Loader(training_set(image_folder)).explain()
