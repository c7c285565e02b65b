import runpy
import sys

import numpy as np
import pytest
from PIL import Image

from tests.documents import CHECKOUT


@pytest.mark.slow
def test_the_segmentation_example_learns(tmp_path, monkeypatch, capsys):
    """It can only if each mask stays aligned with its image, as the squares lie anywhere."""
    random = np.random.default_rng(0)
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for number in range(40):
        mask = np.zeros((48, 64), np.uint8)
        for label in (1, 2):
            top, left = random.integers(0, (28, 44))
            mask[top : top + 20, left : left + 20] = label
        colours = np.array([(90, 90, 90), (220, 40, 40), (40, 40, 220)], np.uint8)
        Image.fromarray(colours[mask]).save(tmp_path / "images" / f"{number}.jpg")
        Image.fromarray(mask).save(tmp_path / "masks" / f"{number}.png")
    monkeypatch.setattr(
        sys, "argv", ["segmentation.py", str(tmp_path), "--classes", "3", "--size", "32", "--epochs", "8"]
    )
    runpy.run_path(str(CHECKOUT / "examples/segmentation.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.8
