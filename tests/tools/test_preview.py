import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from fastvision.cli import main
from fastvision.datasets import pack
from fastvision.tools import captions
from tests.datasets.common import turned_by_exif, write_tree

DEJAVU = Path("/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf")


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


@pytest.fixture
def machine_without_fonts(monkeypatch):
    monkeypatch.setattr(captions, "_FONT_FOLDERS", ())
    monkeypatch.setattr(captions, "_font_files", captions._font_files.__wrapped__)
    monkeypatch.setattr(captions, "_font_for", captions._font_for.__wrapped__)


def test_without_the_extra_a_warning_names_it(machine_without_fonts, monkeypatch):
    for package in captions._FONT_PACKAGES:
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.warns(UserWarning, match="'fonts' extra, or Debian's fonts-noto"):
        assert captions.caption("猫", 224) == captions.caption("\\u732b", 224)


@pytest.mark.filterwarnings("error")
def test_the_extra_draws_class_names_of_any_script(machine_without_fonts):
    names = "кот пёс γάτα φίδι 猫 犬 ねこ いぬ 말 소 قطة كلب חתול פרפר नल घर แมว ช้าง ድመት ውሻ பூனை நாய் mèo chó 🐈 🐕"
    drawn = {captions.caption(f"0  {name}", 224).tobytes() for name in ["", *names.split()]}
    assert len(drawn) == 1 + len(names.split())


@pytest.fixture
def fonts(monkeypatch):
    """The list of font files that captions may use."""
    files = []
    monkeypatch.setattr(captions, "_font_files", lambda: files)
    monkeypatch.setattr(captions, "_font_for", captions._font_for.__wrapped__)
    return files


def test_letters_that_no_font_has_are_written_as_codes(fonts, tmp_path):
    (tmp_path / "damaged.ttf").touch()
    fonts.append(tmp_path / "damaged.ttf")
    with pytest.warns(UserWarning, match="No font here has 'नि'"):
        assert captions.caption("नि", 224) == captions.caption("\\u0928\\u093f", 224)


@pytest.mark.skipif(not DEJAVU.exists(), reason="install Debian's fonts-dejavu-core")
def test_the_first_font_with_the_letters_draws_them(fonts):
    fonts.extend([DEJAVU.with_name("DejaVuSerif.ttf"), DEJAVU])
    expected = Image.new("L", (224, captions.HEIGHT), "white")
    ImageDraw.Draw(expected).text((2, 13), "חתול", "black", ImageFont.truetype(DEJAVU, 13), anchor="ls")
    assert captions.caption("חתול", 224) == expected


@pytest.mark.parametrize(
    "names", ["classes = ['a', 'b']", "classes = [('a',), ('b', 'c')]", "class_to_idx = {'b': 1}", "classes = {1: 'b'}"]
)
def test_class_names_of_a_users_dataset(command, tmp_path, names):
    (tmp_path / "mine.py").write_text(
        f"import numpy as np\nclass Mine(list):\n    {names}\ndata = Mine([(np.zeros((4, 4, 3), 'u1'), np.array(1))])"
    )
    assert command("preview", "mine.py:data")[1]["tiles"] == [{"index": 0, "label": "b"}]


def test_a_flat_folder_of_turned_photographs(command, tmp_path, capfd):
    image = Image.new("L", (64, 64))
    image.paste(255, (0, 0, 32, 64))
    image.save(write_tree(tmp_path, "photos/1.png") / "photos/1.png", exif=turned_by_exif())
    assert command("preview", "photos")[1]["tiles"] == [{"index": 0, "label": "1.png"}]
    main(["pack", "photos", "turned", "--apply-exif-orientation"])
    assert "Packed 1 images" in capfd.readouterr().out
    for arguments, bottom_left in (
        (["photos"], 255),
        (["photos", "--apply-exif-orientation"], 0),
        (["turned"], 0),
        (["turned", "--no-apply-exif-orientation"], 255),
    ):
        assert first_tile(command, *arguments, "--recipe", "validation")[-1, 0, 0] == bottom_left
