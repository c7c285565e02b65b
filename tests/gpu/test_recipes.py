"""Whole recipes from dataset to batch: the GPU does every step, and the batches are the CPU loader's."""

import random
import tarfile
import threading

import numpy as np
import pytest
import timm.data
import torch
import torchvision
from PIL import Image, ImageFilter

from fastvision import datasets, transforms
from fastvision.image import gpu
from fastvision.loaders import Loader
from fastvision.loaders.outputs import cuda
from fastvision.structures import leaves
from fastvision.transforms import v2
from fastvision.transforms.v2._kernels import resizes_in_integers
from tests.pictures import MEAN, STD, noise

pytestmark = pytest.mark.usefixtures("unseen")


@pytest.fixture
def on_gpu(renderer, monkeypatch):
    """Asserts two epochs' equality, and returns what was lowered."""
    monkeypatch.setattr(cuda, "cuda_device", lambda _: renderer.device)
    render, seen = type(renderer).render, []

    def recorded(self, lowered, *args, **kwargs):
        seen.append(lowered)
        return render(self, lowered, *args, **kwargs)

    monkeypatch.setattr(type(renderer), "render", recorded)

    def check(dataset, **options):
        ours = Loader(dataset, 12, True, seed=3, num_workers=0, device="cuda", **options)
        on_cpu = Loader(dataset, 12, True, seed=3, num_workers=0, device="cpu", **options)
        for _ in range(2):
            for batch, expected in zip(ours, on_cpu, strict=True):
                for tensor, other in zip(leaves(batch), leaves(expected), strict=True):
                    torch.testing.assert_close(tensor.cpu(), other, rtol=0, atol=0, check_stride=True)
        assert sum(lowered.rows for lowered in seen) == 2 * len(dataset)
        return seen

    return check


def crop(T, size=48, **options):
    return [T.RandomResizedCrop(size, **options), T.RandomHorizontalFlip()]


def floats(T):
    return [T.ToTensor() if T is transforms else T.ToDtype(torch.float32, scale=True), T.Normalize(MEAN, STD)]


