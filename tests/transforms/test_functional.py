"""Every function against torchvision's, with the same arguments. docs/pixels.md lists the bounds."""

import numpy as np
import pytest
import torch
import torchvision.transforms.functional as theirs
from PIL import Image

from fastvision.image import defer
from fastvision.transforms import functional as ours
from tests.pictures import assert_same, noise, photograph
from tests.transforms.common import BICUBIC, BILINEAR, PICTURES, assert_close, forms_of

CORNERS = [[0, 0], [16, 0], [16, 10], [0, 10]], [[2, 1], [15, 2], [14, 10], [1, 8]]
EXACT = [
    *(("resize", size, mode) for size in (9, [40, 23]) for mode in range(6)),
    ("crop", 3, -2, 20, 12),
    ("center_crop", [12, 200]),
    ("resized_crop", 0, 0, 9, 7, [20, 30]),
    *(
        ("pad", sides, 9, mode)
        for sides in (3, [1, 25], [4, 0, 2, 7])
        for mode in ("constant", "edge", "reflect", "symmetric")
    ),
    ("hflip",),
    ("vflip",),
    *(
        (f"adjust_{name}", factor)
        for name in ("brightness", "contrast", "saturation", "sharpness")
        for factor in (0, 0.37, 1, 1.9)
    ),
    ("adjust_gamma", 0.6),
    ("adjust_gamma", 2.2, 1.4),
    ("rgb_to_grayscale", 1),
    ("rgb_to_grayscale", 3),
    ("invert",),
    ("posterize", 3),
    *(("solarize", threshold) for threshold in (0, 77.5, 200, 255)),
    ("autocontrast",),
    ("equalize",),
    *(("rotate", angle) for angle in (0, 13.7, 45, 90, -135)),
    ("rotate", 30, 0, True, None, 200),
    ("rotate", 30, 0, False, [3, 4]),
    ("affine", 0, [3, -2], 1, 0, 0, 50),
    ("affine", 0, [300, 0], 1, 0),
    ("affine", 0, [0.5, 0], 0.7, 0),
    ("affine", 0, [0, 0], 1, [11.31, 0], 0, None, [0, 0]),
    ("affine", 21, [2, 1], 1.3, [10, -7]),
    ("affine", 21, [2, 1], 0.0001, 5),
    ("perspective", *CORNERS, 0, 99),
]
WITHIN_ONE = [
    *(("adjust_hue", turns) for turns in (-0.5, -0.13, 0, 0.02, 0.4)),
    ("gaussian_blur", 1),
    ("gaussian_blur", [3, 7]),
    *(("gaussian_blur", 9, sigma) for sigma in (0.1, 0.5, [2.0, 0.8], 30.0)),
    ("gaussian_blur", 23, 1.7),
    *(("rotate", 33, mode, expand, None, 77) for mode in (BILINEAR, BICUBIC) for expand in (False, True)),
    *(("affine", -17, [2.5, 1], 0.8, [5, 9], mode) for mode in (BILINEAR, BICUBIC)),
    *(("perspective", *CORNERS, mode) for mode in (BILINEAR, BICUBIC)),
]


def name_of(case):
    return "-".join(str(getattr(part, "value", part)) for part in case).replace(" ", "")


@pytest.mark.parametrize("case", EXACT + WITHIN_ONE, ids=name_of)
def test_the_contract(case):
    name, *arguments = case
    compared = 0
    for image in PICTURES.values():
        try:
            expected = getattr(theirs, name)(image, *arguments)
        except (ValueError, OSError, RuntimeError, NotImplementedError):
            continue
        for form in forms_of(image):
            result = getattr(ours, name)(form, *arguments)
            assert isinstance(result, np.ndarray if isinstance(form, np.ndarray) else Image.Image)
            if case == ("rgb_to_grayscale", 1) and getattr(form, "ndim", 2) == 3:
                result = result.squeeze(2)  # an array keeps its channel axis
            assert_close(result, expected, most=0 if case in EXACT else 1)
            assert_same(form, np.asarray(image))
            assert not isinstance(form, np.ndarray) or not np.shares_memory(result, form)
        compared += 1
    assert compared >= 3


