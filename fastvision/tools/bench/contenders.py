"""The loaders under test. A builder takes (folder, recipe, cores, **setting) and returns a function for one epoch.

The folder is from `files.write_unseen_copies`, and the recipe names a pipeline. With a built-in one, every loader
delivers normalised float32 batches of 224x224 images, and decodes every file in every epoch.
"""

import math
import tarfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastvision.structures import leaves
from fastvision.tools.bench.dali import dali_pipeline
from fastvision.tools.pipelines import BASIC, MEAN, RECIPES, STD, pipeline, torchvisions

BATCH = 64

Epoch = Callable[[], Iterable[Any]]


def image_folder(package: Any, folder: Path, recipe: str) -> Any:
    """The dataset of `package`, ours or torchvision, on `folder` with the pipeline `recipe`."""
    transforms = torchvisions() if package.__name__ == "torchvision" else package.transforms
    return package.datasets.ImageFolder(folder, pipeline(transforms, recipe))


def images_of(loader: Iterable[Any]) -> Epoch:
    """The epochs of `loader` as batches of images. Of several views, the first."""
    return lambda: (leaves(batch)[0] for batch in loader)


def data_loader(dataset: Any, workers: int, persistent: bool = True) -> Epoch:
    """torch's DataLoader on `dataset`, with `workers` processes that are `persistent` or last one epoch."""
    import torch

    torch.set_num_threads(1)
    persistent = persistent and workers > 0
    return images_of(
        torch.utils.data.DataLoader(dataset, BATCH, True, num_workers=workers, persistent_workers=persistent)
    )


def files_in(folder: Path) -> list[str]:
    """The paths of the copies in `folder`."""
    return sorted(map(str, folder.glob("images/*.jpg")))


def fastvision_loader(folder: Path, recipe: str, cores: int) -> Epoch:
    """Our Loader, with its defaults."""
    import fastvision

    return images_of(fastvision.loaders.Loader(image_folder(fastvision, folder, recipe), BATCH, shuffle=True))


