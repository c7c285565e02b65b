"""What a batch holds, and that it stays as it was delivered."""

import collections
import gc

import numpy as np
import pytest
import torch
import torchvision

from fastvision import transforms
from fastvision.datasets import ImageFolder
from fastvision.loaders import Loader
from tests.loaders.common import images, training_set
from tests.pictures import assert_same

Point = collections.namedtuple("Point", "x y")
PLAIN = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()])


def assert_like_dataloader(dataset, **options):
    for ours, theirs in zip(Loader(dataset, 5, **options), torch.utils.data.DataLoader(dataset, 5), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        assert type(ours) is type(theirs)


def test_images_are_batched_as_by_dataloader(image_folder):
    assert_like_dataloader(ImageFolder(image_folder, PLAIN))
    assert_like_dataloader(
        ImageFolder(image_folder, transforms.Compose([transforms.CenterCrop(30), transforms.PILToTensor()]))
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda i: i,
        lambda i: (torch.full((3, 20, 20), i), i / 2, i % 2 == 0, np.int32(i)),
        lambda i: {"views": [torch.full((40, 40), i), torch.full((2,), -i)], "at": Point(i, np.full(300, i))},
        lambda i: torch.full((40, 40), i, dtype=torch.bfloat16),
        lambda i: collections.OrderedDict(image=torch.full((40, 40), i)),
    ],
)
def test_structures_are_batched_as_by_dataloader(make):
    assert_like_dataloader([make(index) for index in range(12)])


def test_arrays_give_arrays_unless_torch_is_asked_for(image_folder):
    dataset = training_set(image_folder, convert=transforms.ToArray)
    batch, labels = next(iter(Loader(dataset, 5, seed=0)))
    assert (type(batch), type(labels), batch.ctypes.data % 64) == (np.ndarray, np.ndarray, 0)
    assert_same(batch, next(iter(Loader(training_set(image_folder), 5, seed=0)))[0].permute(0, 2, 3, 1))
    assert all(map(torch.is_tensor, next(iter(Loader(dataset, 5, output="torch")))))


def test_what_cannot_be_batched_says_why(image_folder):
    with pytest.raises(ValueError, match=r"sample\[0\].*shapes, \(3, 330, 200\) and \(3, 309, 239\)"):
        next(iter(Loader(ImageFolder(image_folder, transforms.ToTensor()), 2)))
    with pytest.raises(TypeError, match="ToTensor"):
        next(iter(Loader(ImageFolder(image_folder), 2)))
    batch = next(iter(Loader(ImageFolder(image_folder), 2, collate_fn=lambda samples: [s[0].size for s in samples])))
    assert batch == [(200, 330), (239, 309)]


def test_batches_are_the_same_for_any_number_of_workers(image_folder):
    dataset = training_set(
        image_folder, torchvision.transforms.RandomErasing(value="random"), lambda x: x + torch.rand_like(x)
    )
    loaders = [Loader(dataset, 5, True, seed=4, num_workers=workers) for workers in (0, 1, 2, 7)]
    state = torch.get_rng_state()
    expected, *others = map(images, loaders)
    assert all(torch.equal(other, expected) for other in others)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_view_of_a_batch_is_never_overwritten(image_folder):
    loader = Loader(training_set(image_folder), 4, True)
    views = [(view, np.array(view)) for batch, _ in loader for view in (batch[1, :, 5].numpy()[::2],)]
    for _ in range(3):
        gc.collect()
        for batch, _ in loader:
            batch.fill_(7)
    for view, snapshot in views:
        assert_same(view, snapshot)


def test_buffers_are_recycled(image_folder):
    loader = Loader(training_set(image_folder), 5, True, num_workers=1)
    ballast, addresses = [], set()
    for batch, _ in (batch for _ in range(10) for batch in loader):
        addresses.add(batch.data_ptr())
        ballast.append(np.empty(5 * 3 * 32 * 32 * 4 + 64, np.uint8))  # so that malloc cannot reuse an address for us
    assert len(addresses) <= 8


def test_a_tensor_that_the_dataset_keeps_is_not_part_of_a_batch(image_folder):
    class Caching(ImageFolder):
        def __getitem__(self, index):
            if index not in kept:
                kept[index] = super().__getitem__(index)
            return kept[index]

    kept = {}
    loader = Loader(Caching(image_folder, PLAIN), 5)
    expected = images(torch.utils.data.DataLoader(ImageFolder(image_folder, PLAIN), 5))
    for _ in range(2):
        seen = []
        for batch, _ in loader:
            seen.append(batch.clone())
            batch.zero_()
        assert_same(torch.cat(seen), expected)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda a, b: [a, b],
        lambda a, b: [b, a],
        lambda a, b: [a, a],
        lambda a, b: [a + 1, a],
        lambda a, b: [a.transpose(1, 2), b.mul_(2)],
        lambda a, b: [b, a[0, :2, :2]],
        lambda a, b: [b, Point(a, b)],
        lambda a, b: [a, b] if a.mean() > 0.5 else [b + 1, a],
    ],
)
def test_tensors_may_end_up_in_any_field(image_folder, arrange):
    assert_like_dataloader(ImageFolder(image_folder, lambda image: arrange(PLAIN(image), PLAIN(image.transpose(1)))))
