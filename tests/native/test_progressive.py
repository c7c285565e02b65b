"""Any box of a progressive file has Pillow's pixels, whatever its scans are, or the file is left to libjpeg."""

import struct

import numpy as np
import pytest
from PIL import Image

from fastvision.image import _native, decode_image
from fastvision.image.kernels.region import decode_region
from tests.native.jpeg_files import random_box, random_encoded, random_table, segment, stuffed, value_bits
from tests.native.test_damage import check_verdict, mutated
from tests.pictures import assert_same, encoded, noise, photograph, pillow_rgb

END_OF_BLOCKS = [run << 4 for run in range(15)]


def cut(data, box=None):
    size, layout, is_progressive = _native.probe(data)
    assert is_progressive
    return decode_region(data, b"", *layout, *size, *(box or (0, 0, *size)))


def check_boxes(data, random):
    expected = pillow_rgb(data)
    assert_same(cut(data), expected)
    for left, top, right, bottom in (random_box(random, *expected.shape[1::-1]) for _ in range(8)):
        assert_same(cut(data, (left, top, right, bottom)), expected[top:bottom, left:right])


def first_ac_bits(values, shift, codes):
    bits, run = "", 0
    for value in (int(value / 2**shift) for value in values):
        if value:
            bits += codes[0xF0] * (run // 16) + codes[run % 16 << 4 | len(value_bits(value))] + value_bits(value)
        run = 0 if value else run + 1
    return bits + codes[0] * (run > 0)


def refining_ac_bits(values, shift, codes):
    sizes = [abs(value) >> shift for value in values]
    last_new = max((at for at, size in enumerate(sizes) if size == 1), default=-1)
    bits, corrections, run = "", "", 0
    for value, size in zip(values[: last_new + 1], sizes, strict=False):
        run += size == 0
        corrections += str(size & 1) if size > 1 else ""
        if size == 1 or run == 16:
            bits += (codes[run << 4 | 1] + str(int(value > 0)) if size else codes[0xF0]) + corrections
            corrections, run = "", 0
    rest = "".join(str(size & 1) for size in sizes[last_new + 1 :] if size)
    return bits + (codes[0] + rest if last_new + 1 < len(values) else "")


def with_scans(random, scans, across=2, down=2, size=(37, 21)):
    """A YCbCr file of random coefficients and tables. A scan is (components, first, last, previous shift, shift)."""
    (width, height), factors = size, [(across, down), (1, 1), (1, 1)]
    rows, columns = -(-height // (8 * down)), -(-width // (8 * across))
    shapes = [(rows * own_down, columns * own_across, 64) for own_across, own_down in factors]
    density = [random.choice([0.02, 0.3, 1], (*shape[:2], 1)) for shape in shapes]
    sizes = [
        random.integers(1, 14, shape) * (random.random(shape) < own) for shape, own in zip(shapes, density, strict=True)
    ]
    planes = [own * random.choice([-1, 1], own.shape) for own in sizes]
    fields = [field for slot, (x, y) in enumerate(factors) for field in (slot + 1, x << 4 | y, 0)]
    file = b"\xff\xd8" + segment(0xDB, [0, *[3] * 64])
    file += segment(0xC2, struct.pack(">BHHB", 8, height, width, 3) + bytes(fields))
    for components, first, last, previous_shift, shift in scans:
        sized = [run << 4 | size for run in range(16) for size in range(1, 2 if previous_shift else 6)]
        table, codes = random_table(random, [*END_OF_BLOCKS, 0xF0, *sized] if first else range(12))
        selectors = [byte for component in components for byte in (component + 1, 0x22)]
        file += segment(0xC4, bytes([0x12 if first else 0x02]) + table)
        file += segment(0xDA, [len(components), *selectors, first, last, previous_shift << 4 | shift])
        if components == [0]:
            blocks = [(0, block) for block in planes[0][: -(-height // 8), : -(-width // 8)].reshape(-1, 64)]
        else:
            blocks = [
                (own, planes[own][row * factors[own][1] + y, column * factors[own][0] + x])
                for row, column in np.ndindex(rows, columns)
                for own in components
                for y, x in np.ndindex(factors[own][::-1])
            ]
        bits, predictors = [], [0, 0, 0]
        for component, block in blocks:
            values = block[first : last + 1].tolist()
            if first:
                bits.append((refining_ac_bits if previous_shift else first_ac_bits)(values, shift, codes))
            elif previous_shift:
                bits.append(str(values[0] >> shift & 1))
            else:
                difference = value_bits((values[0] >> shift) - predictors[component])
                predictors[component] = values[0] >> shift
                bits.append(codes[len(difference)] + difference)
        file += stuffed("".join(bits))
    return file + b"\xff\xd9"


def random_scans(random):
    groups = [[[0, 1, 2]], [[0], [1, 2]], [[0], [1], [2]], [[0, 2], [1]]]
    shift = int(random.integers(3))
    scans = [(own, 0, 0, 0, shift) for own in groups[random.integers(4)]]
    later = [[(own, 0, 0, bit + 1, bit) for bit in reversed(range(shift)) for own in groups[random.integers(4)]]]
    for component in range(3):
        starts, shift = sorted({1, *random.integers(1, 64, random.integers(4)).tolist()}), int(random.integers(4))
        bands = [([component], first, end - 1, 0, shift) for first, end in zip(starts, [*starts[1:], 64], strict=True)]
        later.append(bands + [([component], 1, 63, bit + 1, bit) for bit in reversed(range(shift))])
    while later := [each for each in later if each]:
        scans.append(later[random.integers(len(later))].pop(0))
    return scans


@pytest.mark.parametrize("seed", range(12))
def test_files_from_an_encoder(seed):
    random = np.random.default_rng(seed)
    for _ in range(12):
        check_boxes(random_encoded(random, progressive=True), random)


@pytest.mark.parametrize("factors", [(1, 1), (2, 1), (2, 2)], ids=str)
def test_any_order_of_scans_with_any_tables(factors):
    random = np.random.default_rng(factors)
    for _ in range(25):
        check_boxes(with_scans(random, random_scans(random), *factors), random)


def test_the_longest_runs_of_empty_blocks():
    image = Image.new("RGB", (1700, 1400), (200, 40, 90))
    image.paste(noise(40, 40), (1650, 1350))
    check_boxes(encoded(image, progressive=True, subsampling=0), np.random.default_rng(0))


DC = [([0, 1, 2], 0, 0, 0, 0)]
AC = [([component], 1, 63, 0, 0) for component in range(3)]
UNTIDY = {
    "a component without detail": DC + AC[:2],
    "a last bit missing": [*DC, *AC[1:], ([0], 1, 63, 0, 1)],
    "detail first": AC + DC,
    "a scan twice": DC + AC + AC[:1],
    "a bit left out": [*DC, *AC[1:], ([0], 1, 63, 0, 2), ([0], 1, 63, 1, 0)],
    "over a hundred scans": DC + [([own], at, at, 0, 0) for own in range(3) for at in range(1, 64)],
}


@pytest.mark.parametrize("kind", UNTIDY)
def test_untidy_scans_are_left_to_libjpeg(kind):
    data = with_scans(np.random.default_rng(0), UNTIDY[kind])
    assert cut(data) is None
    assert_same(decode_image(data).crop((3, 2, 30, 9)), pillow_rgb(data)[2:9, 3:30])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_file_gives_an_error_or_pillows_pixels(seed, monkeypatch):
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", 500_000)
    random = np.random.default_rng(seed)
    originals = [random_encoded(random, 120, progressive=True), with_scans(random, random_scans(random))]
    originals.append(encoded(noise(70, 90), progressive=True, restart_marker_blocks=seed % 3 * 4))
    cuts = 0
    for data in (mutated(original, random) for original in originals for _ in range(120)):
        source = check_verdict(data, random)
        cuts += getattr(source, "can_be_cut", bool)()
    assert cuts > 10


def test_a_crop_of_a_truncated_file_raises():
    data = encoded(photograph(200, 200), progressive=True)
    for size in (len(data) // 2, len(data) - 40):
        with pytest.raises(OSError, match=r"part\.jpg.*truncated"):
            decode_image(data[:size], "part.jpg").crop((0, 0, 16, 16)).load()


def test_a_large_file_is_read_once_for_a_resize(monkeypatch):
    data, boxes = encoded(photograph(1500, 1100), progressive=True), []
    monkeypatch.setattr(
        "fastvision.image.jpeg.decode_region", lambda *given: boxes.append(given) or decode_region(*given)
    )
    assert_same(decode_image(data).resize((90, 80)), np.asarray(Image.fromarray(pillow_rgb(data)).resize((90, 80))))
    assert len(boxes) == 1
