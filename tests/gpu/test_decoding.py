"""The GPU's decoder against Pillow. As loops, a kernel raises if it leaves its memory."""

import numpy as np
import pytest
from PIL import Image

from fastvision.image import _native, arena, decode_image
from tests.gpu.common import as_bytes, lowered, render_one
from tests.native.jpeg_files import random_box, random_encoded, stuffed, synthetic
from tests.native.test_damage import mutated
from tests.pictures import assert_same, encoded, noise, photograph, pillow_rgb

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("unseen")]

FACTORS = [(1, 1)], [(1, 1)] * 3, [(2, 1), (1, 1), (1, 1)], [(2, 2), (1, 1), (1, 1)]


def check_boxes(renderer, data, random):
    """First without an index, then with what was kept, then with the CPU's. Returns where each was decoded."""
    expected, places = pillow_rgb(data), []
    for index in (None, None, None, _native.build_index(data), _native.build_index(data)):
        left, top, right, bottom = box = random_box(random, *expected.shape[1::-1])
        pixels, where = render_one(renderer, decode_image(data, seek_index=index).crop(box))
        assert_same(pixels, expected[top:bottom, left:right])
        places.append(where)
    return places


@pytest.mark.parametrize("seed", range(5))
def test_boxes_of_encoded_files(renderer, seed):
    random = np.random.default_rng(seed)
    places = [where for _ in range(30) for where in check_boxes(renderer, random_encoded(random), random)]
    assert "cpu" not in places
    assert places.count("gpu") > 0.9 * len(places)


@pytest.mark.parametrize("factors", FACTORS)
@pytest.mark.parametrize(("interval", "fill"), [(0, b""), (0, b"\xff\xff"), (1, b""), (5, b"\xff")])
def test_boxes_under_random_tables(renderer, factors, interval, fill):
    random = np.random.default_rng(interval)
    for _ in range(3):
        data = synthetic(random, *map(int, random.integers(5, 90, 2)), factors, interval, fill=fill)
        assert check_boxes(renderer, data, random)[-2:] == ["gpu", "gpu"]


@pytest.mark.parametrize("subsampling", range(3))
@pytest.mark.parametrize("tail", [b"", b"another file \xff\xd8 \xff\xd9"])
def test_a_survey_finds_the_cpus_index_and_keeps_it(renderer, unseen, subsampling, tail):
    data = encoded(photograph(400, 300), quality=92, subsampling=subsampling) + tail
    assert len(data) > 2 * 64 * 256  # several spans of chunks
    assert len(lowered([[as_bytes(decode_image(data))]]).surveyed) == 1
    assert render_one(renderer, decode_image(data).crop((9, 9, 20, 20)))[1] == "gpu"
    assert unseen.find(arena.digest(data)) == _native.build_index(data)
    assert not lowered([[as_bytes(decode_image(data))]]).surveyed


