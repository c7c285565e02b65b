"""What 0.1.0 must agree with. Run with 0.1.0 on the path, this file writes the fixtures beside it."""

import json
import pickle
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fastvision import randomness
from fastvision import transforms as T
from fastvision.image import defer
from fastvision.transforms import v2

DRAWS, PICKLE = (Path(__file__).with_name(name) for name in ("keyed-draws-0.1.json", "transforms-0.1.pickle"))

# Made by arithmetic, and never resized, so that it is the same under every version of Pillow and NumPy.
IMAGE = Image.fromarray((np.arange(47 * 61 * 3) ** 2 // 97 % 251).astype(np.uint8).reshape(47, 61, 3))
NEAREST = T.InterpolationMode.NEAREST
FLIPS = [T.RandomHorizontalFlip(), T.RandomCrop(40, 2), T.RandomPosterize(3)]
STEPS = [
    T.RandomCrop((30, 20), 3),
    T.RandomCrop((47, 61)),
    T.RandomResizedCrop(24, interpolation=NEAREST),
    T.RandomRotation(30),
    T.RandomAffine(20, (0.1, 0.3), (0.7, 1.3), (-5, 9, -8, 3)),
    T.RandomPerspective(interpolation=NEAREST),
    T.ElasticTransform(9.0, 0.0, NEAREST),
    T.ColorJitter(0.4, 0.4, 0.4, 0.1),
    T.ColorJitter(0.4),
    T.RandomGrayscale(0.5),
    T.RandomSolarize(99),
    T.GaussianBlur(5),
    T.Compose([T.ToTensor(), T.RandomErasing(value=0.5)]),
    T.Compose([T.ToArray(), T.Normalize(0.5, 0.5), T.RandomErasing(value="random")]),
    T.AutoAugment(),
    T.RandAugment(),
    T.TrivialAugmentWide(),
    T.AugMix(),
    T.AugMix(all_ops=False),
    T.RandomApply(FLIPS),
    T.RandomChoice(FLIPS, [1, 5, 2]),
    T.RandomChoice(FLIPS),
    T.RandomOrder(FLIPS),
]


def fingerprint(step):
    """Of the pixels and of the number of draws, for 30 keys."""
    total = 0
    with randomness.samples():
        for seed in range(30):
            randomness.begin_sample(seed)
            pixels = np.ascontiguousarray(step(defer(IMAGE)))
            total = zlib.crc32(pixels.tobytes() + bytes([randomness.generator().draws]), total)
    return total


def v2_pipeline():
    middle = [v2.RandomCrop(50, 4, fill={Image.Image: 3, "others": 7}), v2.RandAugment(), v2.ColorJitter(0.3)]
    return v2.Compose([v2.ToImage(), v2.RandomApply(middle, 1), v2.ToDtype(torch.float32), v2.Normalize([1], [2])])


if __name__ == "__main__":
    DRAWS.write_text(json.dumps([fingerprint(step) for step in STEPS]) + "\n")
    PICKLE.write_bytes(pickle.dumps((STEPS, v2_pipeline())))
