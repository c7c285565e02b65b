"""Names, arguments, repr, pickling and errors."""

import importlib
import inspect
import pickle
from collections import UserList

import numpy as np
import pytest
import torch
import torchvision.transforms as theirs
from PIL import Image

from fastvision import transforms as ours
from fastvision.image import defer
from fastvision.randomness import seed_globals
from tests.pictures import MEAN, STD, assert_same, photograph
from tests.transforms.common import BILINEAR, forms_of

MODULES = ["", ".transforms", ".autoaugment", ".functional", ".v2", ".v2.functional"]


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(part.name, getattr(part.default, "value", part.default)) for part in found]


@pytest.mark.parametrize("path", MODULES)
def test_every_public_name_and_argument_exists(path):
    mine, original = (
        importlib.import_module(f"{package}.transforms{path}") for package in ("fastvision", "torchvision")
    )
    public = {name: value for name, value in vars(original).items() if name[0] != "_"}
    public = {
        name: value for name, value in public.items() if getattr(value, "__module__", "").startswith("torchvision")
    }
    if path == ".autoaugment":
        del public["InterpolationMode"]
    assert len(public) >= 5
    assert not [name for name in public if not hasattr(mine, name)]
    for name, value in public.items():
        if name == "convert_image_dtype" and path == ".functional":  # its default, torch.float32, is spelt None
            assert [name for name, _ in parameters(mine.convert_image_dtype)] == ["image", "dtype"]
        elif not name.endswith(("Mode", "Policy")):
            assert parameters(getattr(mine, name)) == parameters(value), name
        if hasattr(value, "get_params"):
            assert parameters(getattr(mine, name).get_params) == parameters(value.get_params), name


def examples(T):
    """For images. Each has its own arguments, and then the defaults where there are any."""
    steps = [T.RandomHorizontalFlip(), T.RandomInvert(0.9)]
    return [
        T.Resize(20),
        T.Resize((9, 8), 3),
        T.CenterCrop(9),
        T.FiveCrop(9),
        T.TenCrop((9, 8), True),
        T.Pad([1, 2], 3, "edge"),
        T.RandomCrop(9, 2),
        T.RandomResizedCrop(9),
        T.RandomHorizontalFlip(0.7),
        T.RandomVerticalFlip(),
        T.RandomRotation(9),
        T.RandomRotation((5, 9), BILINEAR, True, (1, 2), 5),
        T.RandomAffine(9),
        T.RandomAffine(9, (0.1, 0.2), (0.5, 2), 5, BILINEAR, 7, (1, 2)),
        T.RandomPerspective(),
        T.ElasticTransform(),
        T.ColorJitter(),
        T.ColorJitter(0.4, (0.5, 1), 1.4, 0.1),
        T.Grayscale(3),
        T.RandomGrayscale(0.5),
        T.RandomInvert(),
        T.RandomPosterize(3),
        T.RandomSolarize(99),
        T.RandomAutocontrast(),
        T.RandomEqualize(),
        T.RandomAdjustSharpness(2),
        T.GaussianBlur(5),
        T.GaussianBlur((3, 5), 1.5),
        T.RandomErasing(),
        T.RandomErasing(1, value=(1, 2, 3)),
        T.AutoAugment(),
        T.AutoAugment(T.AutoAugmentPolicy.SVHN, fill=3),
        T.RandAugment(),
        T.TrivialAugmentWide(),
        T.AugMix(),
        T.Compose(steps),
        T.RandomApply(steps),
        T.RandomOrder(steps),
        T.RandomChoice(steps, [1, 3]),
    ]


def conversions(T):
    return [
        T.ToTensor(),
        T.PILToTensor(),
        T.ToPILImage(),
        T.ToPILImage("L"),
        T.ConvertImageDtype(torch.half),
        T.Normalize(MEAN, STD),
        T.LinearTransformation(torch.eye(2), torch.ones(2)),
        T.Lambda(abs),
    ]


def test_reprs_are_torchvisions_also_after_pickling():
    mine, original = (examples(T) + conversions(T) for T in (ours, theirs))
    assert {type(step).__name__ for step in mine} >= {
        name for name in theirs.transforms.__all__ + theirs.autoaugment.__all__ if not name.endswith(("Mode", "Policy"))
    }
    assert [repr(step) for step in pickle.loads(pickle.dumps(mine))] == [repr(step) for step in original]


