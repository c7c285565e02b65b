import runpy
import shutil
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from tests.documents import CHECKOUT


@pytest.mark.filterwarnings("ignore")
def test_embeddings_of_a_flat_folder(image_folder, tmp_path, monkeypatch, capfd):
    photos = shutil.copytree(image_folder / "ant", tmp_path / "photos")
    (photos / "03.jpg").write_bytes(b"<html>")
    arguments = [photos, "-o", tmp_path / "out.npz", "--model", "test_resnet", "--untrained"]
    monkeypatch.setattr(sys, "argv", ["embeddings.py", *map(str, arguments)])
    runpy.run_path(str(CHECKOUT / "examples/embeddings.py"), run_name="__main__")
    assert "03.jpg" in capfd.readouterr().err

    saved = np.load(tmp_path / "out.npz")
    assert saved["paths"].tolist() == sorted(str(path) for path in photos.iterdir() if path.name != "03.jpg")
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=0).eval()
    steps = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.inference_mode():
        expected = model(torch.stack([steps(Image.open(path)) for path in saved["paths"]]))
    np.testing.assert_allclose(saved["embeddings"], torch.nn.functional.normalize(expected), atol=1e-5)
