"""Files as they come give Pillow's pixels, or an error that names them."""

import io
import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from fastvision.image import decode_image, open_image, upright
from tests.pictures import assert_same, encoded, photograph, pillow_rgb, with_alpha
from tests.scripts import run

IMAGE = photograph(180, 131)
PLAIN = encoded(IMAGE, quality=90)
AFTER_JFIF = 20


def without_segments(data, marker):
    while (at := data.find(bytes([0xFF, marker]), 0, data.index(b"\xff\xda"))) >= 0:
        data = data[:at] + data[at + 2 + int.from_bytes(data[at + 2 : at + 4]) :]
    return data


READABLE = {
    "baseline": PLAIN,
    "progressive": encoded(IMAGE, progressive=True),
    "grey": encoded(IMAGE.convert("L"), quality=95),
    "cmyk": encoded(IMAGE.convert("CMYK")),
    "rgb": encoded(IMAGE, keep_rgb=True),
    "rgb by ids alone": without_segments(encoded(IMAGE, keep_rgb=True), 0xEE),
    "16-bit quantisers": encoded(photograph(600, 500), qtables=[[300] * 64, [5000] * 64]),
    "no jfif": without_segments(PLAIN, 0xE0),
    "no huffman tables": without_segments(PLAIN, 0xC4),
    "jfif 2": PLAIN[:11] + b"\x02" + PLAIN[12:],
    "fill in the header": PLAIN[:AFTER_JFIF] + b"\xff\xff" + PLAIN[AFTER_JFIF:],
    "junk in the header": PLAIN[:AFTER_JFIF] + b"junk" + PLAIN[AFTER_JFIF:],
    "junk before the end": PLAIN[:-2] + b"junk" * 9 + PLAIN[-2:],
    "zeroed spectral fields": PLAIN.replace(b"\x11\x00\x3f\x00", b"\x11\x00\x00\x00", 1),
    "a second image after it": PLAIN + encoded(photograph(40, 40)),
    "thumbnail": encoded(IMAGE, exif=b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0" + encoded(photograph(9, 9))),
    "mpo": encoded(IMAGE, "MPO", save_all=True, append_images=[photograph(40, 40)]),
    "png": encoded(IMAGE, "PNG"),
    "png with alpha": encoded(with_alpha(IMAGE), "PNG"),
    "grey png": encoded(IMAGE.convert("L"), "PNG"),
    "webp with alpha": encoded(with_alpha(IMAGE), "WEBP"),
    "palette": encoded(IMAGE.quantize(7), "PNG", transparency=0),
    "one bit": encoded(IMAGE.convert("1"), "PNG"),
    **{name: encoded(IMAGE, name) for name in ("WEBP", "BMP", "TIFF", "GIF", "PPM")},
}


@pytest.mark.parametrize("kind", READABLE)
def test_any_content_under_any_name(kind, tmp_path):
    path = tmp_path / "résumé 1.JPG"
    path.write_bytes(READABLE[kind])
    expected = pillow_rgb(READABLE[kind])
    assert_same(open_image(path), expected)
    assert_same(open_image(path).crop((31, 17, 90, 70)), expected[17:70, 31:90])


@pytest.mark.parametrize("file_format", ["PNG", "TIFF", "PPM"])
def test_16_bit_grey_is_scaled_not_clipped(file_format, tmp_path):
    Image.fromarray(np.array([[0, 1000, 40_000, 65_535]], np.uint16)).save(tmp_path / "deep", file_format)
    assert np.asarray(open_image(tmp_path / "deep"))[0].tolist() == [[level] * 3 for level in (0, 3, 156, 255)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "no image format"),
        (PLAIN[:100], "(?i)truncated|damaged"),
        (PLAIN[:-900], "truncated"),
        (READABLE["progressive"][:-900], "truncated"),
        (READABLE["png"][:-900], "truncated"),
    ],
    ids=range(6),
)
def test_damage_names_the_file_and_the_cause(data, cause, tmp_path):
    (tmp_path / "bad.jpg").write_bytes(data)
    with pytest.raises(OSError, match=cause) as raised:
        open_image(tmp_path / "bad.jpg").crop((0, 0, 8, 8)).load()
    assert str(tmp_path / "bad.jpg") in str(raised.value)