@pytest.mark.parametrize("step", examples(ours), ids=lambda step: type(step).__name__)
def test_every_kind_of_input(step):
    """Images and arrays agree, each kind comes back as itself, no input changes, and a seed repeats the result."""
    image = photograph(40, 30)
    tensor = theirs.functional.pil_to_tensor(image)
    for seed in range(8):
        results = []
        forms = [np.array(image)] * 3 if type(step) is ours.RandomErasing else forms_of(image)
        for form in (*forms, tensor, tensor):
            seed_globals(seed)
            result = step(form)
            results.append(result[-1] if isinstance(result, tuple) else result)
            assert isinstance(results[-1], Image.Image if isinstance(form, Image.Image) else type(form))
            assert_same(form.permute(1, 2, 0) if form is tensor else form, np.asarray(image))
        assert_same(results[1], results[0])
        assert_same(results[2], np.asarray(results[0]))
        assert_same(results[3], results[4])


def test_a_batch_of_tensors():
    batch = torch.randint(256, (4, 3, 24, 24), dtype=torch.uint8)
    for step in (ours.AugMix(), ours.RandAugment(), ours.RandomErasing(1, value="random"), ours.ElasticTransform()):
        assert (step(batch).shape, step(batch).dtype) == (batch.shape, batch.dtype)


def test_linear_transformation():
    matrix, mean, tensor = torch.randn(24, 24), torch.randn(24), torch.randn(3, 2, 4)
    expected = theirs.LinearTransformation(matrix, mean)(tensor)
    assert_same(ours.LinearTransformation(matrix, mean)(tensor), expected)
    result = ours.LinearTransformation(matrix, mean)(tensor.permute(1, 2, 0).numpy())
    np.testing.assert_allclose(result, expected.permute(1, 2, 0), atol=1e-5)


def test_fused_endings():
    def ending(T):
        return T.Compose([T.PILToTensor(), T.ConvertImageDtype(torch.float32), T.Normalize(MEAN, STD)])

    image = photograph(40, 30)
    assert_same(ending(ours)(image), ending(theirs)(image))
    steps = [ours.ToTensor(), ours.Normalize(MEAN, STD), ours.RandomErasing(1, value="random")]
    torch.manual_seed(0)
    fused = ours.Compose(steps)(image)
    torch.manual_seed(0)
    assert_same(fused, theirs.Compose(steps)(image))
    assert not fused.equal(ending(theirs)(image))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("Resize", (0,), "size=0"),
        ("Resize", (9, 7), "interpolation=7.*BILINEAR"),
        ("Pad", (1, 0, "wrap"), "padding_mode='wrap'.*reflect"),
        ("Pad", ([1, 2, 3],), r"padding=\[1, 2, 3\]"),
        ("RandomHorizontalFlip", (1.5,), "p=1.5"),
        ("RandomRotation", (-5,), "degrees=-5"),
        ("RandomRotation", (5, 1), "LANCZOS.*BICUBIC"),
        ("RandomAffine", (0, (2, 0)), r"translate=\(2, 0\)"),
        ("RandomAffine", (0, None, (0, 1)), r"scale=\(0, 1\)"),
        ("ColorJitter", (-1,), "brightness=-1"),
        ("ColorJitter", (0, 0, 0, 0.6), "hue=0.6.*0.5"),
        ("ColorJitter", (0, (2, 1)), r"contrast=\(2, 1\)"),
        ("GaussianBlur", (4,), "kernel_size=4.*odd"),
        ("GaussianBlur", (3, 0), "sigma"),
        ("Grayscale", (2,), "num_output_channels=2.*1 or 3"),
        ("RandomPosterize", (9,), "bits=9.*0 to 8"),
        ("RandomErasing", (0.5, (0, 1), (1, 1), "noise"), "value='noise'"),
        ("RandAugment", (2, 31), "magnitude=31.*0 to 30"),
        ("AutoAugment", ("mnist",), "policy='mnist'.*CIFAR10"),
        ("AugMix", (11,), "severity=11"),
        ("RandomChoice", ([abs], [1, 2]), r"p=\[1, 2\]"),
        ("Compose", ([ours.ToTensor],), "instances"),
        ("LinearTransformation", (torch.eye(3), torch.ones(2)), "square"),
    ],
)
def test_bad_arguments_raise_at_construction(name, arguments, message):
    with pytest.raises((ValueError, TypeError, LookupError), match=message):
        getattr(ours, name)(*arguments)


def test_numbers_as_configuration_libraries_and_numpy_give_them():
    image = photograph(40, 30)
    for build in (
        lambda T: T.RandomResizedCrop(np.array([9, 12]), UserList([0.5, 1.0])),
        lambda T: T.CenterCrop(UserList([9])),
        lambda T: T.RandomCrop((np.int64(9), np.int64(9)), 2),
        lambda T: lambda image: T.functional.adjust_gamma(image, torch.tensor(2.0)),
    ):
        assert_same(*(seed_globals(0) or build(T)(defer(image)) for T in (ours, theirs)))