def jitter(T):
    return [T.RandomApply([T.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8), T.RandomGrayscale(0.3)]


def pillow_blur(image):
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


def dino():
    T = transforms
    large = T.Compose([*crop(T, interpolation=3), *jitter(T), pillow_blur, T.RandomSolarize(128), *floats(T)])
    small = T.Compose([*crop(T, 20, scale=(0.05, 0.4)), *jitter(T), T.RandomApply([pillow_blur]), *floats(T)])
    return lambda image: [view(image) for view in [large] * 2 + [small] * 8]


STEPS = {
    "training": lambda T: crop(T),
    "validation": lambda T: [T.Resize(56), T.CenterCrop(48)],
    "padding": lambda T: [T.Resize(40), T.RandomCrop(48, 6, pad_if_needed=True, padding_mode="reflect")],
    "RandAugment": lambda T: [*crop(T), T.RandAugment()],
    "RandAugment, bilinear": lambda T: [
        *crop(T),
        T.RandAugment(3, interpolation=T.InterpolationMode.BILINEAR, fill=99),
    ],
    "TrivialAugmentWide": lambda T: [*crop(T), T.TrivialAugmentWide()],
    "AutoAugment": lambda T: [*crop(T), T.AutoAugment()],
    "SimCLR": lambda T: [*crop(T), *jitter(T), T.RandomApply([T.GaussianBlur(5)])],
    "perspective": lambda T: [
        *crop(T),
        T.RandomPerspective(),
        T.RandomAffine(20, interpolation=T.InterpolationMode.BILINEAR),
    ],
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("style", ["v1", "v2 on images", "v2 on tensors"])
def test_the_gpu_does_every_step(on_gpu, image_folder, name, style):
    if style == "v2 on tensors" and not resizes_in_integers():
        pytest.skip("this torchvision resizes through floats here, which is left to it")
    T = transforms if style == "v1" else v2
    before, after = ([v2.ToImage()] if style == f"v2 on {kind}" else [] for kind in ("tensors", "images"))
    erasing = T.RandomErasing(value="random" if "Trivial" in name else 0)
    steps = T.Compose([*before, *STEPS[name](T), *after, *floats(T), erasing])
    assert not any(lowered.cpu_reasons for lowered in on_gpu(datasets.ImageFolder(image_folder, steps)))


@pytest.mark.parametrize(
    ("make", "views"),
    [
        (dino, 10),
        (
            lambda: transforms.MultiView([transforms.Compose([*STEPS["SimCLR"](transforms), *floats(transforms)])] * 2),
            2,
        ),
    ],
)
def test_each_file_is_decoded_once_for_all_its_views(on_gpu, image_folder, make, views):
    first, *_ = batches = on_gpu(datasets.ImageFolder(image_folder, make()))
    assert (len(first.fields), len(first.surveyed)) == (views, first.rows)
    assert not any(lowered.cpu_reasons for lowered in batches)


@pytest.mark.parametrize("policy", [None, "rand-m9-mstd0.5-inc1"])
def test_timms_steps_as_far_as_pillow_allows(on_gpu, image_folder, policy):
    geometry, augmentation, _ = timm.data.create_transform(
        48, True, auto_augment=policy, color_jitter=None, separate=True
    )
    steps = transforms.Compose([geometry, augmentation, *floats(transforms)])
    batches = on_gpu(datasets.ImageFolder(image_folder, steps))
    read_on_cpu = sum(sum(lowered.cpu_reasons.values()) for lowered in batches)
    assert 0 < read_on_cpu < 48 if policy else read_on_cpu == 0


def test_torchvisions_own_geometry_before_our_conversion(on_gpu, image_folder):
    dataset = datasets.ImageFolder(image_folder, torchvision.transforms.Compose(crop(torchvision.transforms)))
    assert not any(lowered.cpu_reasons for lowered in on_gpu(dataset, normalize=(MEAN, STD)))


@pytest.mark.parametrize("container", ["pack", "tar"])
def test_shards_and_packs(on_gpu, image_folder, tmp_path, container):
    steps = transforms.Compose([*crop(transforms), *floats(transforms)])
    if container == "pack":
        datasets.pack(datasets.ImageFolder(image_folder), tmp_path / "pack", progress=False)
        dataset = datasets.PackedDataset(tmp_path / "pack", steps)
    else:
        (tmp_path / "label").write_text("1")
        with tarfile.open(tmp_path / "shard.tar", "w") as tar:
            for path in image_folder.rglob("*.jpg"):
                tar.add(path, path.name)
                tar.add(tmp_path / "label", f"{path.stem}.cls")
        dataset = datasets.TarDataset(tmp_path / "shard.tar", steps)
    batches = on_gpu(dataset)
    assert not any(lowered.cpu_reasons for lowered in batches)
    assert sum(len(lowered.surveyed) for lowered in batches) == (0 if container == "pack" else 24)


def test_masks_stay_aligned(on_gpu, tmp_path):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for number in range(12):
        cells = np.asarray(noise(5, 4, number))[:, :, 0] % 2
        mask = Image.fromarray(cells).resize((160 + number, 128), Image.Resampling.NEAREST)
        mask.save(tmp_path / "masks" / f"{number}.png")
        mask.point(lambda label: 255 * label).convert("RGB").save(tmp_path / "images" / f"{number}.jpg", quality=95)
    geometry = [*crop(v2, 64), v2.RandomRotation(20, v2.InterpolationMode.BILINEAR)]
    steps = [v2.ToImage(), *geometry] if resizes_in_integers() else [*geometry, v2.ToImage()]
    steps = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True)])
    dataset = datasets.SegmentationImageFolder(tmp_path, transforms=steps)
    assert not any(lowered.cpu_reasons for lowered in on_gpu(dataset))
    images, masks = next(iter(Loader(dataset, 12, num_workers=0, device="cuda")))
    is_white, masks = images[:, 0] > 0.5, masks.view(12, 64, 64).bool()

    def disagreement(shift):
        return (is_white != masks.roll(shift, (1, 2))).sum()

    assert disagreement((0, 0)) < min(map(disagreement, [(0, 1), (0, -1), (1, 0), (-1, 0)]))


@pytest.mark.parametrize("workers", [0, 1])
def test_the_consumers_thread_neither_launches_nor_waits(renderer, image_folder, monkeypatch, workers):
    monkeypatch.setattr(cuda, "cuda_device", lambda _: renderer.device)
    cuda.renderer_for(renderer.device)  # whose one check is the caller's to wait for
    threads = []
    for owner, name in ((gpu.Renderer, "render"), (gpu.Rendering, "wait")):

        def recorded(*args, method=getattr(owner, name)):  # noqa: B008
            threads.append(threading.current_thread())
            return method(*args)

        monkeypatch.setattr(owner, name, recorded)
    dataset = datasets.ImageFolder(image_folder, transforms.Compose([*crop(transforms), *floats(transforms)]))
    assert len(list(Loader(dataset, 6, num_workers=workers, device="cuda"))) == 4
    assert len(threads) == 8
    assert threading.current_thread() not in threads
