"""With one seed, our transforms draw what torchvision's draw, and leave the generators as they leave them."""

import random
import threading

import numpy as np
import pytest
import torch
import torchvision
import torchvision.transforms as theirs
from torchvision.transforms import v2 as their_v2

import fastvision
from fastvision import randomness
from fastvision import transforms as ours
from fastvision.image import defer
from fastvision.transforms import v2 as our_v2
from tests.pictures import MEAN, STD, assert_same, photograph
from tests.transforms.common import BILINEAR, assert_close

IMAGE = photograph(61, 47)
IMAGE.info["comment"] = "some transforms drop it"


def choices(T):
    return [T.RandomCrop(40, 2), T.RandomHorizontalFlip(), T.RandomPosterize(3)]


def erasing(T, **options):
    return T.Compose([T.PILToTensor(), T.ConvertImageDtype(torch.float32), T.RandomErasing(**options)])


# How to build it, and the largest difference that the pixel contract allows.
RANDOM = {
    "RandomCrop": (lambda T: T.RandomCrop((30, 20), 3), 0),
    "RandomCrop, filled": (lambda T: T.RandomCrop((47, 61), 9, fill=(1, 2, 3)), 0),
    "RandomCrop, reflected": (lambda T: T.RandomCrop(40, (1, 2, 3, 4), padding_mode="reflect"), 0),
    "RandomCrop, all of it": (lambda T: T.RandomCrop((47, 61)), 0),
    "RandomCrop, one axis": (lambda T: T.RandomCrop((47, 9)), 0),
    "RandomCrop, too small": (lambda T: T.RandomCrop(70, pad_if_needed=True), 0),
    "RandomResizedCrop": (lambda T: T.RandomResizedCrop(24), 0),
    "RandomResizedCrop, rarely fits": (lambda T: T.RandomResizedCrop((9, 20), (0.8, 1), (1, 3)), 0),
    "RandomHorizontalFlip": (lambda T: T.RandomHorizontalFlip(0.3), 0),
    "RandomVerticalFlip": (lambda T: T.RandomVerticalFlip(), 0),
    "RandomRotation": (lambda T: T.RandomRotation((-10, 70)), 0),
    "RandomAffine": (lambda T: T.RandomAffine(20, (0.1, 0.3), (0.7, 1.3), (-5, 9, -8, 3)), 0),
    "RandomAffine, one shear": (lambda T: T.RandomAffine(0, shear=9, interpolation=BILINEAR), 1),
    "RandomPerspective": (lambda T: T.RandomPerspective(0.6, 0.7), 1),
    "ElasticTransform": (lambda T: T.ElasticTransform([30.0, 10.0], [2.0, 1.0]), 1),
    "ColorJitter": (lambda T: T.ColorJitter(0.4, 0.4, 0.4, 0.1), 4),
    "ColorJitter, in part": (lambda T: T.ColorJitter(0.4, 0, (0.1, 2)), 0),
    "RandomGrayscale": (lambda T: T.RandomGrayscale(0.5), 0),
    "RandomInvert": (lambda T: T.RandomInvert(), 0),
    "RandomPosterize": (lambda T: T.RandomPosterize(3), 0),
    "RandomSolarize": (lambda T: T.RandomSolarize(99), 0),
    "RandomAutocontrast": (lambda T: T.RandomAutocontrast(), 0),
    "RandomEqualize": (lambda T: T.RandomEqualize(), 0),
    "RandomAdjustSharpness": (lambda T: T.RandomAdjustSharpness(2), 0),
    "GaussianBlur": (lambda T: T.GaussianBlur(5), 1),
    "RandomErasing": (lambda T: erasing(T, value=(0.1, 0.2, 0.3)), 0),
    "RandomErasing, noise": (lambda T: erasing(T, scale=(0.3, 1), value="random"), 0),
    "AutoAugment": (lambda T: T.AutoAugment(), 0),
    "AutoAugment, SVHN": (lambda T: T.AutoAugment(T.AutoAugmentPolicy.SVHN), 0),
    "RandAugment": (lambda T: T.RandAugment(3), 0),
    "TrivialAugmentWide": (lambda T: T.TrivialAugmentWide(fill=99), 0),
    "AugMix": (lambda T: T.AugMix(), 80),
    "AugMix, fewer operations": (lambda T: T.AugMix(7, 2, 1, 0.4, all_ops=False), 1),
    "RandomApply": (lambda T: T.RandomApply(choices(T), 0.6), 0),
    "RandomChoice": (lambda T: T.RandomChoice(choices(T), [1, 5, 2]), 0),
    "RandomOrder": (lambda T: T.RandomOrder(choices(T)), 0),
}


def outcome(transform, image, seed):
    """The result, and the next number of each generator."""
    randomness.seed_globals(seed)
    return transform(image), (torch.rand(1).item(), random.random())


def test_the_table_has_every_random_transform():
    names = {*theirs.transforms.__all__, *theirs.autoaugment.__all__} - {"AutoAugmentPolicy"}
    assert {name for name in names if name.startswith("Random") or "Aug" in name} <= set(RANDOM)


