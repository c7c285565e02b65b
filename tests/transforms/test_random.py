"""A Loader's keyed draws follow torchvision's distributions, and the same parameters give its pixels."""

import random

import numpy as np
import pytest
import torch
import torchvision.transforms as theirs
from PIL import Image

from fastvision import randomness
from fastvision import transforms as ours
from fastvision.datasets import ImageFolder
from fastvision.transforms import autoaugment
from fastvision.transforms._operations import OTHERS, WARPS
from tests.pictures import assert_same, noise, photograph
from tests.transforms.common import BILINEAR, PICTURES, assert_close

DRAWS = 2000
IMAGE, TENSOR = Image.new("RGB", (50, 31)), torch.zeros(3, 31, 50)


def flat(value):
    if isinstance(value, list | tuple):
        return [number for part in value for number in flat(part)]
    return np.asarray(value, float).ravel().tolist()


def assert_same_distribution(draw):
    """Kolmogorov and Smirnov's test on each number that `draw(package)` returns, at a level of 1e-4."""
    torch.manual_seed(0)
    random.seed(0)
    with randomness.samples():
        randomness.begin_sample(0)
        mine, original = (np.array([flat(draw(T)) for _ in range(DRAWS)]).T for T in (ours, theirs))
    for first, second in zip(mine, original, strict=True):
        points = np.concatenate([first, second])
        shares = [np.searchsorted(np.sort(values), points + 1e-6) / DRAWS for values in (first, second)]
        assert np.abs(shares[0] - shares[1]).max() < 2.23 * (2 / DRAWS) ** 0.5


def order_of(container):
    return container([lambda seen, digit=digit: 10 * seen + digit for digit in (1, 2, 3)])(0)


