"""Each transform beside torchvision's and albumentations', on one core: python -m benchmarks.transforms FOLDER

Every library gets the input that its own datasets give it, already decoded, and is timed until the pixels exist.
"""

import argparse
import io
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import albumentations as A
import cv2
import numpy as np
import torch
import torchvision
from PIL import Image
from torchvision.transforms import v2

import fastvision
from benchmarks.harness import keep_freed_memory, read_jpegs
from fastvision.cli.reporting import print_table
from fastvision.image import arrays, defer
from fastvision.tools.pipelines import MEAN, STD

BILINEAR, BICUBIC = torchvision.transforms.InterpolationMode.BILINEAR, torchvision.transforms.InterpolationMode.BICUBIC
AFFINE = {"degrees": 30, "translate": (0.1, 0.1), "scale": (0.8, 1.2), "shear": 10}
SIMILAR_AFFINE = {
    "rotate": (-30, 30),
    "translate_percent": (-0.1, 0.1),
    "scale": (0.8, 1.2),
    "shear": (-10, 10),
    "p": 1,
}
Case = tuple[Callable[[Any], Any], Any]  # a transform from a package, and albumentations' nearest


def moving_pixels(side: int) -> dict[str, Case]:
    part = side * 7 // 8
    return {
        "CenterCrop": (lambda T: T.CenterCrop(part), A.CenterCrop(part, part)),
        "RandomCrop, padded": (lambda T: T.RandomCrop(side, 4), A.Compose([A.Pad(4), A.RandomCrop(side, side)])),
        "FiveCrop": (lambda T: T.FiveCrop(part), None),
        "TenCrop": (lambda T: T.TenCrop(part), None),
        "Pad": (lambda T: T.Pad(4), A.Pad(4)),
        "Pad, reflect": (lambda T: T.Pad(4, padding_mode="reflect"), A.Pad(4, border_mode=cv2.BORDER_REFLECT_101)),
        "RandomHorizontalFlip": (lambda T: T.RandomHorizontalFlip(1), A.HorizontalFlip(1)),
        "RandomVerticalFlip": (lambda T: T.RandomVerticalFlip(1), A.VerticalFlip(1)),
        "PILToTensor": (lambda T: T.PILToTensor(), None),
    }


def computing_pixels(side: int) -> dict[str, Case]:
    part, jitter = side * 3 // 4, (0.4, 0.4, 0.4, 0.1)
    return {
        "Resize": (lambda T: T.Resize(part), A.Resize(part, part)),
        "Resize, bicubic": (lambda T: T.Resize(part, BICUBIC), A.Resize(part, part, cv2.INTER_CUBIC)),
        "RandomResizedCrop": (lambda T: T.RandomResizedCrop(side), A.RandomResizedCrop((side, side))),
        "ToTensor": (lambda T: T.ToTensor(), A.ToFloat()),
        "ToTensor + Normalize": (lambda T: T.Compose([T.ToTensor(), T.Normalize(MEAN, STD)]), A.Normalize()),
        "ToTensor + Normalize + RandomErasing": (
            lambda T: T.Compose([T.ToTensor(), T.Normalize(MEAN, STD), T.RandomErasing(1)]),
            A.Compose([A.Normalize(), A.Erasing(p=1)]),
        ),
        "ColorJitter": (lambda T: T.ColorJitter(*jitter), A.ColorJitter(*jitter, p=1)),
        "Grayscale": (lambda T: T.Grayscale(), A.ToGray(1, p=1)),
        "RandomGrayscale": (lambda T: T.RandomGrayscale(1), A.ToGray(p=1)),
        "RandomInvert": (lambda T: T.RandomInvert(1), A.InvertImg(1)),
        "RandomPosterize": (lambda T: T.RandomPosterize(4, 1), A.Posterize(4, 1)),
        "RandomSolarize": (lambda T: T.RandomSolarize(128, 1), A.Solarize(p=1)),
        "RandomAutocontrast": (lambda T: T.RandomAutocontrast(1), A.AutoContrast(method="pil", p=1)),
        "RandomEqualize": (lambda T: T.RandomEqualize(1), A.Equalize(p=1)),
        "RandomAdjustSharpness": (lambda T: T.RandomAdjustSharpness(2, 1), A.Sharpen(p=1)),
        "GaussianBlur(23)": (lambda T: T.GaussianBlur(23), A.GaussianBlur((23, 23), (0.1, 2), p=1)),
        "GaussianBlur(5)": (lambda T: T.GaussianBlur(5), A.GaussianBlur((5, 5), (0.1, 2), p=1)),
        "RandomRotation, nearest": (lambda T: T.RandomRotation(30), A.Rotate(30, cv2.INTER_NEAREST, p=1)),
        "RandomRotation, bilinear": (lambda T: T.RandomRotation(30, BILINEAR), A.Rotate(30, p=1)),
        "RandomRotation, bicubic": (lambda T: T.RandomRotation(30, BICUBIC), A.Rotate(30, cv2.INTER_CUBIC, p=1)),
        "RandomAffine, nearest": (lambda T: T.RandomAffine(**AFFINE), A.Affine(interpolation=0, **SIMILAR_AFFINE)),
        "RandomAffine, bilinear": (
            lambda T: T.RandomAffine(**AFFINE, interpolation=BILINEAR),
            A.Affine(**SIMILAR_AFFINE),
        ),
        "RandomPerspective": (lambda T: T.RandomPerspective(p=1), A.Perspective(p=1)),
        "ElasticTransform": (lambda T: T.ElasticTransform(sigma=min(5.0, side / 10)), A.ElasticTransform(50, 5, p=1)),
        "AutoAugment": (lambda T: T.AutoAugment(), None),
        "RandAugment": (lambda T: T.RandAugment(), None),
        "TrivialAugmentWide": (lambda T: T.TrivialAugmentWide(), None),
        "AugMix": (lambda T: T.AugMix(), None),
    }