@pytest.mark.parametrize("packages", [(ours, theirs), (our_v2, their_v2)], ids=["v1", "v2"])
@pytest.mark.parametrize("name", RANDOM)
def test_the_same_draws_and_pixels(name, packages):
    build, most = RANDOM[name]
    mine, original = map(build, packages)
    results, expected = [], []
    for seed in range(80 if "Augment" in name else 20):
        result, state = outcome(mine, defer(IMAGE) if seed % 3 else IMAGE, seed)
        reference, expected_state = outcome(original, IMAGE, seed)
        assert state == expected_state
        assert getattr(result, "info", None) == getattr(reference, "info", None)
        assert np.shape(result) == np.shape(reference)
        results.append(np.ravel(result))
        expected.append(np.ravel(reference))
    assert_close(np.concatenate(results), np.concatenate(expected), most, mean=0.05)


@pytest.mark.parametrize("name", [name for name in RANDOM if "Erasing" not in name and "filled" not in name])
def test_tensors_get_the_same_draws(name):
    tensor = theirs.functional.pil_to_tensor(IMAGE)
    mine, original = (RANDOM[name][0](T) for T in (ours, theirs))
    for seed in range(6):
        (result, state), (reference, expected_state) = outcome(mine, tensor, seed), outcome(original, tensor, seed)
        assert state == expected_state
        assert_close(result, reference, most=name.startswith("Elastic"))


def test_a_batch_through_augmix():
    batch = torch.randint(256, (3, 3, 20, 20), dtype=torch.uint8)
    assert_same(*(outcome(T.AugMix(), batch, 1)[0] for T in (ours, theirs)))


def test_another_default_type_takes_more_bits():
    torch.set_default_dtype(torch.float64)
    try:
        steps = [T.Compose([T.RandomResizedCrop(9), T.RandomVerticalFlip(), T.ToTensor()]) for T in (ours, theirs)]
        for seed in range(9):
            assert_same(*(outcome(step, IMAGE, seed)[0] for step in steps))
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("name", ["RandomInvert", "RandomHorizontalFlip", "RandomGrayscale"])
def test_a_probability_that_rounds_to_the_draw(name):
    torch.manual_seed(0)
    p = torch.rand(1).item() + 1e-9
    assert_same(*(outcome(getattr(T, name)(p), IMAGE, 0)[0] for T in (ours, theirs)))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_whole_training_run(image_folder, workers):
    def weights_after_training(package):
        T = package.transforms
        randomness.seed_globals(3)
        augment = [T.RandomResizedCrop(32), T.RandomHorizontalFlip(), T.RandAugment(), T.RandomChoice(choices(T)[1:])]
        steps = T.Compose([*augment, T.ToTensor(), T.Normalize(MEAN, STD), T.RandomErasing(value="random")])
        dataset = package.datasets.ImageFolder(image_folder, steps)
        model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Dropout(), torch.nn.Linear(3 * 32 * 32, 3))
        for _ in range(2):
            for images, labels in torch.utils.data.DataLoader(dataset, 8, shuffle=True, num_workers=workers):
                model.zero_grad()
                torch.nn.functional.cross_entropy(model(images), labels).backward()
                for weight in model.parameters():
                    weight.data -= 0.01 * weight.grad
        return model.state_dict()

    torch.testing.assert_close(*map(weights_after_training, (fastvision, torchvision)), atol=0, rtol=0)


def geometry(T):
    crop = T.RandomResizedCrop(20, interpolation=T.InterpolationMode.NEAREST)
    return T.Compose([T.RandomRotation(30), crop, T.RandomHorizontalFlip()])


@pytest.fixture
def second_rank(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    randomness._rank_mask.cache_clear()
    yield
    randomness._rank_mask.cache_clear()


@pytest.mark.parametrize("for_masks", [ours, theirs])
def test_rewinding_aligns_a_mask_on_any_rank_of_a_loader(for_masks, second_rank):
    with randomness.samples():
        for seed in range(10):
            randomness.begin_sample_on_globals(seed)
            state = torch.get_rng_state()
            image = geometry(ours)(IMAGE.convert("L"))
            torch.set_rng_state(state)
            assert_same(geometry(for_masks)(IMAGE.convert("L")), image)
            assert not randomness.has_drawn()
    assert not randomness.generator().follows_torchvision  # outside it again, the rank counts


@pytest.mark.parametrize("T", [ours, our_v2])
def test_own_generators_draw_as_the_global_ones_would(T):
    steps = T.Compose([RANDOM[name][0](T) for name in ("RandomChoice", "RandAugment", "RandomErasing, noise")])
    with randomness.samples():
        for seed in range(10):
            randomness.begin_sample_on_globals(seed)
            expected, following = steps(defer(IMAGE)), torch.rand(1)
            before = torch.get_rng_state(), random.getstate()
            source = randomness.begin_sample_on_own_generators(seed)
            assert_same(steps(defer(IMAGE)), expected)
            assert torch.rand(1, generator=source) == following
            assert before[0].equal(torch.get_rng_state()) and before[1] == random.getstate()


def test_a_keyed_sample_touches_no_global_generator_and_no_other_thread():
    before = torch.get_rng_state(), random.getstate(), np.random.get_state()[2]
    with randomness.samples():
        randomness.begin_sample(5)
        ours.Resize(9)(IMAGE)
        assert not randomness.has_drawn()
        for build, _ in RANDOM.values():
            build(ours)(IMAGE)
        assert randomness.has_drawn()
        seen = []
        thread = threading.Thread(target=lambda: seen.append(randomness.generator().follows_torchvision))
        thread.start()
        thread.join()
        assert seen == [True]
    assert before[0].equal(torch.get_rng_state()) and before[1:] == (random.getstate(), np.random.get_state()[2])
    assert randomness.generator().follows_torchvision