@pytest.mark.parametrize("make", [lambda path: None, os.mkdir, os.mkfifo])
def test_what_is_not_a_file_raises(make, tmp_path):
    make(tmp_path / "odd.jpg")
    with pytest.raises(OSError, match=r"odd\.jpg"):
        open_image(tmp_path / "odd.jpg")


def test_pillows_switch_for_truncated_files_is_obeyed(tmp_path, monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    (tmp_path / "short.jpg").write_bytes(PLAIN[:-900])
    assert_same(open_image(tmp_path / "short.jpg"), pillow_rgb(PLAIN[:-900]))


def test_orientation_is_kept_but_not_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    IMAGE.save(tmp_path / "turned.jpg", exif=exif)
    assert open_image(tmp_path / "turned.jpg").size == IMAGE.size
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "turned.jpg"))
    assert_same(ImageOps.exif_transpose(open_image(tmp_path / "turned.jpg")), expected)


@pytest.mark.skipif("FASTVISION_TEST_IMAGES" not in os.environ, reason="set FASTVISION_TEST_IMAGES to a folder")
@pytest.mark.filterwarnings("ignore")
def test_real_files():
    paths = [path for path in Path(os.environ["FASTVISION_TEST_IMAGES"]).rglob("*") if path.is_file()]
    assert paths
    for path in paths:
        try:
            expected = pillow_rgb(path.read_bytes())
        except OSError:
            with pytest.raises(OSError, match=re.escape(path.name)):
                open_image(path).crop((0, 0, 1, 1)).load()
            continue
        if not Image.open(path).mode.startswith("I;16"):
            height, width, _ = expected.shape
            part = open_image(path).crop((width // 3, height // 4, width, height // 2 + 1))
            assert_same(part, expected[height // 4 : height // 2 + 1, width // 3 :])
            assert_same(open_image(path), expected)


def claiming(width, height):
    at = PLAIN.index(b"\xff\xc0") + 5
    return PLAIN[:at] + height.to_bytes(2) + width.to_bytes(2) + PLAIN[at + 4 :]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_the_pixel_limit(monkeypatch):
    header = b"P6 %d %d 255\n"
    for data in (claiming(20_000, 20_000), header % (20_000, 20_000)):
        with pytest.raises(OSError, match=r"big.*20000x20000.*FASTVISION_MAX_PIXELS"):
            decode_image(data, "big")
    phone = decode_image(claiming(16_320, 12_240))
    assert (phone.size, phone.info["jfif_version"]) == ((16_320, 12_240), (1, 1))
    monkeypatch.setenv("FASTVISION_MAX_PIXELS", "400000000")
    assert decode_image(claiming(20_000, 20_000)).size == (20_000, 20_000)
    monkeypatch.setenv("FASTVISION_MAX_PIXELS", "1000")
    with pytest.raises(OSError, match="1,000"):
        decode_image(READABLE["png"])


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "film.jpg", "wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(OSError, match=r"too large.*film\.jpg"):
        open_image(tmp_path / "film.jpg")


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_upright_turns_once(orientation, file_format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(IMAGE, file_format, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert_same(upright(decode_image(data)), expected)
    assert_same(ImageOps.exif_transpose(upright(decode_image(data))), expected)


def test_opencv_starts_no_threads(tmp_path):
    """Its pool would deadlock a forked worker."""
    code = """
        import psutil
        from fastvision.image import decode_image
        from fastvision.transforms import functional as F
        from tests.pictures import encoded, stripes

        kinds = ("RGB", "PNG"), ("RGBA", "PNG"), ("L", "PNG"), ("RGB", "WEBP")
        files = [encoded(stripes(1500, 1000).convert(mode), name) for mode, name in kinds]
        before = psutil.Process().num_threads()
        for data in files:
            F.to_array(F.pad(F.pad(F.hflip(decode_image(data)), 9, 1), 9, 0, "edge").transpose(2))
        print(psutil.Process().num_threads() - before)
    """
    assert run(code, tmp_path) == "0\n"
