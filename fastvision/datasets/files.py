"""Images without labels."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from fastvision.datasets.listing import Listing
from fastvision.datasets.vision import PathLike, Transform, VisionDataset
from fastvision.datasets.walking import Walker
from fastvision.image import formats, open_image


class ImageFiles(VisionDataset):
    """Images without labels, for predictions, embeddings or self-supervised training. A sample is (image, path).

    A folder gives every file below it that has an image's ending, HEIC and AVIF included, in sorted order. A file that
    is named is taken whatever its ending. One that cannot be read raises an OSError when its sample is loaded.

    Args:
        root_or_paths: A flat or nested folder, one file, or a list of files and folders, whose order is kept.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the path, a string, and returns what the sample holds in its place.
        apply_exif_orientation: Whether to turn photographs upright, as their EXIF tag says.
        listing_cache: A file that spares later runs from listing the folders that have not changed.
    """

    is_unlabelled = True

    def __init__(
        self,
        root_or_paths: PathLike | Iterable[PathLike],
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        *,
        apply_exif_orientation: bool = False,
        listing_cache: PathLike | None = None,
    ) -> None:
        walker = Walker(listing_cache)
        if isinstance(root_or_paths, str | os.PathLike):
            root = os.path.expanduser(root_or_paths)
            if not os.path.exists(root):
                raise FileNotFoundError(f"There is no folder or file {root}")
            self._files = Listing.of_paths(_images_in(root, walker) if os.path.isdir(root) else [root])
        else:
            root = None
            self._files = Listing.of_paths(path for given in root_or_paths for path in _expanded(given, walker))
        walker.save()
        if not self._files:
            endings = ", ".join(formats.IMAGE_ENDINGS)
            raise FileNotFoundError(f"Found no image in {root or 'the list of paths'}. Their names end in {endings}.")
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.apply_exif_orientation = apply_exif_orientation

    @property
    def paths(self) -> list[str]:
        """Each sample's path, in a new list."""
        return [path for path, _ in self._files]

    def path_at(self, index: int) -> str:
        """The path of the sample at `index`, without reading its file."""
        return self._files[index][0]

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path = self.path_at(index)
        return self.apply_transforms(open_image(path), path)


def _images_in(top: str, walker: Walker) -> Iterator[str]:
    for folder, names in sorted(walker.walk(top)):
        prefix = os.path.join(folder, "")
        yield from (prefix + name for name in names if formats.is_image_name(name))


def _expanded(given: PathLike, walker: Walker) -> Iterable[str]:
    if not isinstance(given, str | os.PathLike) or "\0" in (path := os.path.expanduser(given)):
        raise TypeError(f"root_or_paths holds {given!r:.100}, which is not a path")
    is_folder = not formats.is_image_name(path) and os.path.isdir(path)  # in this order, a long list takes no stat
    return _images_in(path, walker) if is_folder else [path]
