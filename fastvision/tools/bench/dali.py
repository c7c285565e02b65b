"""The named pipelines in DALI's operators, on its CPU or its GPU."""

from collections.abc import Sequence
from typing import Any

from fastvision.tools.pipelines import MEAN, STD


def dali_pipeline(
    files: Sequence[str], name: str, batch_size: int, threads: int, gpu: int | None, antialias: bool
) -> Any:
    """A pipeline whose first output is a batch of normalised images.

    Args:
        files: The JPEG files of an epoch.
        name: One of `pipelines.RECIPES`.
        batch_size: In samples.
        threads: On the CPU.
        gpu: The number of the GPU that decodes and transforms, or None for the CPU.
        antialias: Whether resizes do so.
    """
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug import rand_augment

    decoding = {"device": "cpu", "use_fast_idct": True} if gpu is None else {"device": "mixed"}
    linear = {"antialias": antialias, "interp_type": types.INTERP_LINEAR}
    cubic = {"antialias": antialias, "interp_type": types.INTERP_CUBIC}

    def around_one(spread: float) -> Any:
        return fn.random.uniform(range=(1 - spread, 1 + spread))

    def normalised(images: Any, side: int, is_flipped: bool = True) -> Any:
        scaled = {"mean": [255 * value for value in MEAN], "std": [255 * value for value in STD]}
        mirror = fn.random.coin_flip() if is_flipped else 0
        return fn.crop_mirror_normalize(images, crop=(side, side), mirror=mirror, dtype=types.FLOAT, **scaled)

    def view(images: Any, side: int, area: tuple[float, float], jitter: Sequence[float], blur_chance: float) -> Any:
        """Steps that a sample skips get neutral parameters, which costs DALI less than splitting the batch."""
        images = fn.random_resized_crop(images, size=side, random_area=area, **(cubic if name == "dino" else linear))
        is_jittered, has_colour = fn.random.coin_flip(probability=0.8), fn.random.coin_flip(probability=0.8)
        brightness, contrast, saturation = (1 + is_jittered * (around_one(spread) - 1) for spread in jitter[:3])
        hue = is_jittered * (around_one(jitter[3]) - 1) * 360
        images = fn.color_twist(
            images, brightness=brightness, contrast=contrast, saturation=saturation * has_colour, hue=hue
        )
        sigma = 0.1 + fn.random.coin_flip(probability=blur_chance) * fn.random.uniform(range=(0, 1.9))
        return normalised(fn.gaussian_blur(images, sigma=sigma), side)

    @pipeline_def(batch_size=batch_size, num_threads=threads, device_id=gpu, enable_conditionals=name == "randaugment")
    def graph() -> Any:
        encoded, labels = fn.readers.file(files=list(files), shuffle_after_epoch=True)
        if name in ("train", "randaugment"):
            shape = {"random_area": [0.08, 1.0], "random_aspect_ratio": [3 / 4, 4 / 3]}
            images = fn.resize(fn.decoders.image_random_crop(encoded, **decoding, **shape), size=[224, 224], **linear)
            if name == "randaugment":
                images = rand_augment.rand_augment(images, n=2, m=9, shape=[224, 224])
                side = fn.random.coin_flip(probability=0.25) * fn.random.uniform(range=(0.14, 0.57), shape=2)
                corner = fn.random.uniform(range=(0, 1), shape=2) * (1 - side)
                images = fn.erase(images, anchor=corner, shape=side, normalized=True)
            views = [normalised(images, 224)]
        elif name == "validation":
            views = [
                normalised(fn.resize(fn.decoders.image(encoded, **decoding), resize_shorter=256, **linear), 224, False)
            ]
        elif name == "simclr":
            images = fn.decoders.image(encoded, **decoding)
            views = [view(images, 224, (0.08, 1), (0.8, 0.8, 0.8, 0.2), 0.5) for _ in range(2)]
        else:
            images, jitter = fn.decoders.image(encoded, **decoding), (0.4, 0.4, 0.2, 0.1)
            views = [view(images, 224, (0.4, 1), jitter, chance) for chance in (1, 0.1)]
            views += [view(images, 96, (0.05, 0.4), jitter, 0.5) for _ in range(8)]
        return *views, labels

    return graph()
