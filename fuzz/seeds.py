"""Writes the files that fuzzing starts from: python -m fuzz.seeds FOLDER"""

import io
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from fastvision.datasets import pack, records
from fastvision.image import decode_image
from tests.native.jpeg_files import random_encoded, synthetic
from tests.pictures import encoded, noise

SEPARATOR = b"\n--\n"  # between a pack's manifest and its record


def jpegs() -> list[bytes]:
    random = np.random.default_rng(0)
    files = [random_encoded(random, 130) for _ in range(40)] + [encoded(noise(96, 80), quality=95)]
    files += [random_encoded(random, 70, progressive=True) for _ in range(20)]
    factors = [(1, 1)], [(1, 1)] * 3, [(2, 1), (1, 1), (1, 1)], [(2, 2), (1, 1), (1, 1)]
    files += [synthetic(random, 70, 50, own, interval) for own in factors for interval in (0, 3)]
    return [data + random.bytes(10) for data in files]


def tars(image: bytes) -> list[bytes]:
    files = []
    for layout in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        stem = "a" if layout == tarfile.USTAR_FORMAT else "é" * 60
        np.save(array := io.BytesIO(), np.arange(3))
        with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=layout) as archive:
            for ending, content in {"jpg": image, "cls": b"1", "json": b"[1]", "npy": array.getvalue()}.items():
                member = tarfile.TarInfo(f"{stem}.{ending}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        files.append(file.getvalue().rstrip(b"\0") + bytes(1536))
    return files


def packs(image: bytes) -> list[bytes]:
    files = []
    for target in (1, {"boxes": [1]}, noise(4, 4).convert("L")):
        with tempfile.TemporaryDirectory() as folder:
            pack([(decode_image(image), target)], folder, progress=False)
            record = next(Path(folder).glob("*.tfrecord")).read_bytes()[records.HEADER.size : -records.FOOTER.size]
            files.append(Path(folder, "pack.json").read_bytes() + SEPARATOR + record)
    return files


def main(folder: Path) -> None:
    image = encoded(noise(8, 8))
    example = records.example({"image/encoded": image, "image/class/label": 1})
    seeds = {"jpeg": jpegs(), "tfrecord": [example, records.framed(example)[0] * 2], "tar": tars(image)}
    for target, files in (seeds | {"pack": packs(image) + packs(encoded(noise(64, 64), quality=95))}).items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(files):
            (folder / target / f"seed-{number}").write_bytes(data)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
