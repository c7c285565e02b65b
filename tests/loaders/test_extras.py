"""The cache, explain(), tf.data and the GPU."""

import re
import shutil

import pytest
import torch
from PIL import Image, ImageFilter

from fastvision import transforms
from fastvision.datasets import ImageFolder
from fastvision.loaders import Loader, device, pipeline
from fastvision.loaders.formats import BatchFormat
from tests.loaders.common import both_kinds, images, training_set
from tests.loaders.test_batches import jittered
from tests.pictures import MEAN, STD
from tests.scripts import run


def validation_set(folder, *extra, side=200):
    return ImageFolder(
        folder,
        transforms.Compose(
            [transforms.CenterCrop(side), transforms.ToTensor(), transforms.Normalize(MEAN, STD), *extra]
        ),
    )


@both_kinds
@pytest.mark.parametrize("extra", [(), (abs,)])
def test_the_cache_spares_the_files(image_folder, tmp_path, worker_type, extra):
    folder = shutil.copytree(image_folder, tmp_path / "images")
    loader = Loader(validation_set(folder, *extra), 5, cache_mb=16 if extra else 4, worker_type=worker_type)
    expected = images(Loader(loader.dataset, 5))
    assert torch.equal(images(loader), expected)
    shutil.rmtree(folder)
    for batch, _ in loader:
        batch.zero_()
    assert torch.equal(images(loader), expected)


def test_the_cache_is_bounded_and_notices_a_new_transform(image_folder):
    loader = Loader(validation_set(image_folder), 5, cache_mb=1)
    assert torch.equal(images(loader), images(loader))
    assert 800_000 < loader._arena.used_bytes <= 1 << 20
    loader.dataset.transform = validation_set(image_folder, side=9).transform
    assert images(loader).shape == (24, 3, 9, 9)


def test_the_cache_refuses_random_transforms(image_folder):
    noisy = validation_set(image_folder, lambda image: image + torch.rand(1))
    for dataset, options in (
        (training_set(image_folder), {}),
        (validation_set(image_folder, jittered), {}),
        (noisy, {"worker_type": "threads"}),
    ):
        with pytest.raises(ValueError, match="random"):
            list(Loader(dataset, cache_mb=9, **options))


@both_kinds
def test_explain(image_folder, tmp_path, worker_type):
    folder = shutil.copytree(image_folder, tmp_path / "images")
    Image.open(folder / "ant/00.jpg").save(folder / "ant/00.jpg", progressive=True)
    Image.open(folder / "ant/03.jpg").save(folder / "ant/03.jpg", "PNG")
    dataset = training_set(folder)
    dataset.transform.transforms.insert(2, lambda image: image.filter(ImageFilter.EMBOSS))
    loader, state = Loader(dataset, 5, seed=0, worker_type=worker_type), torch.get_rng_state()
    assert "Run a pass" in loader.explain()
    assert torch.equal(torch.get_rng_state(), state)
    images(loader)
    text = loader.explain()
    for line in (
        "decode > crop > resize",
        "1  decoded whole by Pillow",
        "1  decoded whole by libjpeg",
        "24  pixels were copied to Pillow for Image.filter",
    ):
        assert line in text
    assert re.search(r"[1-9]\d*  decode\n", text)
    assert "100% of 22 look-ups" in text
    assert 0 < loader.statistics.waiting_share <= 1


def test_tf_data(image_folder, tmp_path):
    code = """
        import sys
        import keras, numpy as np, tensorflow as tf
        import fastvision
        from fastvision import transforms as T

        dataset = fastvision.datasets.ImageFolder(sys.argv[1], T.Compose([T.RandomResizedCrop(48), T.ToArray()]))
        loader, twin = (fastvision.loaders.Loader(dataset, 5, True, seed=1) for _ in range(2))
        data = loader.to_tf_dataset()
        assert (len(data), [spec.shape.as_list() for spec in data.element_spec]) == (5, [[None, 48, 48, 3], [None]])
        for _ in range(2):
            for batch, expected in zip(data, twin, strict=True):
                assert all(map(np.array_equal, batch, expected))

        addresses, empty = [], loader._pool.empty
        loader._pool.empty = lambda *args: addresses.append((array := empty(*args)).ctypes.data) or array
        assert np.asarray(memoryview(next(iter(data))[0])).ctypes.data in addresses  # not a copy
        del loader._pool.empty

        model = keras.Sequential([keras.Input((48, 48, 3)), keras.layers.Flatten(), keras.layers.Dense(3)])
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        assert len(model.fit(data, epochs=2, validation_data=data, verbose=0).history["val_loss"]) == 2
        assert int(model.optimizer.iterations) == 10

        named = fastvision.loaders.Loader([{"x": np.ones(2), "name": "é"}] * 4, 2).to_tf_dataset()
        assert named.element_spec["x"].shape == (2, 2) and next(iter(named))["name"][0] == "é"
        assert "torch" not in sys.modules
    """
    run(code, tmp_path, image_folder)


@pytest.mark.parametrize("convert", [transforms.ToTensor, transforms.ToArray])
def test_what_runs_on_the_gpu_gives_the_same_floats_on_a_cpu(image_folder, convert):
    whole = torch.utils.data.Subset(training_set(image_folder, convert=convert), range(9))
    shorter, ending = pipeline.without_ending(whole)
    levels = images(Loader(shorter, 9, seed=0))
    assert levels.dtype == torch.uint8
    assert torch.equal(device.finished(levels, ending, BatchFormat()), images(Loader(whole, 9, seed=0)))
    assert pipeline.without_ending(training_set(image_folder, abs))[1] is None


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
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
