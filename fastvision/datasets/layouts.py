"""Reading how a dataset lies on disk. Every command does so here."""

import os
import re
import warnings
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Literal

from fastvision.checks import check_choice
from fastvision.datasets import storage
from fastvision.datasets.doubts import IMAGES_FOLDER, MAX_STRAY_IMAGES, doubts_about_classes, listed
from fastvision.datasets.packed import MANIFEST
from fastvision.datasets.shards import check_one_set
from fastvision.datasets.split_names import SPLIT_NAMES, split_named
from fastvision.datasets.splits import Layout, Split
from fastvision.datasets.survey import Folder, shard_kind
from fastvision.datasets.vision import PathLike
from fastvision.image.formats import is_image_name

_MASKS_FOLDER = re.compile(r"masks?", re.IGNORECASE)
_ARCHIVE_ENDINGS = ".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"


class AmbiguousLayoutError(ValueError):
    """A folder can be read in several ways. The message says which, and how to settle it."""


def read_layout(path: PathLike, layout: Literal["auto", "classes", "flat"] = "auto") -> Layout:
    """Finds the splits of a dataset and what kind each is, as every command does.

    It looks through wrapper folders, and knows splits by names such as Train, valid, seg_test and train-00001.tar.
    It warns of images that belong to no split or class.

    Args:
        path: A folder, an image, a shard, a pattern of shards, or the URL of a pack or of shards.
        layout: "classes" takes the subfolders as the classes wherever that is ambiguous. "flat" takes every image below
            `path`, without labels.

    Raises:
        AmbiguousLayoutError: The folder can be read in several ways.
        FileNotFoundError: There is no data at `path`.
    """
    check_choice("layout", layout, ("auto", "classes", "flat"))
    location = os.path.expanduser(path)
    if not os.path.isdir(location):
        return Layout({"all": _named_directly(location)})
    if layout == "flat":
        return Layout({"all": Split("all", "flat", location)})
    reader = _Reader(prefers_classes=layout == "classes")
    splits = {split.name: split for split in reader.splits_in(Folder(location))}
    left_out = tuple(sorted(reader.left_out))
    if left_out:
        warnings.warn(f"Left out, as they are in no split or class: {listed(left_out)}.", stacklevel=2)
    return Layout({name: splits[name] for name in ("all", *SPLIT_NAMES) if name in splits}, left_out)


def _named_directly(location: str) -> Split:
    is_url = storage.is_url(location)
    address, mark, query = location.partition("?") if is_url else (location, "", "")
    folder, name = os.path.split(address)
    if name == MANIFEST:
        return Split("all", "pack", (folder or ".") + mark + query)
    if is_image_name(name) and os.path.isfile(location):
        return Split("all", "flat", location)
    if kind := shard_kind(name):
        return Split("all", kind, location)
    if "*" in name or "{" in name:
        return Split("all", "tfrecord", location)
    if is_url:
        return Split("all", "pack", location)
    if name.lower().endswith(_ARCHIVE_ENDINGS) and os.path.isfile(location):
        raise ValueError(f"{location} is a compressed archive. Unpack it, and give the path of its folder.")
    raise FileNotFoundError(f"{location} is not a folder, an image, a tar file or a TFRecord file")


