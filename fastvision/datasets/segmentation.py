"""Images with a mask each."""

import os
from typing import Any

from PIL import Image

from fastvision.datasets.listing import Listing, list_files
from fastvision.datasets.vision import PathLike, Transform, Transforming, VisionDataset
from fastvision.frameworks import loaded, require
from fastvision.image import _native, decode_mask, formats, open_image, upright

_MAX_NAMED = 10
_ENDINGS = (*formats.TORCHVISION_ENDINGS, *formats.PHONE_ENDINGS, ".gif")


class MaskHandling(Transforming):
    """For datasets and streams whose targets may be masks. The arguments are `VisionDataset`'s.

    Attributes:
        masks_are_tensors: Whether masks are always `tv_tensors.Mask`, as `wrap_dataset_for_transforms_v2` makes them.
    """

    masks_are_tensors = False

    def apply_transforms(self, image: Any, target: Any) -> tuple[Any, Any]:
        """As `VisionDataset`'s. Masks in `target` are turned upright like `image`, and marked as masks for v2."""
        target = tuple(map(self._prepared, target)) if type(target) is tuple else self._prepared(target)
        return super().apply_transforms(image, target)

    def _prepared(self, target: Any) -> Any:
        if not isinstance(target, Image.Image):
            return target
        mask = upright(target) if self.apply_exif_orientation else target
        # v2 would take a PIL mask for a second image, and blend its classes.
        v2 = loaded("torchvision.transforms.v2")
        if self.masks_are_tensors or (v2 and isinstance(self.transforms, v2.Transform)):
            return require("torchvision.tv_tensors").Mask(mask)
        return mask


class MaskedDataset(MaskHandling, VisionDataset):
    """The base of datasets whose targets may be masks. Its arguments are `VisionDataset`'s."""


class SegmentationImageFolder(MaskedDataset):
    """Images with a mask each, as `root/images/**/name.jpg` and `root/masks/**/name.png`. A sample is (image, mask).

    A mask holds class numbers. It comes as a PIL image, or as a `tv_tensors.Mask` if `transforms` is a v2 transform.

    Args:
        root: The folder that holds images/ and masks/; or, given `mask_root`, the folder of the images.
        mask_root: The folder of the masks.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the mask, and returns what the sample holds in its place.
        transforms: Takes an image and its mask, and returns both. It excludes the two before it.
        mask_suffix: What masks have after the shared name, such as "_mask".
        apply_exif_orientation: Whether to turn images and masks upright, each as its own EXIF tag says.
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
        self._images, self._masks = (Listing.of_paths([paths[stem] for stem in images]) for paths in (images, masks))

    @property
    def images(self) -> list[str]:
        """Each sample's image file."""
        return [path for path, _ in self._images]

    @property
    def masks(self) -> list[str]:
        """Each sample's mask file."""
        return [path for path, _ in self._masks]

    def path_at(self, index: int) -> str:
        """The path of the image at `index`, without reading its file."""
        return self._images[index][0]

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


def _by_stem(folder: PathLike) -> dict[str, str]:
    top = os.path.join(os.path.expanduser(folder), "")
    paths: dict[str, str] = {}
    for path, _ in list_files(top, {"": 0}, _ENDINGS, None, allow_empty=True):
        stem = os.path.splitext(path.removeprefix(top))[0]
        if paths.setdefault(stem, path) != path:
            raise ValueError(f"{paths[stem]} and {path} have the same name, so they cannot be paired. Remove one.")
    if not paths:
        raise FileNotFoundError(f"Found no image in {folder}. Expected root/images and root/masks, or pass mask_root.")
    return paths
