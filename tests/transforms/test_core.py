"""The main recipes, against torchvision."""

import numpy as np
import pytest
import torch
import torchvision.transforms as theirs
from PIL import Image

from fastvision import transforms as ours
from fastvision.image import decode_image
from tests.pictures import MEAN, STD, assert_same, encoded, hard_pictures, photograph

PICTURES = hard_pictures()


@pytest.mark.parametrize("picture", PICTURES)
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Resize", (32,)),
        ("Resize", ([21, 50], 3)),
        ("Resize", (20, 0, 30)),
        ("CenterCrop", (9,)),
        ("CenterCrop", ((64, 15),)),
        ("RandomHorizontalFlip", (1,)),
        ("RandomVerticalFlip", (1,)),
        ("ToTensor", ()),
        ("PILToTensor", ()),
    ],
    ids=str,
)
def test_identical_to_torchvision(name, arguments, picture):
    image = PICTURES[picture]
    if arguments == (20, 0, 30) and 1 in image.size:
        with pytest.raises(ValueError):
            getattr(ours, name)(*arguments)(image)
        return
    assert_same(getattr(ours, name)(*arguments)(image), getattr(theirs, name)(*arguments)(image))


def test_the_training_recipe_with_the_same_parameters(monkeypatch):
    data = encoded(photograph(500, 375), quality=90)
    for _ in range(20):
        box = ours.RandomResizedCrop.get_params(decode_image(data), (0.08, 1), (3 / 4, 4 / 3))
        results = []
        with monkeypatch.context() as patch:
            for package, image in (
                (ours, decode_image(data)),
                (theirs, decode_image(data).convert("RGBA").convert("RGB")),
            ):
                patch.setattr(package.RandomResizedCrop, "get_params", staticmethod(lambda *_, box=box: box))
                steps = [package.RandomResizedCrop(224), package.RandomHorizontalFlip(1), package.ToTensor()]
                results.append(package.Compose([*steps, package.Normalize(MEAN, STD)])(image))
        assert_same(*results)


@pytest.mark.parametrize("statistics", [(MEAN, STD), ([0.5], [0.25]), (0.5, 2), (torch.tensor(MEAN), np.array(STD))])
@pytest.mark.parametrize("size", [(3, 2), (37, 21)])
def test_normalize_fused_or_not(statistics, size):
    image = photograph(*size)
    expected = theirs.Normalize(*statistics)(theirs.ToTensor()(image))
    assert_same(ours.Compose([ours.ToTensor(), ours.Normalize(*statistics)])(image), expected)
    assert_same(ours.Normalize(*statistics)(ours.ToTensor()(image)), expected)
    assert_same(ours.Compose([ours.ToArray(), ours.Normalize(*statistics)])(image), expected.permute(1, 2, 0))
    assert_same(ours.Normalize(*statistics)(ours.ToArray()(image)), expected.permute(1, 2, 0))


def test_normalize_changes_its_input_only_on_request():
    for value in (torch.ones(3, 4, 4), np.ones((4, 4, 3), np.float32)):
        ours.Normalize(MEAN, STD)(value)
        assert (value == 1).all()
        assert ours.Normalize(MEAN, STD, inplace=True)(value) is value
        assert (value != 1).all()


def test_normalize_keeps_gradients():
    tensor = torch.ones(3, 4, 4, requires_grad=True)
    ours.Normalize([0] * 3, [2] * 3)(tensor).sum().backward()
    assert (tensor.grad == 0.5).all()


def test_normalize_refuses_the_wrong_number_of_channels():
    grey = Image.new("L", (20, 20))
    with pytest.raises(RuntimeError, match="shape"):
        ours.Compose([ours.ToTensor(), ours.Normalize(MEAN, STD)])(grey)
    with pytest.raises(ValueError, match="1 channels"):
        ours.Compose([ours.ToArray(), ours.Normalize(MEAN, STD)])(grey)


def test_to_tensor_owns_its_result():
    image = decode_image(encoded(photograph(90, 90), quality=99))
    for convert in (ours.ToTensor(), ours.PILToTensor()):
        first = convert(image)
        expected = first.clone()
        first.zero_()
        assert_same(convert(image), expected)