class _Reader:
    def __init__(self, prefers_classes: bool) -> None:
        self._prefers_classes = prefers_classes
        self.left_out: list[str] = []

    def splits_in(self, folder: Folder) -> list[Split]:
        folder = folder.whole()
        children = folder.children
        if folder.is_pack:
            return [Split("all", "pack", folder.path)]
        if not children:  # otherwise shards are archives, beside what was unpacked from them
            return self._files_in(folder)
        if masked := self._images_with_masks(folder):
            return [masked]
        if len(children) == 1:
            return self._through_only_child(folder, children[0])
        self.left_out += folder.images
        if self._are_splits(children):
            return self._split_folders(folder)
        if not self._prefers_classes:
            _check_are_classes(folder)
        return [Split("all", "classes", folder.path)]

    def _files_in(self, folder: Folder) -> list[Split]:
        if not (folder.images or folder.shards):
            raise FileNotFoundError(f"Found no image, shard or pack in {folder.path}")
        if len(folder.images) > len(folder.shards):
            return [Split("all", "flat", folder.path)]
        self.left_out += folder.images
        groups = defaultdict(list)
        for path in sorted(folder.shards):
            named = split_named(os.path.basename(path))
            groups[named.split if named else "all"].append(path)
        if len(groups) > 1:
            self.left_out += groups.pop("all", [])
        splits = []
        for name, paths in groups.items():
            check_one_set(folder.path, paths)
            kind = shard_kind(os.path.basename(paths[0]))
            assert kind
            splits.append(Split(name, kind, folder.path, tuple(paths)))
        return splits

    def _images_with_masks(self, folder: Folder) -> Split | None:
        images = [child.path for child in folder.children if IMAGES_FOLDER.fullmatch(child.name)]
        masks = [child.path for child in folder.children if _MASKS_FOLDER.fullmatch(child.name)]
        if len(images) != 1 or len(masks) != 1:
            return None
        return Split("all", "masks", folder.path, (*images, *masks))

    def _through_only_child(self, folder: Folder, child: Folder) -> list[Split]:
        named = split_named(child.name)
        is_wrapped = child.is_dataset or (child.children and not child.images)
        if is_wrapped and len(folder.images) <= MAX_STRAY_IMAGES:
            self.left_out += folder.images
            splits = self.splits_in(child)
            return [replace(split, name=named.split) if named and split.name == "all" else split for split in splits]
        is_no_class = folder.images or child.name == folder.name or IMAGES_FOLDER.fullmatch(child.name)
        if is_no_class and not self._prefers_classes:
            return [Split("all", "flat", folder.path)]
        self.left_out += folder.images
        return [Split("all", "classes", folder.path)]

    def _are_splits(self, children: list[Folder]) -> bool:
        named = {child: name for child in children if (name := split_named(child.name))}
        if len({name.split for name in named.values()}) < 2:
            return False
        are_datasets = any(child.is_dataset for child in named)
        if self._prefers_classes and not are_datasets:
            return False
        rests = Counter(name.rest for name in set(named.values()))
        return max(rests.values()) > 1 or (are_datasets and 2 * len(named) > len(children))

    def _split_folders(self, folder: Folder) -> list[Split]:
        candidates = defaultdict(list)
        for child in folder.children:
            if named := split_named(child.name):
                candidates[named.split].append(child)
            else:
                self.left_out.append(child.path)
        splits: dict[str, Split] = {}
        for name in sorted(candidates, key=SPLIT_NAMES.index):
            child, *rivals = candidates[name]
            if rivals and name != "test":
                names = listed(candidate.name for candidate in candidates[name])
                raise AmbiguousLayoutError(
                    f"In {folder.path}, each of {names} could be the {name} split. "
                    "Rename or move all but one, or give the path of the one to use."
                )
            self.left_out += [rival.path for rival in rivals]
            splits[name] = replace(self._split_in(child.whole(), name, splits.get("train")), name=name)
        return list(splits.values())

    def _split_in(self, folder: Folder, name: str, training: Split | None) -> Split:
        classes = set(os.listdir(training.location)) if training and training.kind == "classes" else set()
        if folder.children and classes.issuperset(folder.child_names):
            self.left_out += folder.images
            return Split(name, "classes", folder.path)
        split, *others = self.splits_in(folder)
        if others:
            raise AmbiguousLayoutError(f"The split {folder.path} has splits of its own. Give that path to use them.")
        if classes and name == "test" and split.kind == "classes":
            first, *more = Folder(split.location).child_names
            if not more and first not in classes:  # such as test/unknown, made for the sake of ImageFolder
                return replace(split, kind="flat")
        return split


def _check_are_classes(folder: Folder) -> None:
    """Raises where the subfolders look like splits, or like wrappers of the real classes."""
    if doubt := next(doubts_about_classes(folder), None):
        raise AmbiguousLayoutError(
            f"Cannot tell which are the classes in {folder.path}: {doubt.reason}. If they are "
            f"{listed(folder.child_names)}, pass --layout classes. Otherwise {doubt.remedy}. "
            "--layout flat takes all the images, without labels."
        )