@pytest.mark.parametrize("seed", range(8))
def test_mutations_get_pillows_verdict(renderer, unseen, seed, monkeypatch):
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", 500_000)
    random = np.random.default_rng(seed)
    originals = [random_encoded(random, 150), encoded(noise(90, 60), quality=90, restart_marker_blocks=seed % 4 // 3)]
    places = []
    for data in (mutated(original, random) for original in originals for _ in range(150)):
        try:
            image = decode_image(data, "broken file")
        except OSError:
            continue
        left, top, right, bottom = box = random_box(random, *image.size)
        result, where = render_one(renderer, image.crop(box))
        places.append(where)
        try:
            expected = pillow_rgb(data)
        except Exception:
            assert isinstance(result, OSError)
            assert "broken file" in str(result)
        else:
            assert_same(result, expected[top:bottom, left:right])
        if where == "gpu" or unseen.find(arena.digest(data)):
            assert _native.build_index(data)
    assert {"gpu", "cpu", "both"} <= set(places)


def test_a_survey_refuses_levels_that_an_index_cannot_hold(renderer):
    header = encoded(Image.new("L", (8, 24)), quality=100)
    brighter = "11111110" + "1111101000" + "1010"  # by 1000, in the standard codes
    data = header[: header.index(b"\xff\xda") + 10] + stuffed(brighter * 3) + b"\xff\xd9"
    assert _native.build_index(data) is None
    pixels, where = render_one(renderer, decode_image(data).crop((0, 0, 8, 8)))
    assert where == "both"
    assert_same(pixels, pillow_rgb(data)[:8])


@pytest.mark.parametrize("seed", range(6))
def test_a_wrong_index_stays_within_bounds(renderer, seed):
    random = np.random.default_rng(seed)
    data = encoded(noise(160, 120), subsampling=seed % 3, restart_marker_blocks=seed % 2 * 3)
    places = []
    for _ in range(100):
        index = np.frombuffer(_native.build_index(data), np.uint8).copy()
        index[random.integers(len(index), size=20)] ^= (1 << random.integers(8, size=20)).astype(np.uint8)
        image = decode_image(data, seek_index=index.tobytes()).crop(random_box(random, 160, 120))
        pixels, where = render_one(renderer, image)
        assert pixels.shape == (image.height, image.width, 3)
        places.append(where)
    assert "both" in places


def test_another_files_index_is_noticed_and_its_row_redone(renderer):
    files = [encoded(noise(160, 120, seed)) for seed in range(4)]

    def sample(row, index=None):
        image = decode_image(files[row], seek_index=index)
        views = image.point(lambda level: level // (row + 1)), noise(9, 9, row), image.resize((5, 7))
        return [as_bytes(view) for view in views]

    rendering = renderer.render(lowered([sample(row, _native.build_index(files[row // 2 * 2])) for row in range(4)]))
    assert (rendering.wait(), rendering.doubted_rows) == ({}, [1, 3])
    for row in range(4):
        for tensor, view in zip(rendering.tensors, sample(row), strict=True):
            assert_same(tensor[row].cpu(), view.array())


@pytest.mark.parametrize("factors", FACTORS)
def test_blocks_that_could_overflow_go_to_the_cpu(renderer, factors):
    data = synthetic(np.random.default_rng(0), 40, 40, factors, largest=1000)
    pixels, where = render_one(renderer, decode_image(data, seek_index=_native.build_index(data)))
    assert where == "both"
    assert_same(pixels, pillow_rgb(data))


def test_a_file_whose_survey_does_not_settle_is_indexed_by_the_cpu(renderer, monkeypatch):
    monkeypatch.setattr("fastvision.image.gpu.renderer._SURVEY_ROUNDS", 1)
    data = encoded(photograph(300, 200), quality=95)
    for expected_place in ("both", "gpu"):
        pixels, where = render_one(renderer, decode_image(data))
        assert where == expected_place
        assert_same(pixels, pillow_rgb(data))


def test_a_crop_above_the_damage_still_fails(renderer):
    data = encoded(photograph(300, 300), quality=95)
    error, _ = render_one(renderer, decode_image(data[: len(data) // 2], "half.jpg").crop((0, 0, 16, 16)))
    assert isinstance(error, OSError)
    assert "half.jpg" in str(error)
    assert "truncated" in str(error)


def test_the_error_of_a_doubted_file_belongs_to_its_row(renderer, monkeypatch):
    def refuse(data, name):
        raise OSError(f"Cannot read {name}")

    monkeypatch.setattr("fastvision.image.pillow.decode_rgb", refuse)  # real ones are too rare to make at will
    good = encoded(photograph(120, 90), quality=95)
    files = good, good[:-2000] + b"\xff\xd9", good
    name = "caf\xe9 \udcff.jpg"
    rendering = renderer.render(lowered([[as_bytes(decode_image(data, name))] for data in files]))
    assert {row: str(error) for row, error in rendering.wait().items()} == {1: f"Cannot read {name}"}
    for row in (0, 2):
        assert_same(rendering.tensors[0][row].cpu(), pillow_rgb(good))


@pytest.mark.parametrize(
    "data",
    [
        encoded(photograph(70, 50), progressive=True),
        encoded(photograph(70, 50).convert("CMYK")),
        encoded(photograph(70, 50), "PNG"),
        synthetic(np.random.default_rng(0), 70, 50, [(1, 2), (1, 1), (1, 1)]),
    ],
    ids=["progressive", "CMYK", "PNG", "4:4:0"],
)
def test_other_files_are_decoded_by_the_cpu(renderer, data):
    pixels, where = render_one(renderer, decode_image(data).crop((3, 4, 60, 44)).resize((20, 30)))
    assert where == "cpu"
    assert_same(pixels, np.asarray(Image.fromarray(pillow_rgb(data)).crop((3, 4, 60, 44)).resize((20, 30))))
