import numpy as np
import pytest
import torch

from fastvision import randomness, transforms
from fastvision.datasets import ImageFolder
from fastvision.loaders import Loader
from tests.pictures import MEAN, STD

both_kinds = pytest.mark.parametrize("worker_type", ["threads", "processes"])


class Draws:
    """Each sample is its index and a random number, as a transform would draw it."""

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return index, randomness.generator().random()


class Calling(Draws):
    def __init__(self, count, function):
        super().__init__(count)
        self.function = function

    def __getitem__(self, index):
        return self.function(index)


def on_ranks(world_size, *args, **options):
    return [Loader(*args, rank=rank, world_size=world_size, num_workers=0, **options) for rank in range(world_size)]


def pairs(loader):
    """The (index, random number) of each sample of each batch."""
    return [list(zip(indices.tolist(), draws.tolist(), strict=True)) for indices, draws in loader]


def indices(loader):
    return [[index for index, _ in batch] for batch in pairs(loader)]


def flat(batches):
    return [sample for batch in batches for sample in batch]


def training_set(folder, *extra, convert=transforms.ToTensor):
    steps = [transforms.RandomResizedCrop(80), transforms.RandomHorizontalFlip(), convert()]
    return ImageFolder(folder, transforms.Compose([*steps, transforms.Normalize(MEAN, STD), *extra]))


def images(loader):
    return torch.cat([torch.as_tensor(np.asarray(batch[0])) for batch in loader])
