"""What is wrong or unusual in a dataset. Every file is read."""

import copy
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash
from PIL import Image
from tqdm import tqdm

from fastvision.datasets import ImageFolder, Layout, Split
from fastvision.datasets.walking import Walker
from fastvision.image import formats, open_image, orientation_of, pillow
from fastvision.image.limits import TooLargeError
from fastvision.loaders import Loader

HUGE_PIXELS = 50_000_000

# What harms a run, and what is only worth knowing; each with its remedy or effect.
FAULTS = {
    "damaged": "Replace or remove them.",
    "too_large": "Shrink them, or raise FASTVISION_MAX_PIXELS.",
    "no_decoder": formats.INSTALL_PHONE_FORMATS,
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
    "exif_rotated": "They load as stored, unless you pass apply_exif_orientation=True or --apply-exif-orientation.",
    "huge": "They load slowly. `fastvision pack --max-side` shrinks them.",
    "not_listed": "Their endings are not among ImageFolder's, so they are left out. Its `extensions` admits them.",
    "left_out": "They are in no split or class.",
}
_ERROR_KINDS: dict[type, str] = {TooLargeError: "too_large", pillow.MissingDecoderError: "no_decoder"}
_SAME_FORMAT = {"MPO": "JPEG", "DIB": "BMP"}
_FORMAT_BY_ENDING = dict.fromkeys(formats.HEIC_ENDINGS, "HEIF")

Findings = defaultdict[str, list[Any]]


class _Inspected(NamedTuple):
    digest: int | None
    label: int | None
    findings: list[tuple[str, str]]


class _Inspection:
    """A dataset of what is found in each of a split's samples, which are read as they are stored."""

    def __init__(self, split: Split, apply_exif_orientation: bool | None) -> None:
        self.dataset: Any = split.open(allow_empty=True, apply_exif_orientation=apply_exif_orientation)
        self._is_upright, self._names_are_paths = self.dataset.apply_exif_orientation, split.kind in ("classes", "flat")
        self._turned: Any = self.dataset if split.kind == "masks" else None  # whether a mask fits depends on the turn
        if self._is_upright:
            self.dataset = copy.copy(self.dataset)
            self.dataset.apply_exif_orientation = False

    def __len__(self) -> int:
        return len(self.dataset)

    def sample(self, index: int) -> tuple[Any, Any]:
        if self._turned is None:
            return self.dataset[index]
        return open_image(self._turned.path_at(index)), self._turned[index][1]

    def __getitem__(self, index: int) -> _Inspected:
        try:
            with warnings.catch_warnings(action="ignore"):
                image, target = self.sample(index)
                data, name = image.file or (image.tobytes(), "")
                oddities = list(self._oddities(data, name)) if name else []
        except (OSError, ValueError) as error:
            return _Inspected(None, None, [(_ERROR_KINDS.get(type(error), "damaged"), str(error))])
        return _Inspected(xxhash.xxh3_64_intdigest(data), target if isinstance(target, int) else None, oddities)

    def _oddities(self, data: bytes, name: str) -> Iterator[tuple[str, str]]:
        with pillow.opened(data, name) as image:
            content, ending = _SAME_FORMAT.get(str(image.format), image.format), os.path.splitext(name)[1].lower()
            if self._names_are_paths and content != (_FORMAT_BY_ENDING | Image.registered_extensions()).get(ending):
                yield "misnamed", f"{name} is {content}"
            if image.mode == "CMYK":
                yield "cmyk", f"{name} is CMYK"
            if image.mode.startswith("I") or any(";16" in str(tile[3]) for tile in getattr(image, "tile", ())):
                yield "16_bit", f"{name} has 16 bits or more"
            if image.width * image.height > HUGE_PIXELS:
                yield "huge", f"{name} is {image.width}x{image.height}"
            if (orientation := orientation_of(image)) != 1 and not self._is_upright:
                yield "exif_rotated", f"{name} has orientation {orientation}"

    def name_of(self, index: int) -> str:
        file = self.sample(index)[0].file
        return file[1] if file else f"sample {index} of {self.dataset.root}"


