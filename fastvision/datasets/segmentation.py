"""Images with a mask each."""

import os
from typing import Any

from PIL import Image

from fastvision.datasets.folder import IMG_EXTENSIONS
from fastvision.datasets.listing import Listing, list_files
from fastvision.datasets.vision import PathLike, Transform, VisionDataset
from fastvision.frameworks import loaded, require
from fastvision.image import _native, decode_mask, open_image, upright

_MAX_NAMED = 10


class MaskedDataset(VisionDataset):
    """What datasets with masks share."""

    _masks_are_tensors = False

    def apply_transforms(self, image: Any, target: Any) -> tuple[Any, Any]:
        if isinstance(target, Image.Image):
            target = upright(target) if self.apply_exif_orientation else target
            # v2 would take a PIL mask for a second image, and blend its classes.
            v2 = loaded("torchvision.transforms.v2")
            if self._masks_are_tensors or (v2 and isinstance(self.transforms, v2.Transform)):
                target = require("torchvision.tv_tensors").Mask(target)
        return super().apply_transforms(image, target)


class SegmentationImageFolder(MaskedDataset):
    """`root/images/**/name.jpg` with `root/masks/**/name.png`; or, given `mask_root`, `root/**` with `mask_root/**`.

    A mask holds class numbers. It comes as a PIL image, or as a `tv_tensors.Mask` if `transforms` is a v2 transform.
    `mask_suffix` is what masks have after the shared name, such as "_mask".
    """

    def __init__(
        self,
        root: PathLike,
        mask_root: PathLike | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        transforms: Transform | None = None,
        *,
        mask_suffix: str = "",
        apply_exif_orientation: bool = False,
    ) -> None:
        super().__init__(root, transforms, transform, target_transform)
        self.apply_exif_orientation = apply_exif_orientation
        folders = (root, mask_root) if mask_root else (os.path.join(root, "images"), os.path.join(root, "masks"))
        images, masks = map(_by_stem, folders)
        if mask_suffix and images == masks:  # side by side in one folder
            masks = {stem: images.pop(stem) for stem in masks if stem.endswith(mask_suffix)}
        masks = {stem.removesuffix(mask_suffix): path for stem, path in masks.items()}
        alone = sorted((images | masks)[stem] for stem in images.keys() ^ masks.keys())
        if alone:
            raise FileNotFoundError(
                f"{len(alone)} file(s) have no partner of the same name: {', '.join(alone[:_MAX_NAMED])}"
                f"{', ...' * (len(alone) > _MAX_NAMED)}. Add or remove files, or pass mask_suffix."
            )
        self._images, self._masks = (_packed([paths[stem] for stem in images]) for paths in (images, masks))

    @property
    def images(self) -> list[str]:
        return [path for path, _ in self._images]

    @property
    def masks(self) -> list[str]:
        return [path for path, _ in self._masks]

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image_path, mask_path = self._images[index][0], self._masks[index][0]
        image, mask = open_image(image_path), decode_mask(_native.read_file(mask_path), mask_path)
        sizes = [(upright(part) if self.apply_exif_orientation else part).size for part in (image, mask)]
        if sizes[0] != sizes[1]:
            turned = f" Try apply_exif_orientation={not self.apply_exif_orientation}." * (sizes[0] == sizes[1][::-1])
            raise OSError(f"{image_path} is {sizes[0]}, but {mask_path} is {sizes[1]}: they must be one size.{turned}")
        return self.apply_transforms(image, mask)


def _packed(paths: list[str]) -> Listing:
    return Listing([("", 0, os.fsencode("".join(f"{path}\0" for path in paths)))])


def _by_stem(folder: PathLike) -> dict[str, str]:
    top = os.path.join(os.path.expanduser(folder), "")
    paths: dict[str, str] = {}
    for path, _ in list_files(top, {"": 0}, (*IMG_EXTENSIONS, ".gif"), None, allow_empty=True):
        stem = os.path.splitext(path.removeprefix(top))[0]
        if paths.setdefault(stem, path) != path:
            raise ValueError(f"{paths[stem]} and {path} have the same name, so they cannot be paired. Remove one.")
    if not paths:
        raise FileNotFoundError(f"Found no image in {folder}. Expected root/images and root/masks, or pass mask_root.")
    return paths
