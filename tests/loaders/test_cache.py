"""`cache_mb` spares work, and is never seen in the results."""

import multiprocessing
import os
import shutil

import albumentations
import numpy as np
import pytest
import torch

from fastvision import transforms
from fastvision.datasets import ImageFolder
from fastvision.loaders import Loader
from tests.loaders.common import Calling, both_kinds, images, training_set
from tests.loaders.test_batches import jittered
from tests.pictures import MEAN, STD


def validation_set(folder, *extra, side=200):
    steps = [transforms.CenterCrop(side), transforms.ToTensor(), transforms.Normalize(MEAN, STD), *extra]
    return ImageFolder(folder, transforms.Compose(steps))


@both_kinds
@pytest.mark.parametrize("extra", [(), (abs,)])
def test_it_spares_the_files(image_folder, tmp_path, worker_type, extra):
    folder = shutil.copytree(image_folder, tmp_path / "images")
    loader = Loader(validation_set(folder, *extra), 5, cache_mb=16 if extra else 4, worker_type=worker_type)
    expected = images(Loader(loader.dataset, 5))
    assert torch.equal(images(loader), expected)
    shutil.rmtree(folder)
    for batch, _ in loader:
        batch.zero_()
    assert torch.equal(images(loader), expected)


def test_it_is_bounded():
    loads = multiprocessing.Value("i", 0)

    def load(index):
        loads.value += 1
        return np.full(100_000, index, np.uint8)

    loader = Loader(Calling(24, load), 5, cache_mb=1, num_workers=0)
    list(loader)
    loads.value = 0
    assert [row[0] for batch in loader for row in batch] == list(range(24))
    assert 14 <= loads.value <= 15


CHANGES = {
    "transform": lambda subset: setattr(
        subset.dataset, "transform", validation_set(subset.dataset.root, side=9).transform
    ),
    "step": lambda subset: setattr(subset.dataset.transform.transforms[2], "mean", (0.0, 0.0, 0.0)),
    "samples": lambda subset: subset.dataset.samples.reverse(),
    "indices": lambda subset: subset.indices.add_(5),
    "closure": lambda subset: subset.dataset.transform.transforms[3].__closure__[0].cell_contents.append(1),
}


@pytest.mark.parametrize("options", [{"num_workers": 0}, {"persistent_workers": True}], ids=str)
@pytest.mark.parametrize("change", CHANGES)
def test_it_notices_a_changed_dataset(image_folder, change, options):
    offsets = []
    dataset = validation_set(image_folder, lambda image: image + len(offsets), side=20)
    subset = torch.utils.data.Subset(dataset, torch.arange(6))
    loader = Loader(subset, 6, cache_mb=9, **options)
    before = images(loader)
    CHANGES[change](subset)
    assert torch.equal(images(loader), images(Loader(subset, 6, num_workers=0)))
    assert not torch.equal(images(loader), before)


def test_a_dataset_may_count_its_loads_but_not_change_unnoticed():
    loads, offsets = [], [0]
    loader = Loader(Calling(6, lambda index: loads.append(index) or index + offsets[0]), 2, cache_mb=1, num_workers=0)
    list(loader)
    count = len(loads)
    for _ in loader:
        offsets[0] = 10
    assert len(loads) == count
    assert torch.cat(list(loader)).tolist() == list(range(10, 16))


def through_albumentations(step):
    steps = albumentations.Compose([step])
    return lambda image: torch.from_numpy(steps(image=image.permute(1, 2, 0).numpy())["image"].copy())


@pytest.mark.parametrize("options", [{}, {"worker_type": "threads"}, {"on_error": "skip"}], ids=str)
@pytest.mark.parametrize(
    "step",
    [
        None,
        jittered,
        lambda image: image + torch.rand(1),
        lambda image: image + np.random.default_rng().random(),
        lambda image: image + int.from_bytes(os.urandom(2)),
        through_albumentations(albumentations.HorizontalFlip()),
    ],
)
def test_it_refuses_random_transforms(image_folder, step, options):
    dataset = validation_set(image_folder, step, side=20) if step else training_set(image_folder)
    with pytest.raises(ValueError, match="random"):
        list(Loader(dataset, 4, cache_mb=9, **options))


def test_it_takes_a_fixed_pipeline_that_holds_generators(image_folder):
    dataset = validation_set(image_folder, through_albumentations(albumentations.Resize(8, 8)), side=20)
    assert torch.equal(images(Loader(dataset, 4, cache_mb=9)), images(Loader(dataset, 4)))
