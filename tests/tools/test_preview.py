import numpy as np
import pytest
from PIL import Image

from fastvision.cli import main
from fastvision.datasets import pack


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def first_tile(command, *arguments):
    assert command("preview", *arguments, "--overwrite")[0] == 0
    return np.asarray(Image.open("preview.png"))[:224, :224].astype(int)


def square():
    """White on black."""
    pixels = np.zeros((100, 120), np.uint8)
    pixels[30:70, 20:70] = 255
    return Image.fromarray(pixels)


def test_colours_and_labels(command, tmp_path):
    (tmp_path / "data" / "café").mkdir(parents=True)
    Image.new("RGB", (50, 60), (200, 100, 30)).save("data/café/1.png")
    assert (first_tile(command, "data") == (200, 100, 30)).all()
    assert np.asarray(Image.open("preview.png"))[224:].min() < 100  # the caption
    with pytest.raises(SystemExit, match="exists"):
        main(["preview", "data"])
    tiles = command("preview", "data", "--recipe", "dino", "-o", "views.png")[1]["tiles"]
    assert tiles == [{"index": 0, "label": "café"}] * 10


@pytest.mark.parametrize("seed", range(3))
def test_a_mask_stays_on_its_object(command, tmp_path, seed):
    for kind, image in (("images", square()), ("masks", square().point(lambda level: level > 0))):
        (tmp_path / "data" / kind).mkdir(parents=True)
        image.save(f"data/{kind}/1.png")
    tile = first_tile(command, "data", "--seed", seed)
    is_tinted, is_bright = np.ptp(tile, axis=2) > 30, tile.min(2) > 128
    assert is_tinted.any()
    assert (is_tinted != is_bright).mean() < 0.04
    with pytest.raises(SystemExit, match="away from its masks"):
        main(["preview", "data", "--recipe", "simclr", "--overwrite"])


@pytest.mark.parametrize("target", [{"boxes": [[20, 30, 70, 70]]}, [{"bbox": [20, 30, 50, 40]}]])
def test_a_box_stays_on_its_object(command, target):
    pack([(square().convert("RGB"), target)], "pack")
    tile = first_tile(command, "pack", "--recipe", "validation")
    outline, inside = (np.argwhere(where) for where in (np.ptp(tile, axis=2) > 30, tile.min(2) > 128))
    np.testing.assert_allclose([outline.min(0), outline.max(0)], [inside.min(0), inside.max(0)], atol=4)


def test_a_users_dataset_keeps_its_transform(command, image_folder, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from fastvision import datasets, transforms as T\n"
        "steps = T.Compose([T.Resize((9, 9)), T.Grayscale(3), T.ToArray(), T.Normalize(0.4, 0.2)])\n"
        f"data = datasets.ImageFolder({str(image_folder)!r}, steps)"
    )
    tile = first_tile(command, "mine.py:data")
    assert np.ptp(tile, axis=2).max() == 0 < np.ptp(tile)
