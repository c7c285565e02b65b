"""Each kind of dataset beside its usual loader, and a million files: python -m benchmarks.datasets FOLDER"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from PIL import Image

import fastvision
from benchmarks import formats
from benchmarks.harness import measure, read_jpegs
from fastvision.cli.reporting import print_table
from fastvision.tools.bench.contenders import BATCH, CONTENDERS, Contender, either
from fastvision.tools.bench.files import write_unseen_copies

FOLDER, PILLOW, TENSORS = (
    {name: CONTENDERS[name]} for name in ("fastvision Loader", "torchvision, Pillow", "torchvision, v2 tensors")
)


def ours(build: Callable[..., Any], name: str = "fastvision") -> dict[str, Contender]:
    return {name: Contender(build, tuned_peer=False)}


TRANSCODED = ours(partial(formats.fastvision_pack, transcode=True))


def saved_as(files: list[bytes], file_format: str, size: tuple[int, int] | None = None, **options: Any) -> list[bytes]:
    """A large image is tiled from the photographs, so that it has their detail."""
    images, results = [Image.open(io.BytesIO(data)).convert("RGB") for data in files], []
    for first in range(4 if size else len(images)):
        image = Image.new("RGB", size) if size else images[first]
        for tile in range(size[0] * size[1] // 250**2 if size else 0):
            image.paste(images[(first * 50 + tile) % len(images)], (tile * 250 % size[0], tile * 250 // size[0] * 250))
        image.save(file := io.BytesIO(), file_format, icc_profile=None, **options)
        results.append(file.getvalue())
    return results


# A case's contenders with ours first, how its files are made, and its batches in an epoch for each core.
CASES: dict[str, tuple[dict[str, Contender], Callable[[list[bytes]], list[bytes]], int]] = {
    "lossless pack": (ours(formats.fastvision_pack) | FOLDER, list, 8),
    "pack at 500 px, quality 90": (ours(partial(formats.fastvision_pack, max_side=500, quality=90)) | PILLOW, list, 6),
    "TFRecord": (
        ours(formats.fastvision_tfrecord)
        | {"tf.data": Contender(formats.tf_data_tfrecord, CONTENDERS["tf.data"].settings)},
        list,
        8,
    ),
    "tar": (
        ours(formats.fastvision_tar) | {"webdataset": Contender(formats.webdataset_pillow, either("processes"))},
        list,
        6,
    ),
    "Hugging Face": (
        ours(formats.fastvision_hugging_face)
        | {"with_transform": Contender(formats.stock_hugging_face, either("processes"))},
        list,
        6,
    ),
    "12 megapixels": (
        FOLDER | PILLOW | TENSORS,
        partial(saved_as, file_format="JPEG", size=(4000, 3000), quality=90, restart_marker_rows=1),
        1,
    ),
    "PNG": (FOLDER | PILLOW | TENSORS, partial(saved_as, file_format="PNG"), 3),
    "WebP": (FOLDER | PILLOW | TENSORS, partial(saved_as, file_format="WEBP"), 3),
    "progressive JPEG, transcoded": (
        TRANSCODED | PILLOW | TENSORS,
        partial(saved_as, file_format="JPEG", progressive=True, quality=90),
        3,
    ),
    "PNG, transcoded": (TRANSCODED | PILLOW | TENSORS, partial(saved_as, file_format="PNG"), 3),
    "WebP, transcoded": (TRANSCODED | PILLOW | TENSORS, partial(saved_as, file_format="WEBP"), 3),
    "TIFF, transcoded": (TRANSCODED | PILLOW, partial(saved_as, file_format="TIFF"), 3),
    "CIFAR": (
        ours(formats.fastvision_cifar) | {"torchvision": Contender(formats.torchvision_cifar, either("processes"))},
        lambda files: saved_as(files[:BATCH], "JPEG", quality=1),
        100,
    ),
}

LISTING = """
import gc, os, sys, time, psutil, {package}.datasets
def private():
    return psutil.Process().memory_full_info().uss / 1e6
before, start = private(), time.perf_counter()
dataset = {package}.datasets.{call}
seconds, grown = time.perf_counter() - start, private() - before
dataset.loader = str
if not os.fork():
    before = private()
    for index in range(0, len(dataset), {step}):
        dataset[index]
    print(seconds, grown, private() - before, flush=True)
    os._exit(0)
os.wait()
"""


def a_million_files(count: int) -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as temporary:
        for number in range(count):
            folder = f"{temporary}/images/n{number // 1280:08}"
            if number % 1280 == 0:
                os.makedirs(folder)
            os.close(os.open(f"{folder}/n{number // 1280:08}_{number * 7919 % 99991}.JPEG", os.O_CREAT))
        dot = fastvision.image.decode_image(b"P6 1 1 255\n\0\0\0")
        fastvision.datasets.pack([(dot, 0)] * count, f"{temporary}/pack")
        calls = {
            "torchvision": ("torchvision", f"ImageFolder('{temporary}/images')", 1),
            "fastvision": ("fastvision", f"ImageFolder('{temporary}/images')", 1),
            "with listing_cache": (
                "fastvision",
                f"ImageFolder('{temporary}/images', listing_cache='{temporary}/list')",
                1,
            ),
            "pack": ("fastvision", f"PackedDataset('{temporary}/pack')", 50),
        }
        runs: dict[str, list[list[float]]] = {name: [] for name in calls}
        for _ in range(3):
            for name, (package, call, step) in calls.items():
                script = LISTING.format(package=package, call=call, step=step)
                runs[name].append(list(map(float, subprocess.check_output([sys.executable, "-c", script]).split())))
    rows = [[name, *(f"{median(column):.3g}" for column in zip(*runs[name], strict=True))] for name in runs]
    print_table([f"{count} files", "seconds to open", "MB", "MB more in a worker"], rows)


def pack_size(files: list[bytes]) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = write_unseen_copies(files, len(files), Path(temporary, "files"))
        fastvision.datasets.pack(fastvision.datasets.ImageFolder(folder), Path(temporary, "pack"))
        before, after = (
            sum(path.stat().st_size for path in Path(temporary).glob(name)) for name in ("files/*/*", "pack/*")
        )
    print(f"A lossless pack is {after / before - 1:.1%} larger than its files.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--files", type=int, default=1_280_000, help="how many to list")
    parser.add_argument("--only", nargs="+", choices=[*CASES, "listing"], default=[*CASES, "listing"])
    options = parser.parse_args()
    files, cpus = read_jpegs(options.folder, 250), sorted(os.sched_getaffinity(0))[-options.cores :]
    pack_size(files)
    rows = []
    for case in (case for case in CASES if case in options.only):
        contenders, make_files, batches = CASES[case]
        rates = measure(contenders, make_files(files), "train", cpus, batches * BATCH * len(cpus), options.rounds)
        (_, (first, later)), *peers = rates.items()
        peer, (_, theirs) = max(peers, key=lambda entry: entry[1][1])
        rows.append(
            [
                case,
                f"{first:.0f}",
                f"{later:.0f}",
                peer,
                f"{theirs:.0f}",
                f"{first / theirs:.2f}x, {later / theirs:.2f}x",
            ]
        )
    print_table([f"images/s, {len(cpus)} core(s)", "first epoch", "later", "peer", "its later epochs", "ratios"], rows)
    if "listing" in options.only:
        a_million_files(options.files)


if __name__ == "__main__":
    main()
