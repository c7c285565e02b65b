"""Any box of any file that is cut has Pillow's pixels."""

import numpy as np
import pytest

from fastvision.image import _native, decode_image
from fastvision.image.kernels.region import decode_region
from tests.native.jpeg_files import random_box, random_encoded, synthetic
from tests.pictures import assert_same, encoded, photograph, pillow_rgb

CHROMA = [(1, 1), (1, 1)]
CUTTABLE = [[(1, 1)], [(2, 2)], [(1, 1), *CHROMA], [(2, 1), *CHROMA], [(2, 2), *CHROMA]]


def check_boxes(data, random, count=12):
    size, layout, _ = _native.probe(data)
    index, expected = _native.build_index(data), pillow_rgb(data)
    for left, top, right, bottom in [(0, 0, *size), *(random_box(random, *size) for _ in range(count))]:
        pixels = decode_region(data, index, *layout, *size, left, top, right, bottom)
        assert_same(pixels, expected[top:bottom, left:right])


@pytest.mark.parametrize("seed", range(30))
def test_files_from_an_encoder(seed):
    random = np.random.default_rng(seed)
    for _ in range(15):
        check_boxes(random_encoded(random), random)


@pytest.mark.parametrize("factors", CUTTABLE, ids=str)
@pytest.mark.parametrize("restart_interval", [0, 1, 5, 64])
def test_arbitrary_tables_and_coefficients(factors, restart_interval):
    random = np.random.default_rng([restart_interval, CUTTABLE.index(factors)])
    for size in ((5, 1), (20, 17), (33, 70), (171, 120)):
        check_boxes(synthetic(random, *size, factors, restart_interval, fill=b"\xff" * (size[0] % 2)), random)


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"restart_marker_blocks": 2}], ids=str)
@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_an_image_of_several_bands(subsampling, options):
    image = photograph(1203, 901)
    image.paste((9, 9, 9), (0, 0, 1203, 400))  # the survey's lanes then hold very different numbers of blocks
    check_boxes(encoded(image, quality=92, subsampling=subsampling, **options), np.random.default_rng(0))


@pytest.mark.parametrize("largest", [60, 150, 400, 1023])
def test_coefficients_that_no_image_has_still_give_pillows_pixels(largest):
    random = np.random.default_rng(largest)
    for factors in CUTTABLE:
        data = synthetic(random, 120, 100, factors, largest=largest)
        for left, top, right, bottom in (random_box(random, 120, 100) for _ in range(10)):
            assert_same(decode_image(data).crop((left, top, right, bottom)), pillow_rgb(data)[top:bottom, left:right])


@pytest.mark.parametrize(
    "factors",
    [[(1, 2), *CHROMA], [(4, 1), *CHROMA], [(3, 1), *CHROMA], [(2, 2), (2, 1), (1, 1)], [(1, 1), (2, 2), (2, 2)]],
    ids=str,
)
def test_rare_samplings_are_decoded_whole(factors):
    data = synthetic(np.random.default_rng(0), 100, 90, factors)
    assert _native.build_index(data) is None
    assert_same(decode_image(data).crop((9, 20, 50, 61)), pillow_rgb(data)[20:61, 9:50])


def test_separate_scans_are_not_cut():
    data = synthetic(np.random.default_rng(0), 100, 90, [(1, 1), *CHROMA], interleaved=False)
    assert _native.build_index(data) is None
    assert_same(decode_image(data).crop((9, 20, 50, 61)), pillow_rgb(data)[20:61, 9:50])


@pytest.mark.parametrize("width", range(1, 22))
def test_narrow_subsampled_images_and_last_mcus(width):
    data = synthetic(np.random.default_rng(width), width, 900, CUTTABLE[-1])
    assert len(data) > 3000
    assert_same(decode_image(data).crop((width - 1, 3, width, 99)), pillow_rgb(data)[3:99, -1:])


def test_the_index_is_a_small_part_of_the_file():
    data = encoded(photograph(500, 375), quality=90)
    assert len(_native.build_index(data)) < 0.041 * len(data)
