"""`device="cuda"` gives the CPU's batches. Without a GPU, the same kernels run as loops."""

import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

from fastvision import transforms
from fastvision.datasets import IdxDataset, ImageFolder
from fastvision.image import gpu, open_image
from fastvision.loaders import Loader
from fastvision.loaders.outputs import cuda
from fastvision.structures import leaves
from fastvision.transforms import v2
from tests.loaders.common import Calling, both_kinds, images, training_set
from tests.pictures import MEAN, STD

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CROP = transforms.Compose([transforms.RandomResizedCrop(48), transforms.RandomHorizontalFlip()])
FLOATS = transforms.Compose([CROP, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])


@pytest.fixture
def any_gpu(monkeypatch):
    if not torch.cuda.is_available():
        monkeypatch.setattr(cuda, "cuda_device", lambda _: torch.device("cpu"))


@pytest.fixture
def mixed_folder(image_folder, tmp_path):
    folder = shutil.copytree(image_folder, tmp_path / "images")
    Image.open(folder / "ant/00.jpg").save(folder / "ant/00.jpg", progressive=True)
    Image.open(folder / "ant/03.jpg").save(folder / "ant/03.jpg", "PNG")
    Image.open(folder / "bee/01.jpg").convert("L").save(folder / "bee/01.jpg")
    return folder


def assert_as_on_cpu(dataset, *arguments, **options):
    loader = Loader(dataset, *arguments, seed=1, device="cuda", **options)
    twin = Loader(dataset, *arguments, seed=1, device="cpu", output="torch", **options)
    for _ in range(2):
        for ours, expected in zip(loader, twin, strict=True):
            for leaf, expected_leaf in zip(leaves(ours), leaves(expected), strict=True):
                assert leaf.is_cuda == torch.cuda.is_available()
                torch.testing.assert_close(leaf.cpu(), expected_leaf, rtol=0, atol=0)
                assert leaf.numel() == 0 or len(leaf) == 1 or leaf.stride() == expected_leaf.stride()
    return loader


@pytest.mark.parametrize("options", [{}, {"num_workers": 0}, {"worker_type": "threads"}], ids=str)
def test_any_workers(mixed_folder, any_gpu, options):
    text = assert_as_on_cpu(ImageFolder(mixed_folder, FLOATS), 5, True, **options).explain()
    assert "24 images of 24 samples" in text
    assert "1  it is a progressive" in text


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float16", "bfloat16"])
def test_formats(image_folder, any_gpu, dtype, channels_last):
    steps = transforms.Compose([CROP, transforms.PILToTensor()]) if dtype == "uint8" else FLOATS
    assert_as_on_cpu(ImageFolder(image_folder, steps), 7, dtype=dtype, channels_last=channels_last, num_workers=0)


@pytest.mark.parametrize(
    "steps",
    [
        transforms.Compose([CROP, transforms.ToArray(), transforms.Normalize(MEAN, STD)]),
        v2.Compose([v2.ToImage(), v2.RandomResizedCrop(48), v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)]),
        transforms.Compose([CROP, lambda image: image.filter(ImageFilter.EMBOSS), transforms.ToTensor()]),
        lambda image: {"views": [FLOATS(image), FLOATS(image)], "noise": torch.rand(3)},
        lambda image: FLOATS(image) * 2 if image.width % 2 else FLOATS(image),
        lambda image: (FLOATS(image), transforms.PILToTensor()(image)),
    ],
    ids=["arrays", "v2", "own pixel code", "views", "sometimes computed", "ragged"],
)
def test_pipelines(mixed_folder, any_gpu, steps):
    assert_as_on_cpu(ImageFolder(mixed_folder, steps), 6, num_workers=1)


def test_a_collate_fn_and_a_stream(image_folder, any_gpu):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (FLOATS(open_image(path)) for path in sorted(image_folder.rglob("*.jpg")))

    assert_as_on_cpu(Stream(), 5)
    loader = assert_as_on_cpu(training_set(image_folder), 5, collate_fn=torch.utils.data.default_collate)
    assert "rendered on the CPU and copied" in loader.explain(1)


def test_a_dataset_may_return_its_images_unconverted(image_folder, any_gpu):
    paths = sorted(Path(image_folder).rglob("*.jpg"))

    def views(steps):
        return Calling(24, lambda index: ([steps(image := open_image(paths[index])), steps(image)], index))

    loader = assert_as_on_cpu(views(CROP), 5, normalize=(MEAN, STD))
    assert "48 images of 24 samples" in loader.explain()
    converted = Loader(views(FLOATS), 5, seed=1)
    torch.testing.assert_close(
        list(Loader(views(CROP), 5, seed=1, normalize=(MEAN, STD))), list(converted), rtol=0, atol=0
    )
    with pytest.raises(ValueError, match="normalize is for PIL images"):
        list(Loader(views(FLOATS), 5, normalize=(MEAN, STD)))
    with pytest.raises(TypeError, match="mask"):
        list(Loader([(Image.new("RGB", (4, 4)), Image.new("L", (4, 4)))], normalize=(MEAN, STD)))


