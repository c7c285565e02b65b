import io
import warnings

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from fastvision.cli import main
from fastvision.datasets import ImageFiles, ImageFolder, TarDataset, folder, pack
from fastvision.image import decode_image, formats, open_image, upright
from tests.datasets.common import heic, turned_by_exif, write_tar, write_tree
from tests.pictures import assert_same, encoded, photograph, pillow_rgb

IMAGE = photograph(64, 48)
HEIC, AVIF = heic(IMAGE), encoded(IMAGE, "AVIF")


@pytest.fixture
def photos(tmp_path):
    write_tree(tmp_path / "photos", "a/0.jpg")
    (tmp_path / "photos/a/1.HEIC").write_bytes(HEIC)
    (tmp_path / "photos/a/2.avif").write_bytes(AVIF)
    return tmp_path / "photos"


def test_every_dataset_loads_them(photos, tmp_path):
    files = [(path.name, path.read_bytes()) for path in sorted(photos.glob("a/*"))]
    tar = TarDataset(write_tar(tmp_path / "a.tar", files), label_key=None)
    for dataset in (ImageFolder(photos), ImageFiles(photos), pack(ImageFolder(photos), tmp_path / "pack"), tar):
        assert_same(dataset[1][0], np.asarray(pillow_heif.open_heif(io.BytesIO(HEIC)).to_pillow()))
        assert_same(dataset[2][0], pillow_rgb(AVIF))
    assert "HEIF" not in Image.OPEN


def test_without_the_extra_they_are_named(photos, monkeypatch):
    monkeypatch.setattr(formats, "has_decoder", lambda _: False)
    with pytest.warns(UserWarning, match=r"Left out 2 .*1\.HEIC.*'heif' extra"):
        assert len(ImageFolder(photos)) == 1
    for index, name in ((1, "HEIC"), (2, "AVIF")):
        with pytest.raises(OSError, match=f"it is {name}.*'heif' extra"):
            ImageFiles(photos)[index]


def test_a_loader_of_the_users_gets_torchvisions_files_and_a_warning(photos):
    with pytest.warns(UserWarning, match="Left out 2 .*extensions"):
        assert len(ImageFolder(photos, loader=Image.open)) == 1
    with warnings.catch_warnings(action="ignore"):
        assert len(ImageFolder(photos, extensions=folder.IMG_EXTENSIONS)) == 1


def test_each_is_turned_once():
    exif = turned_by_exif().tobytes()
    for data in (heic(IMAGE, exif=exif), encoded(IMAGE, "AVIF", exif=exif)):
        assert upright(decode_image(data)).size == (48, 64)


@pytest.mark.parametrize("tags", [b"no TIFF header", b"MM\0*\0"])
def test_a_photo_with_damaged_tags_stays_as_it_is_stored(tmp_path, tags):
    (folder := tmp_path / "photos").mkdir()
    for ending in ("jpeg", "png", "webp"):
        IMAGE.save(folder / f"a.{ending}", exif=b"Exif\0\0" + tags, dpi=(72, 72))
    dataset = ImageFiles(folder, apply_exif_orientation=True)
    for each in (dataset, pack(dataset, tmp_path / "pack", transcode=True)):
        for (image, _), path in zip(each, sorted(folder.iterdir()), strict=True):
            assert_same(image, pillow_rgb(path.read_bytes()))
    main(["check", str(folder)])  # which exits if it finds a fault


@pytest.mark.parametrize("data", [HEIC, AVIF], ids=["HEIC", "AVIF"])
def test_damage_names_the_file(data):
    with pytest.raises(OSError, match="Cannot read cut"):
        decode_image(data[:-200], "cut")


def test_open_image_takes_file_objects(photos):
    class Socket:
        read = io.BytesIO(AVIF).read

    used = io.BytesIO(AVIF)
    used.read(5)
    with (photos / "a/2.avif").open("rb") as file:
        images = [open_image(source) for source in (file, used, Socket())]
        assert not file.closed
    for image in images:
        assert_same(image, pillow_rgb(AVIF))
    (photos / "empty").touch()
    with (photos / "empty").open("rb") as file, pytest.raises(OSError, match="photos/empty: it is empty"):
        open_image(file)
    with pytest.raises(TypeError, match="'rb', but got a StringIO"):
        open_image(io.StringIO("text"))
