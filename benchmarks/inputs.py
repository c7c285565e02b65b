"""Each interface on each kind of file, beside torchvision on one core: python -m benchmarks.inputs FOLDER

torchvision gets the faster of Pillow and v2 tensors. Everything runs in this process, in turns, with one allocator.
"""

import argparse
import io
import os
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torchvision
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import fastvision
from benchmarks.datasets import saved_as
from benchmarks.harness import keep_freed_memory, read_jpegs
from fastvision.cli.reporting import print_table
from fastvision.tools.bench.files import write_unseen_copies
from fastvision.tools.pipelines import MEAN, STD

# How a case's files are saved, the side of a crop, the images in an epoch, and the batch size.
CASES: dict[str, tuple[dict[str, Any], int, int, int]] = {
    "32 px": ({"size": (32, 32)}, 32, 2048, 64),
    "32 px, PNG": ({"size": (32, 32), "file_format": "PNG"}, 32, 2048, 64),
    "64 px, batches of 1,024": ({"size": (64, 64)}, 64, 2048, 1024),
    "4:2:0": ({"subsampling": 2}, 224, 128, 32),
    "4:2:0, batches of 1": ({"subsampling": 2}, 224, 128, 1),
    "4:4:4, quality 98": ({"subsampling": 0, "quality": 98}, 224, 128, 32),
    "progressive": ({"progressive": True}, 224, 128, 32),
    "grey": ({"mode": "L"}, 224, 128, 32),
    "CMYK": ({"mode": "CMYK"}, 224, 64, 32),
    "PNG": ({"file_format": "PNG"}, 224, 64, 32),
    "PNG, RGBA": ({"file_format": "PNG", "mode": "RGBA"}, 224, 64, 32),
    "PNG, grey": ({"file_format": "PNG", "mode": "L"}, 224, 128, 32),
    "PNG, palette": ({"file_format": "PNG", "mode": "P"}, 224, 128, 32),
    "WebP": ({"file_format": "WEBP"}, 224, 64, 32),
    "WebP, lossless": ({"file_format": "WEBP", "lossless": True, "method": 1}, 224, 64, 32),
    "BMP": ({"file_format": "BMP"}, 224, 128, 32),
    "TIFF": ({"file_format": "TIFF", "quality": None}, 224, 128, 32),
    "TIFF, LZW": ({"file_format": "TIFF", "quality": None, "compression": "tiff_lzw"}, 224, 64, 32),
    "2 megapixels": ({"size": (1750, 1250)}, 224, 32, 16),
    "24 megapixels": ({"size": (6000, 4000)}, 224, 4, 4),
}


def files_of(originals: list[bytes], size: Any = None, mode: str = "RGB", **options: Any) -> list[bytes]:
    files = []
    for data in saved_as(originals, "BMP", size) if size and size[0] > 500 else originals:
        image = Image.open(io.BytesIO(data)).convert(mode)
        chosen = {name: value for name, value in ({"quality": 90} | options).items() if value is not None}
        image = image.resize(size or image.size)
        image.save(file := io.BytesIO(), options.get("file_format", "JPEG"), icc_profile=None, **chosen)
        files.append(file.getvalue())
    return files


def interfaces(folder: Path, side: int, batch: int) -> dict[str, Iterable[Any]]:
    def steps(T: Any, convert: Any) -> Any:
        crop = T.RandomResizedCrop(side, (0.42, 0.42))  # the usual mean, as chance would decide on a few large files
        return T.Compose([crop, T.RandomHorizontalFlip(), convert, T.Normalize(MEAN, STD)])

    ours, theirs, Loader = fastvision.transforms, torchvision.transforms, fastvision.loaders.Loader
    ImageFolder, decode = torchvision.datasets.ImageFolder, partial(torchvision.io.decode_image, mode="RGB")
    dataset = fastvision.datasets.ImageFolder(folder, steps(ours, ours.ToTensor()))
    arrays = fastvision.datasets.ImageFolder(folder, steps(ours, ours.ToArray()))
    return {
        "Pillow": DataLoader(ImageFolder(folder, steps(theirs, theirs.ToTensor())), batch),
        "tensors": DataLoader(ImageFolder(folder, steps(v2, v2.ToDtype(torch.float32, True)), loader=decode), batch),
        "our transforms alone": DataLoader(ImageFolder(folder, dataset.transform), batch),
        "DataLoader": DataLoader(dataset, batch),
        "Loader": Loader(dataset, batch, seed=0),
        "tf.data": Loader(arrays, batch, seed=0).to_tf_dataset(),
    }


def rate(loader: Iterable[Any]) -> float:
    start = time.perf_counter()
    return sum(len(labels) for _, labels in loader) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    keep_freed_memory()
    originals, rows = read_jpegs(options.folder, 64), []
    for case in options.only:
        saving, side, count, batch = CASES[case]
        with tempfile.TemporaryDirectory() as temporary:
            loaders = interfaces(
                write_unseen_copies(files_of(originals, **saving), count, Path(temporary)), side, batch
            )
            if saving.get("file_format") in ("BMP", "TIFF"):  # torchvision's own decoder does not read them
                loaders["tensors"] = loaders["Pillow"]
            rounds = [{name: rate(loader) for name, loader in loaders.items()} for _ in range(options.rounds + 1)]
        rates = {name: median(own[name] for own in rounds[1:]) for name in loaders}
        pillow, tensors, alone, *ours = rates.values()
        gains = [alone / pillow, *(own / max(pillow, tensors) for own in ours)]
        rows.append([case, f"{pillow:.1f}", f"{tensors:.1f}", *(f"{gain:.2f}x" for gain in gains)])
    print_table(["Later epochs, images/s", *rates], rows)


if __name__ == "__main__":
    main()