@pytest.mark.parametrize("on_error", ["raise", "skip", "drop"])
def test_damaged_files_get_the_cpus_verdict(image_folder, tmp_path, any_gpu, on_error):
    folder = shutil.copytree(image_folder, tmp_path / "images")
    for name in ("ant/03.jpg", "cat/02.jpg"):
        os.truncate(folder / name, os.path.getsize(folder / name) - 1000 - len(on_error))
    if on_error == "raise":
        with pytest.raises(OSError, match=r"ant/03\.jpg"):
            list(Loader(ImageFolder(folder, FLOATS), 5, device="cuda"))
    else:
        assert list(assert_as_on_cpu(ImageFolder(folder, FLOATS), 5, on_error=on_error).statistics.skipped) == [1, 16]


class Forgiving:
    def __init__(self, folder, keeps=False):
        self.paths, self.kept, self.keeps = sorted(folder.rglob("*.jpg")), {}, keeps

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        try:
            sample = self.kept.get(index) or (FLOATS(open_image(self.paths[index])), index)
        except OSError:
            return torch.zeros(3, 48, 48), -1
        return self.kept.setdefault(index, sample) if self.keeps else sample


class ForgivingBatches(Forgiving):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


class ForgivingStream(torch.utils.data.IterableDataset):
    def __init__(self, folder):
        self.samples = Forgiving(folder)

    def __iter__(self):
        return (self.samples[index] for index in range(len(self.samples)))


@pytest.mark.parametrize("kind", [Forgiving, ForgivingBatches, ForgivingStream])
@pytest.mark.parametrize("found_by", ["worker", "gpu"])
def test_a_dataset_still_catches_a_damaged_files_error(image_folder, tmp_path, any_gpu, monkeypatch, kind, found_by):
    def refuse(data, name):
        raise OSError(f"Cannot read {name}")

    monkeypatch.setattr("fastvision.image.pillow.decode_rgb", refuse)  # Pillow would read a scan that ends early
    path = shutil.copytree(image_folder, tmp_path / "images") / "ant/03.jpg"
    path.write_bytes(path.read_bytes()[:-2000] + os.urandom(8).hex().encode() + b"\xff\xd9" * (found_by == "gpu"))
    dataset = kind(tmp_path / "images")
    labels = next(iter(Loader(dataset, 5, num_workers=0, device="cuda")))[1]
    assert labels.tolist() == [0, -1, 2, 3, 4]
    assert_as_on_cpu(dataset, 5, num_workers=0)


def test_a_dataset_may_keep_what_its_transform_returns(image_folder, any_gpu):
    ours, on_cpu = Forgiving(image_folder, keeps=True), Forgiving(image_folder, keeps=True)
    expected = [images for images, _ in Loader(on_cpu, 5, seed=1, num_workers=0)]
    loader = Loader(ours, 5, seed=1, num_workers=0, device="cuda")
    for _ in range(2):
        torch.testing.assert_close([images.cpu() for images, _ in loader], expected, rtol=0, atol=0)
    torch.testing.assert_close(ours.kept[7][0], on_cpu.kept[7][0], rtol=0, atol=0)


def test_without_kernels_it_says_so_once_and_uses_the_cpu(image_folder, any_gpu, monkeypatch, request):
    def refuse(device):
        raise gpu.UnavailableError("NVRTC is missing")

    monkeypatch.setattr(gpu, "Renderer", refuse)
    cuda.renderer_for.cache_clear()
    request.addfinalizer(cuda.renderer_for.cache_clear)
    with pytest.warns(UserWarning, match="NVRTC is missing") as warnings:
        assert_as_on_cpu(ImageFolder(image_folder, FLOATS), 5, num_workers=0)
    assert len(warnings) == 1


@needs_gpu
@both_kinds
@pytest.mark.parametrize("extra", [(), (abs,)])
def test_batches_on_a_busy_gpu(image_folder, worker_type, extra):
    dataset, ballast = training_set(image_folder, *extra), torch.rand(4096, 4096, device="cuda")
    loader, twin = Loader(dataset, 2, seed=0, device="cuda", worker_type=worker_type), Loader(dataset, 2, seed=0)
    for _ in range(3):
        copies = [(ballast @ ballast, batch.clone())[1] for batch, _ in loader]
        assert torch.equal(torch.cat(copies).cpu(), images(twin))
    assert next(iter(Loader(dataset, 2, pin_memory=True, worker_type=worker_type)))[0].is_pinned()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu(image_folder):
    with pytest.raises(ValueError, match="device='cuda'"):
        next(iter(Loader(training_set(image_folder), device="cuda")))
    with pytest.warns(UserWarning, match="pin_memory"):
        assert len(images(Loader(training_set(image_folder), 5, pin_memory=True))) == 24


def test_small_images_in_memory_are_kept_on_the_gpu(tmp_path, any_gpu):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 28, 28), np.uint8)
    (tmp_path / "train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, *pixels.shape) + pixels.tobytes())
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 20) + bytes(20))
    dataset = IdxDataset(tmp_path, transform=transforms.Compose([transforms.RandomCrop(28, 2), transforms.ToTensor()]))
    loader = assert_as_on_cpu(dataset, 6)
    dataset.data = np.zeros_like(pixels)
    assert not any(batch.any() for batch, _ in loader)
