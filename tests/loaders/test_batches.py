"""What a batch holds, and that it stays as it was delivered."""

import collections
import gc
import random

import numpy as np
import psutil
import pytest
import torch
import torchvision
from torchvision import tv_tensors

from fastvision import transforms
from fastvision.datasets import ImageFolder
from fastvision.loaders import Loader
from tests.loaders.common import Calling, both_kinds, images, training_set
from tests.pictures import assert_same

Point = collections.namedtuple("Point", "x y")
PLAIN = transforms.Compose([transforms.Resize((80, 80)), transforms.ToTensor()])


def assert_like_dataloader(dataset):
    for worker_type in ("threads", "processes"):
        loader = Loader(dataset, 5, worker_type=worker_type)
        for ours, theirs in zip(loader, torch.utils.data.DataLoader(dataset, 5), strict=True):
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
            assert type(ours) is type(theirs)


def test_images_are_batched_as_by_dataloader(image_folder):
    assert_like_dataloader(ImageFolder(image_folder, PLAIN))
    assert_like_dataloader(
        ImageFolder(image_folder, transforms.Compose([transforms.CenterCrop(90), transforms.PILToTensor()]))
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda i: i,
        lambda i: (torch.full((3, 50, 50), i), i / 2, i % 2 == 0, np.int32(i)),
        lambda i: {"views": [torch.full((90, 90), i), torch.full((2,), -i)], "at": Point(i, np.full(300, i))},
        lambda i: torch.full((90, 90), i, dtype=torch.bfloat16),
        lambda i: collections.OrderedDict(image=torch.full((90, 90), i)),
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
    settings = [(0, "auto"), *((workers, kind) for workers in (1, 2, 7) for kind in ("threads", "processes"))]
    loaders = [Loader(dataset, 5, True, seed=4, num_workers=count, worker_type=kind) for count, kind in settings]
    state = torch.get_rng_state()
    expected, *others = map(images, loaders)
    assert all(torch.equal(other, expected) for other in others)
    assert torch.equal(torch.get_rng_state(), state)


@both_kinds
def test_a_view_of_a_batch_is_never_overwritten(image_folder, worker_type):
    loader = Loader(training_set(image_folder), 4, True, worker_type=worker_type)
    views = [(view, np.array(view)) for batch, _ in loader for view in (batch[1, :, 5].numpy()[::2],)]
    for _ in range(3):
        gc.collect()
        for batch, _ in loader:
            batch.fill_(7)
    for view, snapshot in views:
        assert_same(view, snapshot)


@both_kinds
def test_buffers_are_recycled(image_folder, worker_type):
    loader = Loader(training_set(image_folder), 5, True, num_workers=1, worker_type=worker_type)
    ballast, addresses = [], set()
    for batch, _ in (batch for _ in range(10) for batch in loader):
        addresses.add(batch.data_ptr())
        ballast.append(np.empty(5 * 3 * 80 * 80 * 4 + 64, np.uint8))  # so that malloc cannot reuse an address for us
    assert len(addresses) <= 8


@both_kinds
def test_a_tensor_that_the_dataset_keeps_is_not_part_of_a_batch(image_folder, worker_type):
    class Caching(ImageFolder):
        def __getitem__(self, index):
            if index not in kept:
                kept[index] = super().__getitem__(index)
            return kept[index]

    kept = {}
    loader = Loader(Caching(image_folder, PLAIN), 5, num_workers=1, worker_type=worker_type, persistent_workers=True)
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


def jittered(image):
    return image + random.random() + np.random.rand() + torch.randn(1)


def test_global_generators_are_seeded_for_each_sample_and_left_as_they_were(image_folder):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    dataset, before = training_set(image_folder, jittered), states()
    settings = (
        {"num_workers": 0},
        {"num_workers": 1},
        {"num_workers": 3},
        {"multiprocessing_context": "spawn", "num_workers": 1},
    )
    expected, *others = (images(Loader(dataset, 5, seed=1, **options)) for options in settings)
    assert all(torch.equal(other, expected) for other in others)
    assert states() == before
    assert len(torch.cat(list(Loader(Calling(50, lambda _: jittered(0)), 5))).unique()) == 50


def test_keeping_many_batches_takes_no_more_descriptors():
    before = psutil.Process().num_fds()
    batches = list(Loader(Calling(300, lambda index: np.full(20_000, index)), num_workers=2))
    assert psutil.Process().num_fds() < before + 100
    assert [(batch.min(), batch.max()) for batch in batches] == [(index, index) for index in range(300)]


@both_kinds
def test_ragged_targets_become_lists(worker_type):
    dataset = [
        (torch.ones(3, 4, 4), {"boxes": torch.ones(count, 4), "masks": torch.ones(count, 99, 99), "name": "a"})
        for count in (2, 0, 3)
    ]
    ((batch, targets),) = Loader(dataset, 3, worker_type=worker_type)
    assert (batch.shape, targets["name"]) == ((3, 3, 4, 4), ["a"] * 3)
    for key in ("boxes", "masks"):
        torch.testing.assert_close(targets[key], [target[key] for _, target in dataset])
    with pytest.raises(ValueError, match=r"lengths.*array"):
        list(Loader([(0, [1]), (0, [1, 2])], 2))


def test_a_collate_fn_may_return_anything():
    boxes = tv_tensors.BoundingBoxes(torch.rand(5000, 4), format="XYWH", canvas_size=(7, 9))
    odd = [
        torch.rand(200, 300).T,
        torch.rand(9, 9)[::2],
        torch.ones(0, 4),
        torch.tensor(True),
        torch.rand(300, 300).bfloat16(),
    ]
    ((found, others),) = Loader([0], collate_fn=lambda _: (boxes, odd))
    torch.testing.assert_close([found, *others], [boxes, *odd], rtol=0, atol=0)
    assert (type(found), found.format, found.canvas_size) == (type(boxes), boxes.format, (7, 9))


@both_kinds
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, "float16", torch.bfloat16])
@pytest.mark.parametrize("side", [8, 80])
def test_output_formats(image_folder, worker_type, dtype, channels_last, side):
    convert = transforms.PILToTensor() if dtype is torch.uint8 else transforms.ToTensor()
    dataset = ImageFolder(image_folder, transforms.Compose([transforms.Resize((side, side)), convert]))
    loader = Loader(dataset, 10, dtype=dtype, channels_last=channels_last, worker_type=worker_type, num_workers=1)
    for (batch, labels), (expected, _) in zip(loader, torch.utils.data.DataLoader(dataset, 10), strict=True):
        assert batch.is_contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
        torch.testing.assert_close(batch, expected.to(torch.float16 if dtype == "float16" else dtype), rtol=0, atol=0)
        assert labels.dtype == torch.int64


def test_numpy_output(image_folder):
    expected = images(Loader(ImageFolder(image_folder, PLAIN), 5)).numpy()
    for options, layout in (({}, (0, 1, 2, 3)), ({"channels_last": True, "dtype": np.float16}, (0, 2, 3, 1))):
        batches = [batch for batch, _ in Loader(ImageFolder(image_folder, PLAIN), 5, output="numpy", **options)]
        assert all(batch.flags.c_contiguous for batch in batches)
        assert_same(np.concatenate(batches), expected.transpose(layout).astype(options.get("dtype", np.float32)))
    with pytest.raises(ValueError, match="PILToTensor"):
        list(Loader(ImageFolder(image_folder, PLAIN), dtype="uint8"))