def fastvision_v2(folder: Path, recipe: str, cores: int) -> Epoch:
    """Our Loader, with the v2 transforms as torchvision's guide orders them."""
    import torch

    import fastvision
    from fastvision.transforms import v2

    steps = pipeline(v2, recipe, [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
    dataset = fastvision.datasets.ImageFolder(folder, v2.Compose([v2.ToImage(), *steps.transforms]))
    return images_of(fastvision.loaders.Loader(dataset, BATCH, shuffle=True))


def fastvision_stock(folder: Path, recipe: str, cores: int) -> Epoch:
    """Our dataset and transforms under torch's DataLoader, as after changing only the imports."""
    import fastvision

    return data_loader(image_folder(fastvision, folder, recipe), cores, persistent=False)


def torchvision_stock(folder: Path, recipe: str, cores: int) -> Epoch:
    """torchvision as most programs use it."""
    import torchvision

    return data_loader(image_folder(torchvision, folder, recipe), cores, persistent=False)


def torchvision_pillow(folder: Path, recipe: str, cores: int, processes: bool) -> Epoch:
    """torchvision on Pillow, in lasting worker `processes` or in none."""
    import torchvision

    return data_loader(image_folder(torchvision, folder, recipe), cores * processes)


def torchvision_tensors(folder: Path, recipe: str, cores: int, processes: bool) -> Epoch:
    """torchvision's own decoder and v2 on uint8 tensors, in lasting worker `processes` or in none."""
    import torch
    import torchvision
    from torchvision.transforms import v2

    steps = pipeline(v2, recipe, [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)])
    dataset = torchvision.datasets.ImageFolder(
        folder, steps, loader=lambda path: torchvision.io.decode_image(path, mode="RGB")
    )
    return data_loader(dataset, cores * processes)


def albumentations(folder: Path, recipe: str, cores: int, processes: bool) -> Epoch:
    """albumentations on simplejpeg's fastest decoding, in lasting worker `processes` or in none."""
    import albumentations as A
    import cv2
    import simplejpeg
    import torchvision
    from albumentations.pytorch import ToTensorV2

    cv2.setNumThreads(0)
    train = [A.RandomResizedCrop((224, 224)), A.HorizontalFlip()]
    steps = train if recipe == "train" else [A.SmallestMaxSize(256), A.CenterCrop(224, 224)]
    augment = A.Compose([*steps, A.Normalize(MEAN, STD), ToTensorV2()])
    dataset = torchvision.datasets.ImageFolder(
        folder,
        lambda image: augment(image=image)["image"],
        loader=lambda path: simplejpeg.decode_jpeg(Path(path).read_bytes(), fastdct=True, fastupsample=True),
    )
    return data_loader(dataset, cores * processes)


def dali(folder: Path, recipe: str, cores: int, antialias: bool) -> Epoch:
    """DALI on the CPU, with its fast inverse DCT, and with or without `antialias`."""
    files = files_in(folder)
    built = dali_pipeline(files, recipe, BATCH, cores, None, antialias)
    return lambda: (built.run()[0] for _ in range(len(files) // BATCH))


def tf_data(folder: Path, recipe: str, cores: int, calls_per_core: int) -> Epoch:
    """tf.data on files, with `calls_per_core` parallel calls."""
    import tensorflow as tf

    files = files_in(folder)
    source = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files))
    return tf_pipeline(source, tf.io.read_file, recipe, cores * calls_per_core)


def tf_pipeline(source: Any, read: Callable[[Any], Any], recipe: str, calls: int) -> Epoch:
    """Decodes only the crop of what `read` gives for each element of `source`, in `calls` parallel calls."""
    import tensorflow as tf

    def random_box(height: Any, width: Any) -> Any:
        """torchvision's distribution. TensorFlow's own sampler draws smaller boxes, which is less work."""
        full = tf.cast(tf.stack([height, width]), tf.float32)
        area = full[0] * full[1] * tf.random.uniform([10, 1], 0.08, 1)
        aspect = tf.exp(tf.random.uniform([10, 1], math.log(3 / 4), math.log(4 / 3)) * [-1, 1])
        sizes = tf.concat([tf.maximum(tf.round(tf.sqrt(area * aspect)), 1), [full]], 0)
        size = sizes[tf.argmax(tf.reduce_all(sizes <= full, 1))]
        return tf.cast(tf.concat([tf.random.uniform([2]) * (full - size), size], 0), tf.int32)

    def central_box(height: Any, width: Any) -> Any:
        side = tf.minimum(height, width) * 224 // 256
        return tf.stack([(height - side) // 2, (width - side) // 2, side, side])

    def load(element: Any) -> Any:
        encoded = read(element)
        shape = tf.image.extract_jpeg_shape(encoded)
        box = (random_box if recipe == "train" else central_box)(shape[0], shape[1])
        image = tf.image.decode_and_crop_jpeg(encoded, box, 3, fancy_upscaling=False, dct_method="INTEGER_FAST")
        image = tf.image.resize(image, (224, 224))
        if recipe == "train":
            image = tf.image.random_flip_left_right(image)
        return image * scale + offset

    # Whole images, as broadcasting over three channels is several times slower.
    scale = tf.broadcast_to([1 / (255 * value) for value in STD], (224, 224, 3))
    offset = tf.broadcast_to([-mean / std for mean, std in zip(MEAN, STD, strict=True)], (224, 224, 3))
    dataset = source.map(load, calls, deterministic=False).batch(BATCH).prefetch(2)
    options = tf.data.Options()
    options.autotune.enabled = False  # an epoch's end would wait for its thread to wake, for up to seconds
    return lambda: dataset.with_options(options)


def turboloader(folder: Path, recipe: str, cores: int) -> Epoch:
    """turboloader, on a tar file. Its fast path has no centre crop, so for validation it resizes it all."""
    import turboloader

    archive = folder / "turboloader.tar"
    with tarfile.open(archive, "w") as tar:
        for number, path in enumerate(files_in(folder)):
            tar.add(path, f"{number}.jpg")
    options = {"image_size": 224, "output_format": "pytorch", "train_aug": recipe == "train"}
    return images_of(
        turboloader.DataLoader(str(archive), BATCH, cores, True, turboloader.ImageNetNormalize(), **options)
    )


@dataclass(frozen=True)
class Contender:
    """A loader under test.

    Args:
        build: Its builder.
        settings: More arguments for the builder. A trial picks the fastest.
        recipes: The pipelines that it can run; None for any, also a user's own.
        needs_jpeg: Whether it reads no other files.
        tuned_peer: Whether it gets a tuned allocator.
        batch_size: What its builder uses.
    """

    build: Callable[..., Epoch]
    settings: tuple[dict[str, Any], ...] = ({},)
    recipes: tuple[str, ...] | None = BASIC
    needs_jpeg: bool = False
    tuned_peer: bool = True
    batch_size: int = BATCH


def either(name: str) -> tuple[dict[str, Any], ...]:
    """The two settings of the switch `name`."""
    return {name: False}, {name: True}


CONTENDERS = {
    "fastvision Loader": Contender(fastvision_loader, recipes=None, tuned_peer=False),
    "fastvision, stock DataLoader": Contender(fastvision_stock, recipes=None, tuned_peer=False),
    "torchvision, stock DataLoader": Contender(torchvision_stock, recipes=None, tuned_peer=False),
    "fastvision Loader, v2 with ToImage first": Contender(fastvision_v2, tuned_peer=False),
    "torchvision, Pillow": Contender(torchvision_pillow, either("processes"), None),
    "torchvision, v2 tensors": Contender(torchvision_tensors, either("processes"), RECIPES),
    "albumentations + simplejpeg": Contender(albumentations, either("processes"), needs_jpeg=True),
    "DALI, CPU": Contender(dali, either("antialias"), needs_jpeg=True),
    "tf.data": Contender(tf_data, ({"calls_per_core": 1}, {"calls_per_core": 4}), needs_jpeg=True),
    "turboloader": Contender(turboloader, needs_jpeg=True),
}
