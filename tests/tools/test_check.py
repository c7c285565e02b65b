import shutil

import numpy as np
import pytest
from PIL import Image

from fastvision.cli import main
from fastvision.datasets import ImageFolder, pack
from tests.datasets.common import heic, turned_by_exif, write_tree
from tests.pictures import encoded, photograph


def test_clean_data_passes(command, image_folder, tmp_path):
    pack(ImageFolder(image_folder), tmp_path / "pack")
    for path in (image_folder, tmp_path / "pack"):
        status, result = command("check", path)
        assert (status, result["faults"], result["notes"]) == (0, {}, {})
        assert result["class_counts"] == {"all": {"ant": 8, "bee": 8, "cat": 8}}


def test_each_kind_of_finding(command, image_folder, tmp_path, capfd, monkeypatch):
    shutil.copytree(image_folder, tmp_path / "train")

    whole = encoded(photograph(200, 200))
    files = {
        "train/ant/cut\x1b[2J.jpg": whole[: len(whole) // 2],
        "train/ant/png.jpg": encoded(photograph(20, 20), "PNG"),
        "train/ant/cmyk.jpg": encoded(photograph(21, 20).convert("CMYK")),
        "train/ant/deep.png": encoded(Image.fromarray(np.full((4, 4), 999, np.uint16)), "PNG"),
        "train/ant/turned.jpg": encoded(photograph(22, 20), exif=turned_by_exif()),
        "train/ant/huge.png": encoded(Image.new("1", (8000, 7000)), "PNG"),
        "train/ant/vast.png": encoded(Image.new("1", (8000, 8000)), "PNG"),
        "train/ant/moving.gif": b"",
        "train/ant/again.jpg": (image_folder / "ant/00.jpg").read_bytes(),
        "train/bee/not-a-bee.jpg": (image_folder / "cat/02.jpg").read_bytes(),
        "train/dog/notes.txt": b"",
        "test/unlabelled.jpg": encoded(photograph(23, 20)),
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


@pytest.mark.parametrize("folders", ["Train,Val", "wrapper/training,wrapper/validation", "seg_train,seg_test"])
def test_splits_are_not_classes(command, tmp_path, folders):
    status, result = command("check", write_tree(tmp_path, f"{{{folders}}}/{{blue,red}}/1.jpg", "cover.jpg"))
    assert (status, list(result["class_counts"].values())) == (0, [{"blue": 1, "red": 1}] * 2)
    assert result["notes"] == {"left_out": [str(tmp_path / "cover.jpg")]}


def test_a_flat_folder(command, tmp_path, capfd):
    write_tree(tmp_path, "{1,2,more/3}.jpg")
    main(["check", str(tmp_path)])
    assert "no classes" in capfd.readouterr().out
    (tmp_path / "2.jpg").write_bytes(b"")
    status, result = command("check", tmp_path)
    assert (status, result["images"], list(result["faults"])) == (3, {"all": 3}, ["damaged"])


def test_an_ambiguous_folder_is_settled_by_a_flag(command, tmp_path):
    write_tree(tmp_path, "{a,b}/{day,night}/1.jpg")
    with pytest.raises(SystemExit, match="--layout classes"):
        main(["check", str(tmp_path)])
    assert command("check", tmp_path, "--layout", "classes")[1]["class_counts"] == {"all": {"a": 2, "b": 2}}


def test_turned_photographs_and_their_masks(command, tmp_path):
    write_tree(tmp_path, "{images,masks}/1.png")
    photograph(30, 20).save(tmp_path / "images/1.png", exif=turned_by_exif())
    Image.new("L", (20, 30)).save(tmp_path / "masks/1.png")
    assert list(command("check", tmp_path)[1]["faults"]) == ["damaged"]
    assert list(command("check", tmp_path / "images")[1]["notes"]) == ["exif_rotated"]
    for path in (tmp_path, tmp_path / "images"):
        status, result = command("check", path, "--apply-exif-orientation")
        assert (status, result["notes"]) == (0, {})


@pytest.mark.parametrize("name", ["a/2.HEIC", "a/heic.jpg"])
def test_phone_formats_are_read_or_named(command, tmp_path, monkeypatch, name):
    write_tree(tmp_path, "{a,b}/1.jpg")
    (tmp_path / name).write_bytes(heic(photograph(32, 16)))
    status, result = command("check", tmp_path)
    assert (status, result["images"], bool(result["notes"])) == (0, {"all": 3}, name.endswith("jpg"))
    monkeypatch.setattr("fastvision.image.formats.has_decoder", lambda _: False)
    status, result = command("check", tmp_path)
    assert status == 3
    assert name in result["faults"]["no_decoder"][0]