DISTRIBUTIONS = {
    "RandomCrop": lambda T: T.RandomCrop.get_params(IMAGE, (29, 40)),
    "RandomResizedCrop": lambda T: T.RandomResizedCrop.get_params(IMAGE, (0.08, 1), (0.75, 1.33)),
    "RandomResizedCrop that rarely fits": lambda T: T.RandomResizedCrop.get_params(IMAGE, (0.6, 1), (0.5, 1.1)),
    "RandomRotation": lambda T: T.RandomRotation.get_params([-10, 30]),
    "RandomAffine": lambda T: T.RandomAffine.get_params([0, 9], [0.1, 0.3], [0.5, 2], [1, 2, 3, 5], [50, 31]),
    "RandomPerspective": lambda T: T.RandomPerspective.get_params(50, 31, 0.4),
    "ElasticTransform": lambda T: T.ElasticTransform.get_params([50.0, 20.0], [1.0, 0.6], [9, 14])[0, ::4, 0],
    "ColorJitter": lambda T: T.ColorJitter.get_params((0, 2), (1, 3), (0.5, 0.6), (-0.1, 0.3)),
    "GaussianBlur": lambda T: T.GaussianBlur.get_params(0.1, 2),
    "RandomErasing": lambda T: (
        *(box := T.RandomErasing.get_params(TENSOR, (0.02, 0.6), (0.3, 3.3)))[:4],
        box[4][0, 0, 0],
    ),
    "AutoAugment": lambda T: T.AutoAugment.get_params(25),
    "probability": lambda T: T.RandomInvert(0.3)(IMAGE) is IMAGE,
    "RandomApply": lambda T: order_of(lambda steps: T.RandomApply(steps, 0.8)),
    "RandomOrder": lambda T: order_of(T.RandomOrder),
    "RandomChoice": lambda T: order_of(lambda steps: T.RandomChoice(steps, [1, 5, 2])),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_parameters(name):
    assert_same_distribution(DISTRIBUTIONS[name])


@pytest.mark.parametrize("name", ["AutoAugment", "RandAugment", "TrivialAugmentWide", "AugMix"])
def test_operations_and_magnitudes(name, monkeypatch):
    names, calls = sorted([*WARPS, *OTHERS]), []

    def record(img, op_name, magnitude, *_, **__):
        calls.append((names.index(op_name), magnitude))
        return img + len(calls)

    def draw(T):
        calls.clear()
        mixed = getattr(T, name)()(TENSOR[:, :9, :20])
        return len(calls), (calls or [(-1, 0)])[-1], mixed[0, 0, 0]

    for T in (ours, theirs):
        monkeypatch.setattr(T.autoaugment, "_apply_op", record)
    assert_same_distribution(draw)


@pytest.mark.parametrize("name", ["AutoAugment", "RandAugment", "TrivialAugmentWide", "AugMix"])
@pytest.mark.parametrize("bins", [2, 10, 11, 31])
def test_magnitude_tables(name, bins):
    for size in ((32, 32), (224, 224), (331, 662), (375, 500), (27, 54)):
        arguments = (bins,) if name == "TrivialAugmentWide" else (bins, size)
        mine, original = (getattr(T, name)()._augmentation_space(*arguments) for T in (ours, theirs))
        assert mine.keys() == original.keys()
        for key, (magnitudes, signed) in original.items():
            assert mine[key][1] == signed
            np.testing.assert_allclose(mine[key][0], magnitudes, rtol=1e-6)
            assert np.array_equal(mine[key][0].astype(int), magnitudes.int()), (key, size)


def test_policies():
    for policy in theirs.AutoAugmentPolicy:
        assert ours.AutoAugment(policy).policies == theirs.AutoAugment(policy).policies


@pytest.mark.parametrize("picture", ["photograph", "noise", "stripes", "17x11", "1xN", "grey"])
@pytest.mark.parametrize("interpolation", [theirs.InterpolationMode.NEAREST, BILINEAR])
def test_each_operation(picture, interpolation):
    image = PICTURES[picture]
    space = theirs.AutoAugment()._augmentation_space(10, image.size[::-1])
    for name, (magnitudes, signed) in space.items():
        for magnitude in magnitudes.ravel().tolist():
            arguments = name, -magnitude if signed else magnitude, interpolation, [128]
            most = interpolation is BILINEAR and name in WARPS
            assert_close(
                autoaugment._apply_op(image, *arguments), theirs.autoaugment._apply_op(image, *arguments), most
            )


@pytest.mark.parametrize("picture", ["photograph", "noise", "stripes", "17x11", "grey"])
def test_color_jitter(picture, monkeypatch):
    torch.manual_seed(0)
    for _ in range(40):
        drawn = theirs.ColorJitter.get_params((0.2, 1.8), (0.2, 1.8), (0.2, 1.8), (-0.2, 0.2))
        results = []
        for T in (ours, theirs):
            with monkeypatch.context() as patch:
                patch.setattr(T.ColorJitter, "get_params", staticmethod(lambda *_, drawn=drawn: drawn))
                results.append(T.ColorJitter()(PICTURES[picture]))
        assert_close(*results, most=4, mean=0.01)


@pytest.mark.parametrize(
    ("picture", "depth", "most"), [("photograph", 2, 80), ("noise", 2, 80), ("grey", 2, 80), ("stripes", 1, 1)]
)
def test_augmix(picture, depth, most, monkeypatch):
    """Our chains and weights, replayed on a tensor by torchvision, which is how it treats a PIL image.

    Sheared stripes lie exactly between two levels, where a second operation would magnify torch's float noise.
    """
    image, calls, weights, apply = PICTURES[picture], [], [0.4, 0.3, 0.2, 0.1], autoaugment._apply_op
    monkeypatch.setattr(autoaugment, "_apply_op", lambda img, *rest: calls.append(rest[:2]) or apply(img, *rest))
    monkeypatch.setattr(ours.AugMix, "_weights", lambda *_: np.array([weights]))
    results, expected = [], []
    for seed in range(60):
        torch.manual_seed(seed)
        results.append(np.atleast_3d(ours.AugMix(chain_depth=depth)(image)))
        versions = [theirs.functional.pil_to_tensor(image)] * 4
        for chain in sorted([1, 2, 3] * depth):
            versions[chain] = theirs.autoaugment._apply_op(versions[chain], *calls.pop(0), BILINEAR, None)
        expected.append(sum(map(torch.mul, versions, weights)).byte().permute(1, 2, 0))
    assert_close(np.stack(results), np.stack(expected), most, mean=0.05)


def test_a_subclass_may_choose_its_operations():
    class OnlyInvert(ours.RandAugment):
        def _augmentation_space(self, num_bins, image_size):
            return {"Invert": (torch.tensor(0.0), False)}

    assert_same(OnlyInvert(num_ops=1)(noise(9, 9)), 255 - np.asarray(noise(9, 9)))


def test_a_stock_data_loader_never_repeats_itself_and_follows_the_seed(tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    for number in range(4):
        photograph(300, 300).save(tmp_path / "a" / f"{number}.jpg")
    steps = ours.Compose([ours.RandomResizedCrop(8), ours.ColorJitter(0.4), ours.ToTensor()])
    loader = torch.utils.data.DataLoader(ImageFolder(tmp_path, steps), num_workers=2)

    def two_epochs(rank):
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("RANK", str(rank))
        torch.manual_seed(1)
        return [image.numpy().tobytes() for _ in range(2) for image, _ in loader]

    first = two_epochs(0)
    assert len({*first, *two_epochs(1)}) == 16
    assert two_epochs(0) == first
