"""Seeds, generators and rewinding mean what they mean in torch."""

import random

import albumentations
import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch.utils import data

from fastvision import transforms
from fastvision.loaders import Loader
from tests.loaders.common import Calling, Draws, flat, indices, pairs

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8))
MODULE_GENERATOR = np.random.default_rng(0)
WORKERS = [{"num_workers": 0}, {"num_workers": 1}, {"num_workers": 3}, {"worker_type": "threads"}]


def cropping(package):
    return package.Compose([package.RandomCrop(16), package.RandomHorizontalFlip(), package.ToTensor()])


@pytest.mark.parametrize("options", WORKERS, ids=str)
@pytest.mark.parametrize("for_masks", [transforms, torchvision.transforms], ids=["ours", "torchvision"])
@pytest.mark.parametrize("how", ["manual_seed", "set_rng_state", "fork_rng"])
def test_rewinding_aligns_an_image_and_its_mask(how, for_masks, options):
    def load(_):
        if how == "fork_rng":
            with torch.random.fork_rng(devices=[]):
                image = cropping(transforms)(PICTURE)
            return image, cropping(for_masks)(PICTURE)
        state, seed = torch.get_rng_state(), int(torch.randint(1 << 30, ()))
        rewind = (lambda: torch.manual_seed(seed)) if how == "manual_seed" else (lambda: torch.set_rng_state(state))
        rewind()
        image = cropping(transforms)(PICTURE)
        rewind()
        return image, cropping(for_masks)(PICTURE)

    loader, manual_seed = Loader(Calling(16, load), 16, **options), torch.manual_seed
    state = torch.get_rng_state()
    ((images, masks),) = loader
    assert torch.equal(images, masks)
    assert len(images.unique(dim=0)) > 12
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.manual_seed is manual_seed


def test_seeding_after_the_loaders_were_made_decides_too():
    def orders(seed):
        torch.seed()
        first, second = Loader(Draws(20), 4, True, num_workers=0), Loader(Draws(20), 4, True, num_workers=0)
        torch.manual_seed(seed)
        return pairs(first), pairs(second)

    assert orders(1) == orders(1) != orders(2)
    assert orders(1)[0] != orders(1)[1]


def test_a_generator_is_consumed_and_can_be_seeded_again():
    generator = torch.Generator().manual_seed(0)
    made_anew = [indices(Loader(Draws(20), 4, True, generator=generator, num_workers=0)) for _ in range(3)]
    assert len(set(map(str, made_anew))) == 3
    loader = Loader(Draws(20), 4, True, generator=generator.manual_seed(0), num_workers=0)
    assert loader.generator is generator
    assert indices(loader) == made_anew[0] != indices(loader)
    generator.manual_seed(0)
    assert indices(loader) == made_anew[0]


def test_a_run_with_a_generator_resumes():
    def make():
        return Loader(Draws(20), 4, True, generator=torch.Generator().manual_seed(3), num_workers=0)

    unbroken, resumed = make(), make()
    pairs(unbroken)
    resumed.load_state_dict(unbroken.state_dict())
    assert [pairs(resumed), pairs(resumed)] == [pairs(unbroken), pairs(unbroken)]


class Holding:
    """Generators in each place where datasets keep them."""

    of_the_class = random.Random(1)

    def __init__(self):
        self.numpy, self.legacy = np.random.default_rng(2), np.random.RandomState(3)
        self.nested = {"torch": [torch.Generator().manual_seed(4)]}
        enclosed = random.Random(5)
        self.function = lambda: enclosed.random()
        self.method = np.random.default_rng().random
        self.steps = albumentations.Compose([albumentations.RandomBrightnessContrast(p=1)])

    def __len__(self):
        return 12

    def __getitem__(self, index):
        from_torch = torch.rand((), dtype=torch.float64, generator=self.nested["torch"][0]).item()
        brightened = self.steps(image=np.full((2, 2, 3), 0.5, np.float32))["image"].mean()
        draws = [each.random() for each in (self.numpy, self.legacy, self.of_the_class, MODULE_GENERATOR)]
        return np.array([*draws, from_torch, self.function(), self.method(), brightened])


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, lambda dataset: data.ConcatDataset([dataset, Holding()])])
def test_held_generators_never_repeat_and_do_not_depend_on_the_workers(wrap):
    def epochs(options):
        loader = Loader(wrap(dataset := Holding()), 5, seed=0, **options)
        drawn = np.concatenate([batch for _ in range(3) for batch in loader])
        assert dataset.numpy.random() == np.random.default_rng(2).random()
        return drawn

    expected, *others = map(epochs, [*WORKERS, {"persistent_workers": True}])
    assert len(np.unique(expected)) == expected.size
    assert all(np.array_equal(other, expected) for other in others)


def test_annotations_do_not_hide_a_generator():
    tracks = [[{"box": [frame]} for frame in range(200)] for _ in range(200)]
    steps = {"train": [{"noise": [{"source": [random.Random(0)]}]}]}
    dataset = Calling(4, lambda index: tracks[index] and steps["train"][0]["noise"][0]["source"][0].random())
    assert len(torch.cat(list(Loader(dataset, 2, num_workers=2))).unique()) == 4


def test_generators_that_were_seeded_alike_stay_aligned():
    for_images, for_masks = np.random.default_rng(7), np.random.default_rng(7)
    ((images, masks),) = Loader(Calling(9, lambda _: (for_images.random(), for_masks.random())), 9)
    assert torch.equal(images, masks)
    assert len(images.unique()) == 9


class ShufflingStream(data.IterableDataset):
    """Every worker shuffles alike as it goes, and takes its share."""

    def __init__(self, holds_generator):
        self.generator = random.Random(0) if holds_generator else None

    def __iter__(self):
        worker, left = data.get_worker_info(), list(range(30))
        if not self.generator:
            random.seed(5)
        for turn in range(30):
            index = left.pop((self.generator or random).randrange(len(left)))
            if turn % worker.num_workers == worker.id:
                yield index, 0.0


@pytest.mark.parametrize("holds_generator", [False, True])
def test_a_stream_may_rely_on_the_same_draws_in_each_worker(holds_generator):
    loader = Loader(ShufflingStream(holds_generator), 4, num_workers=3)
    first, second = flat(indices(loader)), flat(indices(loader))
    assert sorted(first) == sorted(second) == list(range(30))
    assert (first != second) == holds_generator
