"""A damaged file gives an error or Pillow's pixels. `make sanitize` shows that it also stays within bounds."""

import numpy as np
import pytest

from fastvision.image import _native, decode_image
from fastvision.image.kernels.region import decode_region
from tests.native.jpeg_files import random_box, random_encoded
from tests.pictures import assert_same, encoded, noise, photograph, pillow_rgb

pytestmark = pytest.mark.filterwarnings("ignore")


def mutated(data, random):
    data = bytearray(data)
    header_size = data.index(b"\xff\xda") + 14
    for _ in range(random.choice([1, 1, 1, 2, 5])):
        at = random.integers(min(header_size, len(data)) if random.random() < 0.4 else len(data))
        match random.integers(6):
            case 0 | 1:
                data[at] ^= 1 << random.integers(8)
            case 2:
                data[at] = random.choice([0, 1, 0x7F, 0xFF])
            case 3:
                del data[at + 1 : at + random.integers(2, 40)]
            case 4:
                data[at:at] = bytes([0xFF, random.choice([0, 0xD0, 0xD3, 0xD9, 0xC4, 0xFF])])
            case 5:
                data[at + 1 :] = b"\xff\xd9" * random.integers(2)
    return bytes(data)


def check_verdict(data, random):
    """A random crop raises or is right, as Pillow decides. Returns the plan that it was cut from, if any."""
    try:
        expected = pillow_rgb(data)
    except Exception:
        with pytest.raises(OSError, match="broken file"):
            decode_image(data, "broken file").crop((0, 0, 1, 1)).load()
        return None
    left, top, right, bottom = box = random_box(random, *expected.shape[1::-1])
    image = decode_image(data)
    source = image.plan
    assert_same(image.crop(box), expected[top:bottom, left:right])
    return source


@pytest.mark.parametrize("seed", range(20))
def test_mutations(seed, monkeypatch):
    monkeypatch.setattr("fastvision.image.jpeg._MIN_INDEXED_BYTES", 0)
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", 500_000)
    random = np.random.default_rng(seed)
    originals = [random_encoded(random), encoded(noise(130, 90), quality=90, restart_marker_blocks=seed % 3 * 7)]
    indexed = 0
    for data in (mutated(original, random) for original in originals for _ in range(150)):
        indexed += _native.build_index(data) is not None
        check_verdict(data, random)
    assert indexed > 10


@pytest.mark.parametrize("seed", range(10))
def test_a_wrong_index_stays_within_bounds(seed):
    random = np.random.default_rng(seed)
    data = encoded(noise(160, 120), subsampling=seed % 3, restart_marker_blocks=seed % 2 * 3)
    size, layout, _ = _native.probe(data)
    refused = 0
    for _ in range(200):
        index = np.frombuffer(_native.build_index(data), np.uint8).copy()
        index[random.integers(len(index), size=20)] ^= (1 << random.integers(8, size=20)).astype(np.uint8)
        left, top, right, bottom = random_box(random, *size)
        pixels = decode_region(data, index.tobytes(), *layout, *size, left, top, right, bottom)
        refused += pixels is None
        assert pixels is None or pixels.shape == (bottom - top, right - left, 3)
    assert refused > 20


def test_every_prefix_of_a_file_is_declined():
    data = encoded(noise(24, 24), restart_marker_blocks=1)
    assert _native.build_index(data)
    assert not any(_native.build_index(data[:size]) for size in range(len(data)))


def test_a_crop_above_the_damage_still_raises():
    data = encoded(photograph(300, 300), quality=95)
    with pytest.raises(OSError, match=r"half\.jpg.*truncated"):
        decode_image(data[: len(data) // 2], "half.jpg").crop((0, 0, 16, 16)).load()


def test_a_header_that_claims_a_huge_image_is_refused():
    data = bytearray(encoded(noise(64, 64)))
    frame = data.index(b"\xff\xc0")
    data[frame + 5 : frame + 9] = b"\xff\x00\xff\x00"
    assert _native.build_index(bytes(data)) is None
    with pytest.raises(OSError, match=r"bomb\.jpg"):
        decode_image(bytes(data), "bomb.jpg")