def _note_unlisted(dataset: ImageFolder, findings: Findings) -> None:
    listed, walker = tuple(dataset.extensions or ()), Walker()
    for class_name in dataset.classes:
        for folder, names in walker.walk(os.path.join(dataset.root, class_name)):
            for name in names:
                if formats.is_image_name(name) and not name.lower().endswith(listed):
                    kind = "no_decoder" if name.lower().endswith(formats.PHONE_ENDINGS) else "not_listed"
                    findings[kind].append(os.path.join(folder, name))


def _note_duplicates(inspections: list[_Inspection], rows: np.ndarray, findings: Findings) -> None:
    """A row is a digest, a split's number and an index in it."""
    digests, counts = np.unique(rows[:, 0], return_counts=True)
    groups = defaultdict(list)
    for digest, split, index in rows[np.isin(rows[:, 0], digests[counts > 1])].tolist():
        groups[digest].append((inspections[split], index))
    for group in groups.values():
        targets = [inspection.sample(index)[1] for inspection, index in group]
        if len({inspection for inspection, _ in group}) > 1:
            kind = "in_several_splits"
        elif len({target for target in targets if isinstance(target, int)}) > 1:
            kind = "in_several_classes"
        else:
            kind = "duplicates"
        findings[kind].append([inspection.name_of(index) for inspection, index in group])


def _note_classes(counts: dict[str, dict[str, int]], findings: Findings) -> None:
    everywhere = set().union(*counts.values())
    for split, own in counts.items():
        findings["empty_classes"] += [f"{name} in {split}" for name, count in own.items() if not count]
        findings["differing_classes"] += [f"{split} lacks {name}" for name in sorted(everywhere - own.keys()) if own]


def _inspected(inspection: _Inspection, split: str) -> Iterator[_Inspected]:
    batches = Loader(inspection, 16, collate_fn=list, rank=0, world_size=1)
    samples = (sample for batch in batches for sample in batch)
    return iter(tqdm(samples, f"Reading {split}", len(inspection), unit="image", disable=None))


def check(layout: Layout, apply_exif_orientation: bool | None = None) -> dict[str, Any]:
    """The result of `fastvision check`: whether it passed, the counts of images and classes, the faults and the notes.

    Args:
        layout: The data.
        apply_exif_orientation: Whether photographs will be turned upright. By default no, or what a pack says.
    """
    findings: Findings = defaultdict(list, left_out=list(layout.left_out))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Left out")  # they are among the findings
        inspections = {name: _Inspection(split, apply_exif_orientation) for name, split in layout.splits.items()}
    rows, filled, counts = np.empty((sum(map(len, inspections.values())), 3), np.uint64), 0, {}
    for number, (split, inspection) in enumerate(inspections.items()):
        dataset = inspection.dataset
        if isinstance(dataset, ImageFolder):
            _note_unlisted(dataset, findings)
        labels: Counter[int] = Counter()
        for index, sample in enumerate(_inspected(inspection, split) if len(inspection) else ()):
            for kind, detail in sample.findings:
                findings[kind].append(detail)
            if sample.digest is not None:
                rows[filled] = np.array((sample.digest, number, index), np.uint64)
                filled += 1
            if sample.label is not None:
                labels[sample.label] += 1
        classes = getattr(dataset, "class_to_idx", None) or {str(label): label for label in sorted(labels)}
        counts[split] = {name: labels[label] for name, label in classes.items()}
    _note_duplicates(list(inspections.values()), rows[:filled], findings)
    _note_classes(counts, findings)
    faults, notes = ({kind: findings[kind] for kind in kinds if findings[kind]} for kinds in (FAULTS, NOTES))
    images = {split: len(inspection) for split, inspection in inspections.items()}
    return {"passed": not faults, "images": images, "class_counts": counts, "faults": faults, "notes": notes}
