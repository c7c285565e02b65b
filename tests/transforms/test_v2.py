"""v2 draws torchvision's own random numbers, so a seed gives both the same parameters."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2 as theirs

from fastvision import transforms as v1
from fastvision.image import decode_image, jpeg
from fastvision.transforms import v2 as ours
from fastvision.transforms.v2 import _kernels
from tests.pictures import MEAN, STD, assert_same, encoded, photograph
from tests.transforms.common import PICTURES, assert_close

# A transform, its arguments, and the largest difference for a tensor.
STEPS = [
    ("Resize", (37,), 0),
    ("Resize", ((90, 20), "bicubic"), 0),
    ("Resize", (37, "nearest"), 0),
    ("Resize", (37, "bilinear", None, False), 0),
    ("Resize", (None, "bilinear", 30), 0),
    ("RandomResizedCrop", (40,), 0),
    ("RandomResize", (20, 90), 0),
    ("RandomShortestSize", ([30, 50],), 0),
    ("ScaleJitter", ((50, 50),), 0),
    ("CenterCrop", (100,), 0),
    ("RandomCrop", (80, 3, True, 9), 0),
    ("Pad", (4, 0, "reflect"), 0),
    ("RandomZoomOut", (7,), 0),
    ("RandomHorizontalFlip", (), 0),
    ("RandomVerticalFlip", (), 0),
    ("RandomRotation", (40,), 0),
    ("RandomRotation", (40, "bilinear"), 1),
    ("RandomRotation", (40, "bilinear", False, (5, 9), 200), 1),
    ("RandomRotation", (40, "bilinear", True), 1),
    ("RandomAffine", (20, (0.1, 0.1), (0.7, 1.3), 9, "bilinear", 99), 1),
    ("RandomPerspective", (0.5, 1), 1),
    ("ElasticTransform", (30.0, 2.0), 1),
    ("ColorJitter", (0.4, 0.4, 0.4, 0.1), 4),
    ("RandomPhotometricDistort", (), 4),
    ("Grayscale", (3,), 1),
    ("RandomGrayscale", (1,), 1),
    ("RandomInvert", (), 0),
    ("RandomPosterize", (3,), 0),
    ("RandomSolarize", (100,), 0),
    ("RandomAutocontrast", (), 0),
    ("RandomEqualize", (), 0),
    ("RandomAdjustSharpness", (1.7,), 1),
    ("GaussianBlur", (7,), 1),
    ("TrivialAugmentWide", (), 1),
    ("RandAugment", (1, 9, 31, "bilinear", 128), 1),
]


def both(build, sample, seed):
    results = []
    for T in (ours, theirs):
        torch.manual_seed(seed)
        results.append(build(T)(sample))
    return results


@pytest.mark.filterwarnings("ignore:.*ntialias", "ignore:Anti-alias")
@pytest.mark.parametrize(("name", "arguments", "most"), STEPS, ids=lambda value: str(value).replace(" ", ""))
def test_the_contract(name, arguments, most):
    assert issubclass(getattr(ours, name), getattr(theirs, name))
    assert repr(pickle.loads(pickle.dumps(getattr(ours, name)(*arguments)))) == repr(getattr(theirs, name)(*arguments))
    for seed, picture in enumerate(["photograph", "noise", "stripes", "grey"] * (8 if "Aug" in name else 2)):
        image = PICTURES[picture]
        tensor = theirs.functional.pil_to_tensor(image)
        for sample in (image, tensor, tv_tensors.Image(tensor.contiguous())):
            mine, original = both(lambda T: getattr(T, name)(*arguments), sample, seed)
            assert isinstance(mine, Image.Image) if sample is image else type(mine) is type(original)
            assert_close(mine, original, most)
        assert_same(tensor, theirs.functional.pil_to_tensor(image))
        for opening in ("ToImage", "PILToTensor"):
            mine, original = both(
                lambda T, at=opening: T.Compose([getattr(T, at)(), getattr(T, name)(*arguments)]), image, seed
            )
            assert type(mine) is type(original)
            assert_close(mine, original, most)


@pytest.mark.parametrize("name", ["AutoAugment", "RandAugment", "AugMix"])
def test_chains_of_operations(name):
    """A level's difference can cross Solarize's threshold in a later operation."""
    image = PICTURES["photograph"]
    for sample in (image, theirs.functional.to_image(image)):
        mine, original = zip(*(both(lambda T: getattr(T, name)(), sample, seed) for seed in range(40)), strict=True)
        assert_close(np.stack(mine), np.stack(original), most=255, mean=0.05)


@pytest.mark.parametrize("opening", ["ToImage", "PILToTensor"])
def test_the_usual_opening_decodes_only_the_crop(opening, monkeypatch):
    def build(T):
        middle = [T.ToDtype(torch.uint8, scale=True), T.RandomResizedCrop(32, (0.1, 0.2)), T.RandomHorizontalFlip()]
        return T.Compose([getattr(T, opening)(), *middle, T.ToDtype(torch.float32, scale=True), T.Normalize(MEAN, STD)])

    boxes, decode = [], jpeg.decode_region
    monkeypatch.setattr(jpeg, "decode_region", lambda *args: boxes.append(args[-4:]) or decode(*args))
    monkeypatch.setattr(jpeg._habit, "many_views", False)
    mine, original = both(build, decode_image(encoded(photograph(300, 200), quality=95)), 0)
    left, top, right, bottom = boxes[0]
    assert (right - left) * (bottom - top) < 0.21 * 300 * 200
    assert type(mine) is type(original)
    torch.testing.assert_close(mine, original, atol=1.01 / 255 / min(STD), rtol=0)


def annotated(box_count):
    image = decode_image(encoded(photograph(120, 90), quality=95))
    mask = torch.zeros(90, 120, dtype=torch.uint8)
    mask[20:60, 30:80] = 7
    boxes = torch.tensor([[30.0, 20, 80, 60]]).repeat(box_count, 1)
    return image, {
        "masks": tv_tensors.Mask(mask.repeat(box_count, 1, 1)),
        "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(90, 120)),
        "points": tv_tensors.KeyPoints(boxes[:, :2], canvas_size=(90, 120)),
        "labels": torch.ones(box_count, dtype=torch.int64),
    }


@pytest.mark.parametrize("box_count", [0, 2])
def test_detection_targets_are_torchvisions(box_count):
    def build(T):
        fill = {tv_tensors.Image: (123, 117, 104), "others": 0}
        geometry = [T.RandomZoomOut(fill, p=1), T.RandomIoUCrop(trials=3), T.RandomHorizontalFlip()]
        ending = [T.SanitizeBoundingBoxes(), T.ToDtype(torch.float32, scale=True)]
        return T.Compose([T.ToImage(), T.RandomApply([T.ColorJitter(0.3)]), *geometry, *ending])

    for seed in range(6):
        (image, target), (expected_image, expected) = both(build, annotated(box_count), seed)
        torch.testing.assert_close(image, expected_image, atol=1e-6, rtol=0)
        torch.testing.assert_close(target, expected, atol=0, rtol=0)
        assert [type(value) for value in target.values()] == [type(value) for value in expected.values()]


def test_segmentation_with_a_mask_fill_of_255():
    fill = {Image.Image: (9, 9, 9), tv_tensors.Mask: 255}
    steps = [
        ours.RandomResize(40, 60),
        ours.RandomRotation(30, "bilinear", fill=fill),
        ours.RandomCrop(100, None, True, fill),
    ]
    square = np.zeros((90, 120), np.uint8)
    square[20:60, 30:80] = 7
    for seed in range(5):
        torch.manual_seed(seed)
        image = decode_image(encoded(Image.fromarray(square * 30), "PNG"))
        image, mask = ours.Compose(steps)(image, tv_tensors.Mask(square))
        assert set(mask.unique().tolist()) == {0, 7, 255}
        red = torch.from_numpy(np.array(image)[:, :, 0])
        assert ((red > 105) != (mask == 7)).float().mean() < 0.01
        assert (red[mask == 255] == 9).float().mean() > 0.98
        assert ours.ColorJitter(0.5, 0.5, 0.5, 0.2)(image, mask)[1] is mask


def test_a_plain_tensor_beside_the_image_is_treated_as_in_torchvision():
    sample = torch.arange(12, dtype=torch.uint8).view(1, 3, 4), PICTURES["noise"]
    for opening in ("ToImage", "PILToTensor"):
        build = lambda T, at=opening: T.Compose([getattr(T, at)(), T.RandomHorizontalFlip(1)])  # noqa: E731
        torch.testing.assert_close(*both(build, sample, 0), atol=0, rtol=0)


def test_functions_pickle_script_and_take_new_kernels():
    class Custom(tv_tensors.TVTensor): ...

    F = ours.functional
    F.register_kernel(F.hflip, Custom)(lambda *_: "flipped")
    assert F.hflip(torch.ones(1).as_subclass(Custom)) == "flipped"
    assert pickle.loads(pickle.dumps(F.resize)) is F.resize
    tensor = theirs.functional.pil_to_tensor(PICTURES["noise"])
    assert_same(torch.jit.script(F.invert)(tensor), 255 - tensor)
    assert_same(torch.jit.script(ours.RandomInvert(1))(tensor), 255 - tensor)


def test_gradients_flow():
    tensor = torch.rand(3, 9, 9, requires_grad=True)
    ours.Compose([ours.GaussianBlur(3), ours.Normalize(MEAN, STD)])(tensor).sum().backward()
    assert tensor.grad.min() > 0


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_resizing_a_tensor_whose_results_lie_between_two_levels(mode):
    y, x = torch.meshgrid(torch.arange(150), torch.arange(150), indexing="ij")
    for period in (1, 2, 4):
        board = ((y // period + x // period) % 2 * 255).byte().expand(3, -1, -1).contiguous()
        for size in ([side, 200 - side] for side in range(4, 200, 9)):
            mine, original = (T.functional.resize(board, size, mode) for T in (ours, theirs))
            assert_close(mine, original, most=0)


@pytest.mark.parametrize("fill", [None, 0, (9, 200, 77)])
def test_nearest_warps_of_tensors_in_the_automatic_augmentations(fill):
    def build(T):
        return T.Compose([T.ToImage(), T.TrivialAugmentWide(11, fill=fill)])

    for seed in range(100):
        assert_close(*both(build, PICTURES["noise"], seed), most=1)  # a wrong neighbour would be far off


ON_ARRAYS = [
    lambda T: T.Resize(32),
    lambda T: T.Compose([T.RandomResizedCrop(20), T.RandomHorizontalFlip(), T.ColorJitter(0.4, 0.4)]),
    lambda T: T.RandAugment(),
    lambda T: T.RandomErasing(1, value=9),
    lambda T: T.RandomChannelPermutation(),
    lambda T: T.FiveCrop(9),
]


@pytest.mark.parametrize("build", ON_ARRAYS)
def test_a_lone_array_is_transformed_and_one_among_others_is_not_skipped(build):
    image = PICTURES["photograph"]
    torch.manual_seed(0)
    result = build(ours)(np.array(image))
    torch.manual_seed(0)
    assert_same(np.array(result), np.array(build(theirs)(image)))
    assert isinstance(result[0] if type(result) is tuple else result, np.ndarray)
    mask = tv_tensors.Mask(torch.zeros(image.size[::-1]))
    for sample in ((np.array(image), 3), {"image": np.array(image), "mask": mask}):
        with pytest.raises(TypeError, match="ToImage"):
            build(ours)(sample)


def test_arrays_of_floats_and_arrays_beside_an_image():
    array = np.array(PICTURES["noise"])
    result = ours.Compose([ours.ToDtype(torch.float32, scale=True), ours.Normalize(MEAN, STD), ours.CenterCrop(9)])(
        array
    )
    expected = theirs.Compose(
        [theirs.ToImage(), theirs.ToDtype(torch.float32, scale=True), theirs.Normalize(MEAN, STD)]
    )
    assert_same(result, theirs.CenterCrop(9)(expected(array)).permute(1, 2, 0))
    assert ours.Resize(9)({"extra": array, "image": PICTURES["noise"]})["extra"] is array


def test_torchvision_never_sees_our_interpolation_mode(monkeypatch):
    """An older one refuses strings, which the members of our enum are."""
    check = theirs.functional._geometry._check_interpolation

    def strict(interpolation):
        assert not isinstance(interpolation, str)
        return check(interpolation)

    monkeypatch.setattr(theirs.functional._geometry, "_check_interpolation", strict)
    floats, mine, stock = torch.rand(3, 20, 20), v1.InterpolationMode.BILINEAR, theirs.InterpolationMode.BILINEAR
    for name, arguments in ("Resize", (9,)), ("RandomRotation", ((5, 5),)):
        expected = getattr(theirs, name)(*arguments, stock)(floats)
        assert_same(getattr(ours, name)(*arguments, mine)(floats), expected)
        assert_same(getattr(ours, name)(*arguments, interpolation=mine)(floats), expected)
    assert ours.RandAugment(interpolation=mine).interpolation is stock
    assert_same(ours.functional.resize(floats, [9], mine), theirs.functional.resize(floats, [9], stock))


@pytest.mark.parametrize("options", [{}, {"interpolation": 0}, {"antialias": False}])
def test_a_resize_that_our_kernels_cannot_repeat_is_left_to_torchvision(options, monkeypatch):
    monkeypatch.setattr(theirs.functional._geometry, "_do_native_uint8_resize_on_cpu", lambda _: False)
    monkeypatch.setattr(_kernels, "resizes_in_integers", _kernels.resizes_in_integers.__wrapped__)
    image = decode_image(encoded(photograph(300, 200), quality=95))
    steps = lambda T: T.Compose([T.ToImage(), T.RandomResizedCrop(40, **options), T.Resize(30)])  # noqa: E731
    assert_same(*both(steps, image, 0))


@pytest.mark.slow
def test_torch_compile_sees_through_a_pipeline_of_tensors():
    def build(T):
        return T.Compose([T.CenterCrop(20), T.Pad(2), T.ToDtype(torch.float32, scale=True), T.Normalize(MEAN, STD)])

    tensor = theirs.functional.pil_to_tensor(PICTURES["noise"])
    assert_same(torch.compile(build(ours), backend="eager")(tensor), build(theirs)(tensor))
