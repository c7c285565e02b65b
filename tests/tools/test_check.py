import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from fastvision.cli import main
from fastvision.datasets import ImageFolder, pack
from tests.pictures import encoded, photograph


def test_clean_data_passes(command, image_folder, tmp_path):
    pack(ImageFolder(image_folder), tmp_path / "pack")
    for path in (image_folder, tmp_path / "pack"):
        status, result = command("check", path)
        assert (status, result["faults"], result["notes"]) == (0, {}, {})
        assert result["class_counts"] == {"all": {"ant": 8, "bee": 8, "cat": 8}}


def test_each_kind_of_finding(command, image_folder, tmp_path, capfd, monkeypatch):
    shutil.copytree(image_folder, tmp_path / "train")
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    whole = encoded(photograph(200, 200))
    files = {
        "train/ant/cut\x1b[2J.jpg": whole[: len(whole) // 2],
        "train/ant/png.jpg": encoded(photograph(20, 20), "PNG"),
        "train/ant/cmyk.jpg": encoded(photograph(21, 20).convert("CMYK")),
        "train/ant/deep.png": encoded(Image.fromarray(np.full((4, 4), 999, np.uint16)), "PNG"),
        "train/ant/turned.jpg": encoded(photograph(22, 20), exif=tags),
        "train/ant/huge.png": encoded(Image.new("1", (8000, 7000)), "PNG"),
        "train/ant/vast.png": encoded(Image.new("1", (8000, 8000)), "PNG"),
        "train/ant/moving.gif": b"",
        "train/ant/again.jpg": (image_folder / "ant/00.jpg").read_bytes(),
        "train/bee/not-a-bee.jpg": (image_folder / "cat/02.jpg").read_bytes(),
        "train/dog/notes.txt": b"",
        "test/unlabelled.jpg": whole,
        "val/ant/leaked.jpg": (image_folder / "ant/03.jpg").read_bytes(),
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    monkeypatch.setenv("FASTVISION_MAX_PIXELS", "60000000")
    status, result = command("check", tmp_path)
    faults = {"damaged": "cut", "too_large": "vast", "empty_classes": "dog in train"}
    faults |= {"in_several_splits": "leaked", "in_several_classes": "not-a-bee"}
    notes = {"duplicates": "again", "misnamed": "png.jpg is PNG", "cmyk": "cmyk.jpg", "16_bit": "deep"}
    notes |= {"exif_rotated": "turned", "huge": "8000x7000", "not_listed": "moving"}
    assert status == 3
    assert result["faults"].pop("differing_classes") == ["val lacks bee", "val lacks cat", "val lacks dog"]
    for expected, found in ((faults, result["faults"]), (notes, result["notes"])):
        assert found.keys() == expected.keys()
        assert all(len(found[kind]) == 1 and expected[kind] in str(found[kind]) for kind in found)

    with pytest.raises(SystemExit, match="3"):
        main(["check", str(tmp_path)])
    assert "cut\\x1b[2J.jpg" in capfd.readouterr().out


def test_a_wrong_path(tmp_path):
    with pytest.raises(SystemExit, match="nowhere is not a folder"):
        main(["check", str(tmp_path / "nowhere")])
