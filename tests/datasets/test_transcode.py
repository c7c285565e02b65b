"""Packs that store slow formats in a fast form."""

import io
import json
import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from fastvision import transforms
from fastvision.cli import main
from fastvision.datasets import ImageFiles, PackedDataset, pack
from fastvision.image import baseline, decode_image
from fastvision.image.tiles import Tiles, encode_tiles
from tests.datasets.common import assert_same_samples, turned_by_exif
from tests.pictures import assert_same, encoded, noise, photograph, pillow_rgb, stripes, with_alpha

IMAGE = photograph(150, 117)
PROGRESSIVE = encoded(IMAGE, progressive=True, quality=90)
AS_JPEG = {
    "baseline": encoded(IMAGE, quality=90),
    "4:2:0": PROGRESSIVE,
    "4:2:2": encoded(IMAGE, progressive=True, subsampling=1),
    "noise at 100": encoded(noise(300, 201), progressive=True, subsampling=0, quality=100),
    "flat": encoded(Image.new("RGB", (300, 300), "red"), progressive=True),
    "grey": encoded(IMAGE.convert("L"), progressive=True, quality=95),
    "restarts": encoded(IMAGE, progressive=True, restart_marker_blocks=7),
    "turned": encoded(IMAGE, progressive=True, exif=turned_by_exif()),
}
AS_TILES = {
    "rgb": encoded(IMAGE, progressive=True, keep_rgb=True),
    "unfinished scans": PROGRESSIVE[: PROGRESSIVE.index(b"\xff\xc4", 400)] + b"\xff\xd9",
    "cmyk": encoded(IMAGE.convert("CMYK"), progressive=True),
    "alpha": encoded(with_alpha(IMAGE), "PNG"),
    "palette": encoded(IMAGE.quantize(9), "PNG"),
    **{name: encoded(IMAGE, name, exif=turned_by_exif()) for name in ("PNG", "WEBP", "TIFF")},
}


@pytest.mark.parametrize("kind", AS_JPEG | AS_TILES)
def test_the_pixels_are_identical(tmp_path, kind):
    data = (AS_JPEG | AS_TILES)[kind]
    dataset = pack([(decode_image(data), 0)], tmp_path, transcode=True)
    image, expected = dataset[0][0], pillow_rgb(data)
    assert (image.file is not None) == (kind in AS_JPEG)
    assert "progressive" not in image.info
    assert_same(image, expected)
    assert_same(PackedDataset(tmp_path, lambda image: image.crop((33, 17, 99, 70)))[0][0], expected[17:70, 33:99])
    turned = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    assert_same(PackedDataset(tmp_path, apply_exif_orientation=True)[0][0], turned)


def test_the_command_and_the_version(tmp_path):
    for name, data in (AS_JPEG | AS_TILES).items():
        (tmp_path / f"{name}.jpg").write_bytes(data)
    source, resize = ImageFiles(sorted(tmp_path.iterdir())), transforms.Resize(40)
    main(["pack", str(tmp_path), str(tmp_path / "fast"), "--transcode"])
    assert_same_samples(PackedDataset(tmp_path / "fast", resize), ImageFiles(source.paths, resize))
    assert_same_samples(pack(PackedDataset(tmp_path / "fast"), tmp_path / "plain"), source)
    versions = [json.loads(Path(tmp_path, name, "pack.json").read_text())["version"] for name in ("plain", "fast")]
    assert versions == [1, 2]


def test_images_that_were_no_files(tmp_path):
    pairs = [(IMAGE, IMAGE.quantize(4)), (IMAGE.convert("L"), 1)]
    assert_same_samples(pack(pairs, tmp_path, transcode=True), pairs)


@pytest.mark.parametrize("size", [(1, 1), (1, 70), (70, 1), (32, 32), (33, 65), (100, 47)])
@pytest.mark.parametrize("make", [noise, stripes])
def test_any_box_of_tiles(size, make):
    pixels, generator = np.asarray(make(*size)), random.Random(0)
    tiles = Tiles(encode_tiles(pixels), "it")
    assert_same(tiles.render(), pixels)
    for _ in range(20):
        (left, right), (top, bottom) = (sorted(generator.sample(range(side + 1), 2)) for side in size)
        assert_same(tiles.pixels((left, top, right, bottom)), pixels[top:bottom, left:right])


def test_tiles_are_as_the_format_says():
    """Green 3, 3 over 3, 2, with equal red and blue: the residuals 3, 0 over 0, -1 fold to 6, 0 over 0, 1."""
    pixels = np.array([[3, 3], [3, 2]], np.uint8)[..., None].repeat(3, 2)
    rows = "0300" + "00000000" + "01000000" * 2 + "0100" + "02000000"
    assert encode_tiles(pixels) == bytes.fromhex("02000000" * 2 + "0c000000" + rows) + bytes(98)


def test_damaged_tiles():
    whole = encode_tiles(np.asarray(noise(40, 40)))
    for data in (b"", whole[:20], whole[:-120], whole[:8] + b"\xff" * 4 + whole[12:], b"\xff" * 8 + whole[8:]):
        with pytest.raises(OSError, match="Cannot read it"):
            Tiles(data, "it").render()


def test_a_damaged_progressive_file_is_rewritten_exactly_or_not_at_all():
    generator, whole, outcomes = random.Random(0), encoded(photograph(40, 24), progressive=True), set()
    for _ in range(300):
        data = bytearray(whole)
        data[generator.randrange(170, len(data))] = generator.randrange(256)
        rewritten = baseline.as_baseline(bytes(data), "it")
        outcomes.add(rewritten is None)
        if rewritten:
            assert_same(pillow_rgb(rewritten), pillow_rgb(data))
    assert outcomes == {True, False}
