"""What is wrong or unusual in a dataset. Every file is read."""

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash
from PIL import ExifTags, Image
from tqdm import tqdm

from fastvision.datasets import ImageFolder, Split, read_layout
from fastvision.datasets.walking import Walker
from fastvision.image import pillow
from fastvision.image.limits import TooLargeError
from fastvision.loaders import Loader

HUGE_PIXELS = 50_000_000

# What harms a run, and what is only worth knowing; each with its remedy or effect.
FAULTS = {
    "damaged": "Replace or remove them.",
    "too_large": "Shrink them, or raise FASTVISION_MAX_PIXELS.",
    "empty_classes": "Add images, or remove the folders.",
    "differing_classes": "Each split numbers its own classes. Pass the training set's class_to_idx.",
    "in_several_splits": "Validation on them is too kind. Keep each in one split.",
    "in_several_classes": "Their labels contradict each other. Keep each in one class.",
}
NOTES = {
    "duplicates": "They count several times.",
    "misnamed": "They load, as the content decides the format.",
    "cmyk": "They are converted to RGB without their colour profile.",
    "16_bit": "They are scaled to 8 bits. torchvision would clip the grey ones.",
    "exif_rotated": "They load as stored, unless you pass apply_exif_orientation=True.",
    "huge": "They load slowly. `fastvision pack --max-side` shrinks them.",
    "not_listed": "Their endings are not among ImageFolder's, so they are left out. is_valid_file admits them.",
}
_OTHER_IMAGES = ".gif", ".jfif", ".jpe", ".avif", ".heic", ".heif", ".jp2", ".jxl"
_SAME_FORMAT = {"MPO": "JPEG", "DIB": "BMP"}

Findings = defaultdict[str, list[Any]]


class _Inspected(NamedTuple):
    digest: int | None
    label: int | None
    findings: list[tuple[str, str]]


class _Inspection:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> _Inspected:
        try:
            with warnings.catch_warnings(action="ignore"):
                image, target = self._dataset[index]
                data, name = image.file or (image.tobytes(), "")
                oddities = list(_oddities(data, name, isinstance(self._dataset, ImageFolder))) if name else []
        except (OSError, ValueError) as error:
            return _Inspected(
                None, None, [("too_large" if isinstance(error, TooLargeError) else "damaged", str(error))]
            )
        return _Inspected(xxhash.xxh3_64_intdigest(data), target if isinstance(target, int) else None, oddities)


def _oddities(data: bytes, name: str, is_path: bool) -> Iterator[tuple[str, str]]:
    with pillow.opened(data, name) as image:
        content = _SAME_FORMAT.get(str(image.format), image.format)
        is_deep = image.mode.startswith("I") or any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
        named = Image.registered_extensions().get(os.path.splitext(name)[1].lower())
        details = {
            "misnamed": is_path and named != content and f" is {content}",
            "cmyk": image.mode == "CMYK" and " is CMYK",
            "16_bit": is_deep and " has 16 bits or more",
            "huge": image.width * image.height > HUGE_PIXELS and f" is {image.width}x{image.height}",
        }
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        details["exif_rotated"] = orientation in range(2, 9) and f" has orientation {orientation}"
    return ((kind, f"{name}{detail}") for kind, detail in details.items() if detail)


def _open(place: Split, findings: Findings) -> Any:
    dataset = place.open(allow_empty=True)
    if isinstance(dataset, ImageFolder):
        for folder, names in Walker().walk(dataset.root):
            findings["not_listed"] += [f"{folder}/{name}" for name in names if name.lower().endswith(_OTHER_IMAGES)]
        if not len(dataset):
            raise FileNotFoundError(f"Found no image in the class folders of {place}")
    return dataset


def _name_of(dataset: Any, index: int) -> str:
    file = dataset[index][0].file
    return file[1] if file else f"sample {index} of {dataset.root}"


def _note_duplicates(datasets: list[Any], rows: np.ndarray, findings: Findings) -> None:
    """A row is a digest, a split's number and an index in it."""
    digests, counts = np.unique(rows[:, 0], return_counts=True)
    groups = defaultdict(list)
    for digest, split, index in rows[np.isin(rows[:, 0], digests[counts > 1])].tolist():
        groups[digest].append((split, index))
    for group in groups.values():
        kind = "in_several_splits" if len({split for split, _ in group}) > 1 else "duplicates"
        labels = {label for split, index in group if isinstance(label := datasets[split][index][1], int)}
        kind = "in_several_classes" if kind == "duplicates" and len(labels) > 1 else kind
        findings[kind].append([_name_of(datasets[split], index) for split, index in group])


def check(path: str) -> dict[str, Any]:
    findings: Findings = defaultdict(list)
    datasets = {split: _open(place, findings) for split, place in read_layout(path).splits.items() if place.has_labels}
    rows, filled, counts = np.empty((sum(map(len, datasets.values())), 3), np.uint64), 0, {}
    for number, (split, dataset) in enumerate(datasets.items()):
        labels: Counter[int] = Counter()
        batches = Loader(_Inspection(dataset), 16, collate_fn=list, rank=0, world_size=1)
        samples = (sample for batch in batches for sample in batch)
        for index, sample in enumerate(tqdm(samples, f"Reading {split}", len(dataset), unit="image", disable=None)):
            for kind, detail in sample.findings:
                findings[kind].append(detail)
            if sample.digest is not None:
                rows[filled], filled = np.array((sample.digest, number, index), np.uint64), filled + 1
            labels.update([] if sample.label is None else [sample.label])
        classes = getattr(dataset, "class_to_idx", None) or {str(label): label for label in sorted(labels)}
        counts[split] = {name: labels[label] for name, label in classes.items()}
        findings["empty_classes"] += [f"{name} in {split}" for name, count in counts[split].items() if not count]
    _note_duplicates(list(datasets.values()), rows[:filled], findings)
    everywhere = set().union(*counts.values())
    findings["differing_classes"] = [
        f"{split} lacks {name}" for split in counts for name in sorted(everywhere - counts[split].keys())
    ]
    faults, notes = ({kind: findings[kind] for kind in kinds if findings[kind]} for kinds in (FAULTS, NOTES))
    images = {split: len(dataset) for split, dataset in datasets.items()}
    return {"passed": not faults, "images": images, "class_counts": counts, "faults": faults, "notes": notes}