@pytest.mark.parametrize("case", EXACT + WITHIN_ONE, ids=name_of)
def test_tensors_get_torchvisions_result(case):
    name, *arguments = case
    tensor = theirs.pil_to_tensor(PICTURES["photograph"])
    try:
        expected = getattr(theirs, name)(tensor, *arguments)
    except (ValueError, NotImplementedError) as error:
        with pytest.raises(type(error)):
            getattr(ours, name)(tensor, *arguments)
    else:
        assert_same(getattr(ours, name)(tensor, *arguments), expected)


def test_hue_of_every_colour():
    colours = Image.fromarray(np.arange(1 << 24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)[:, :, :3])
    difference = np.asarray(ours.adjust_hue(colours, 0.1)).astype(np.int16) - theirs.adjust_hue(colours, 0.1)
    assert np.abs(difference).max() <= 1
    assert np.count_nonzero(difference) < 1e-4 * difference.size


@pytest.mark.parametrize("fill", [None, 0, 200])
@pytest.mark.parametrize("picture", [name for name in PICTURES if name != "palette"])
def test_elastic(picture, fill):
    image = PICTURES[picture]
    field = torch.randn(1, image.height, image.width, 2, generator=torch.Generator().manual_seed(0)) / 9
    for form in forms_of(image):
        assert_close(
            ours.elastic_transform(form, field, fill=fill), theirs.elastic_transform(image, field, fill=fill), 1
        )
        assert_close(
            *(F.elastic_transform(image, field, theirs.InterpolationMode.NEAREST, fill) for F in (ours, theirs)), 255
        )


def test_elastic_keeps_a_palette_masks_values():
    mask = PICTURES["palette"]
    warped = ours.elastic_transform(mask, torch.randn(1, mask.height, mask.width, 2) / 9, fill=255)
    assert (warped.mode, warped.getpalette()) == ("P", mask.getpalette())
    assert set(np.unique(warped)) == {*np.unique(mask), 255}


@pytest.mark.parametrize("mode", ["1", "I", "F", "LA", "CMYK", "I;16", "YCbCr"])
def test_other_modes(mode):
    image, compared = photograph(30, 20).convert("L").convert(mode), 0
    for name, *arguments in EXACT + WITHIN_ONE:
        try:
            expected = getattr(theirs, name)(image, *arguments)
        except (ValueError, OSError, TypeError, NotImplementedError):
            continue
        assert_close(getattr(ours, name)(image, *arguments), np.asarray(expected), most=1)
        compared += 1
    assert compared > 30


def test_float_arrays_follow_float_images_and_tensors():
    array = np.asarray(photograph(30, 20), np.float32) / 255
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    for name, *arguments in [("adjust_hue", 0.2), ("gaussian_blur", 5), ("invert",), ("hflip",), ("crop", 2, 3, 30, 9)]:
        expected = getattr(theirs, name)(tensor, *arguments).permute(1, 2, 0)
        np.testing.assert_allclose(getattr(ours, name)(array, *arguments), expected, atol=1e-5, strict=True)
    planes = [theirs.rotate(Image.fromarray(array[:, :, at]), 20, BILINEAR, fill=at / 4) for at in range(3)]
    assert_same(ours.rotate(array, 20, BILINEAR, fill=(0, 0.25, 0.5)), np.dstack(planes))


def test_a_wide_integer_mask_keeps_its_values():
    mask = np.random.default_rng(0).choice([0, 7, 70_000], (20, 30))
    for result in (ours.rotate(mask, 30, fill=255), ours.pad(mask, 2, 255), ours.pad(ours.resize(mask, 33, 0), 1, 255)):
        assert (result.dtype, set(np.unique(result))) == (mask.dtype, {0, 7, 255, 70_000})


