"""Our PNG decoder gives Pillow's pixels, `info` and verdicts."""

import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from fastvision.image import decode_image, decode_mask, pillow, png
from tests.datasets.common import turned_by_exif
from tests.pictures import assert_same, encoded, photograph

pytestmark = pytest.mark.filterwarnings("ignore:Palette images with Transparency")

KINDS = [(0, depth) for depth in (1, 2, 4, 8, 16)] + [(3, depth) for depth in (1, 2, 4, 8)]
KINDS += [(colour_type, depth) for colour_type in (2, 4, 6) for depth in (8, 16)]
TEXT = b"tEXt", b"Comment\0late"


def file_of(chunks):
    parts = [len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4) for name, data in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


def chunks_of(width=40, height=20, colour_type=2, depth=8, filters=range(5), spare_rows=0):
    """Any bytes are valid filtered rows. Small ones make Paeth's ties common."""
    generator = np.random.default_rng(width + height)
    row_bytes = (width * depth * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour_type] + 7) // 8
    rows = generator.integers(0, 256 if width % 2 else 3, (height + spare_rows, 1 + row_bytes), np.uint8)
    rows[:, 0] = generator.choice(filters, len(rows))
    pixels = zlib.compress(rows.tobytes())
    header = b"IHDR", struct.pack(">IIBB3x", width, height, depth, colour_type)
    palette = [(b"PLTE", generator.bytes(3 * min(1 << depth, 200)))] if colour_type == 3 else []
    return [header, *palette, (b"IDAT", pixels[:50]), (b"IDAT", b""), (b"IDAT", pixels[50:]), (b"IEND", b"")]


def is_decoded_here(data):
    return png.decode_rows(Image.open(io.BytesIO(data)), data) is not None


def assert_as_pillow(data):
    try:
        expected = Image.open(io.BytesIO(data))
        expected.load()
    except Exception:
        with pytest.raises(OSError, match="Cannot read it"):
            decode_image(data, "it")
        return
    with pillow.opened(data, "it") as file:
        image = pillow.loaded(file, data)
    assert_same(image, expected)
    assert image.info == expected.info
    if expected.mode != "I;16":
        assert_same(image.convert("RGBA"), expected.convert("RGBA"))
        assert_same(decode_image(data), expected.convert("RGB"))
        assert decode_image(data).info == expected.convert("RGB").info


@pytest.mark.parametrize(("colour_type", "depth"), KINDS)
def test_every_kind_of_pixel_with_every_filter(colour_type, depth):
    for width, height in ((128, 8), (129, 16), (130, 17), (131, 49)):
        for filters in (range(5), [0]):
            data = file_of(chunks_of(width, height, colour_type, depth, filters))
            assert is_decoded_here(data)
            assert_as_pillow(data)


@pytest.mark.parametrize("only_filter", range(5))
def test_every_width(only_filter):
    for width in range(1, 50):
        assert_as_pillow(file_of(chunks_of(width, 1 + width * 7 % 40, filters=[only_filter])))


@pytest.mark.parametrize(
    ("colour_type", "before", "after"),
    [
        (2, [], [TEXT]),
        (2, [(b"gAMA", bytes(3) + b"\1"), TEXT], [(b"eXIf", turned_by_exif().tobytes()[6:])]),
        (2, [(b"tRNS", bytes(6))], []),
        (2, [(b"PLTE", bytes(6))], []),
        (0, [(b"tRNS", b"\0\1")], [TEXT]),
        (3, [(b"tRNS", b"\0")], []),
        (3, [(b"tRNS", b"\x80\0\x20")], [TEXT]),
        (3, [], [(b"tRNS", b"\0")]),
        (6, [(b"iCCP", b"name\0\0" + zlib.compress(b"profile"))], [(b"prVt", b"mine")]),
    ],
)
def test_other_chunks(colour_type, before, after):
    chunks = chunks_of(colour_type=colour_type)
    data = file_of([*chunks[:-4], *before, *chunks[-4:-1], *after, chunks[-1]])
    assert is_decoded_here(data)
    assert_as_pillow(data)


GOOD = chunks_of()
ODD = {
    "an unknown filter": chunks_of(filters=[0, 5]),
    "a row too few": chunks_of(spare_rows=-1),
    "a row too many": chunks_of(spare_rows=1),
    "a wrong adler": [*GOOD[:3], (b"IDAT", GOOD[3][1][:-1] + b"\0"), GOOD[4]],
    "no adler": [*GOOD[:3], (b"IDAT", GOOD[3][1][:-4]), GOOD[4]],
    "junk after the stream": [*GOOD[:4], (b"IDAT", b"junk"), GOOD[4]],
    "text among the pixels": [*GOOD[:2], TEXT, *GOOD[2:]],
    "no end": GOOD[:-1],
    "no pixels": [GOOD[0], GOOD[-1]],
    "two headers": [chunks_of(50, 30)[0], *GOOD],
    "a late header": [TEXT, *GOOD],
    "no palette": [chunk for chunk in chunks_of(colour_type=3) if chunk[0] != b"PLTE"],
    "a late palette": [*chunks_of(colour_type=3)[:-1], (b"PLTE", bytes(600)), GOOD[-1]],
    "bad late text": [*GOOD[:-1], (b"zTXt", b"key\0\7"), GOOD[-1]],
    "a short late chunk": [*GOOD[:-1], (b"pHYs", b"\0"), GOOD[-1]],
}


@pytest.mark.parametrize("kind", ODD)
def test_odd_files(kind):
    assert_as_pillow(file_of(ODD[kind]))


def test_an_animation():
    assert_as_pillow(encoded(photograph(40, 20), "PNG", save_all=True, append_images=[photograph(40, 20, 1)]))


def test_random_damage():
    generator, whole = random.Random(0), file_of([*GOOD[:-1], TEXT, GOOD[-1]])
    for _ in range(400):
        data = bytearray(whole)
        data[generator.randrange(len(data))] ^= 1 << generator.randrange(8)
        assert_as_pillow(bytes(data))
    for length in range(len(whole) - 60, len(whole)):
        assert_as_pillow(whole[:length])


@pytest.mark.parametrize("classes", [2, 4, 16, 200])
def test_masks(classes):
    mask = photograph(160, 50).quantize(classes)
    data = encoded(mask, "PNG")
    assert is_decoded_here(data)
    assert_same(decode_mask(data, "mask"), Image.open(io.BytesIO(data)))