def finished(result: Any) -> None:
    for image in result if isinstance(result, tuple) else (result,):
        if plan := getattr(image, "plan", None):
            plan.render()


def contenders(case: Case, image: Image.Image) -> dict[str, Callable[[], Any]]:
    build, similar = case
    array = np.array(image)
    packed = v2.functional.pil_to_tensor(image)
    planar, deferred = packed.contiguous(), defer(image)
    ours, on_pillow = build(fastvision.transforms), build(torchvision.transforms)
    on_tensors = build(type("v2", (), vars(v2) | {"ToTensor": lambda: v2.ToDtype(torch.float32, scale=True)}))
    calls = {
        "ours": lambda: finished(ours(deferred)),
        "ours, PIL": lambda: finished(ours(image)),
        "Pillow": lambda: on_pillow(image),
        "packed": lambda: on_tensors(packed),
        "planar": lambda: on_tensors(planar),
        "albumentations": lambda: similar(image=array),
    }
    if similar is None:
        del calls["albumentations"]
    try:
        if on_tensors(packed) is packed and isinstance(on_tensors, v2.PILToTensor):
            raise ValueError
    except ValueError:  # tensors lack this transform
        del calls["packed"], calls["planar"]
    return calls


def microseconds(calls: dict[str, Callable[[], Any]], seconds: float) -> dict[str, float]:
    """The median of five interleaved rounds, each a mean over random parameters."""
    rounds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(5):
        for name, call in calls.items():
            call()
            start, count = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < seconds or count < 2:
                call()
                count += 1
            rounds[name].append(1e6 * elapsed / count)
    return {name: median(times) for name, times in rounds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[32, 224, 1024])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the transforms' names")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    keep_freed_memory()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    photograph = Image.open(io.BytesIO(read_jpegs(options.folder, 1)[0])).convert("RGB")
    for side in options.sizes:
        rows, gains = [], []
        for name, case in (moving_pixels(side) | computing_pixels(side)).items():
            if not any(part in name for part in options.only):
                continue
            seconds = (0.01 + side / 20_000) * (4 if "Aug" in name else 1)
            times = microseconds(contenders(case, photograph.resize((side, side))), seconds)
            tensor = min(times.get("packed", np.inf), times.get("planar", np.inf))
            gain, peer = min(times["Pillow"], tensor) / times["ours"], times.get("albumentations", np.inf)
            gains += [gain] * (name in computing_pixels(side))
            figures = [f"{value:.0f}" for value in (times["ours"], times["ours, PIL"], times["Pillow"], tensor, peer)]
            rows.append([name, *(figure.replace("inf", "") for figure in figures), f"{gain:.1f}x"])
        header = [f"{side} px, us", "ours", "ours, loaded PIL", "Pillow", "tensor", "albumentations", "gain"]
        print_table(header, rows)
        if gains:
            print(f"Those that compute pixels: {geometric_mean(gains):.1f}x torchvision in geometric mean\n")


if __name__ == "__main__":
    main()