@pytest.mark.parametrize("seed", range(5))
def test_chains_of_colour_steps_are_merged_without_a_change(seed):
    random = np.random.default_rng(seed)
    names = ("adjust_b", "adjust_c", "adjust_s", "adjust_g", "rgb", "inv", "post", "sol", "auto", "eq", "hflip")
    steps = [case for case in EXACT if case[0].startswith(names)]
    for _ in range(40):
        result = expected = photograph(53, 37)
        for number in random.integers(len(steps), size=4):
            name, *arguments = steps[number]
            result, expected = getattr(ours, name)(result, *arguments), getattr(theirs, name)(expected, *arguments)
        assert_same(result.crop((5, 5, 40, 30)), expected.crop((5, 5, 40, 30)))


def test_neighbouring_steps_make_one_pass():
    image = defer(noise(20, 20))
    assert ours.adjust_gamma(ours.invert(ours.solarize(image, 100)), 2).plan.depth == 1
    assert ours.adjust_hue(ours.adjust_saturation(ours.adjust_contrast(image, 2), 2), 0.1).plan.depth == 1


def test_conversions():
    image = photograph(30, 20)
    for value in (theirs.pil_to_tensor(image), theirs.to_tensor(image), theirs.to_tensor(image)[:1], np.array(image)):
        assert_same(ours.to_pil_image(value), theirs.to_pil_image(value))
    assert_same(ours.to_pil_image(np.array(image), "HSV"), theirs.to_pil_image(np.array(image), "HSV"))
    for tensor in (theirs.pil_to_tensor(image), theirs.pil_to_tensor(image).contiguous()):
        for dtype in (torch.float32, torch.float64, torch.int16):
            assert_same(ours.convert_image_dtype(tensor, dtype), theirs.convert_image_dtype(tensor, dtype))


def test_to_pil_image_takes_a_snapshot():
    array = np.array(noise(9, 9))
    image = ours.to_pil_image(array)
    array[...] = 0
    assert_same(image, noise(9, 9))


def test_erase():
    image, values = photograph(30, 20), torch.tensor([1, 2, 3])[:, None, None]
    expected = theirs.erase(theirs.pil_to_tensor(image), 2, 3, 5, 9, values).permute(1, 2, 0)
    array = np.array(image)
    assert_same(ours.erase(array, 2, 3, 5, 9, values), expected)
    assert_same(array, np.asarray(image))
    ours.erase(array, 2, 3, 5, 9, values, inplace=True)
    assert_same(array, expected)


def test_shrinking_is_antialiased():
    columns = np.zeros((64, 64), np.uint8)
    columns[:, ::4] = 255
    for form in forms_of(Image.fromarray(columns)):
        assert np.asarray(ours.resize(form, [16, 16]))[8, 8] == 64


def test_nearest_picks_pixel_middles():
    for form in forms_of(Image.fromarray(np.arange(8, dtype=np.uint8)[None])):
        assert np.asarray(ours.resize(form, [1, 2], ours.InterpolationMode.NEAREST)).tolist() == [[2, 6]]


def test_integer_interpolations_are_pillows():
    image = noise(40, 40)
    assert_same(ours.resize(image, 17, 2), theirs.resize(image, 17, BILINEAR))
    assert_same(ours.resize(image, 17, 3), theirs.resize(image, 17, BICUBIC))


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_info_is_kept_and_dropped_as_by_torchvision(mode):
    """A later `exif_transpose` would otherwise turn only one of the two."""
    image = photograph(30, 20).convert(mode)
    image.info = {"exif": b"Exif\0\0", "transparency": (1, 2, 3) if mode == "RGB" else 7}
    elastic = "elastic_transform", torch.zeros(1, 20, 30, 2)
    for name, *arguments in [*EXACT, *WITHIN_ONE, elastic, ("to_grayscale", 3), ("center_crop", 9)]:
        expected = getattr(theirs, name)(image, *arguments).info
        for form in (image, defer(image)):
            assert getattr(ours, name)(form, *arguments).info == expected, (name, arguments)
            assert len(form.info) == 2
