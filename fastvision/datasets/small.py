"""MNIST, Fashion-MNIST and CIFAR from their published files, without torch."""

import gzip
import math
import pickle
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from fastvision.datasets.vision import PathLike, Transform, VisionDataset
from fastvision.image import arrays
from fastvision.image.limits import MAX_RECORD_BYTES


class _Arrays(VisionDataset):
    data: np.ndarray
    targets: list[int]

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.apply_transforms(arrays.image_over(self.data[index]), self.targets[index])


class IdxDataset(_Arrays):
    """MNIST or Fashion-MNIST from the published files, without torch. A sample is (grey image, class index).

    Args:
        root: The folder that holds the files, compressed or not; or under which torchvision's download put them.
        train: The training split if True, and otherwise the test split.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the class index, and returns what the sample holds in its place.
    """

    def __init__(
        self,
        root: PathLike,
        train: bool = True,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        folder, part = Path(root).expanduser(), "train" if train else "t10k"
        self.data, labels = _read(folder, f"{part}-images-idx3-ubyte", 3), _read(folder, f"{part}-labels-idx1-ubyte", 1)
        if len(labels) != len(self.data):
            raise OSError(f"{root} has {len(self.data)} {part} images but {len(labels)} labels. Download it again.")
        self.targets = labels.tolist()
        self.classes = [str(label) for label in range(max(self.targets) + 1)]


def _read(folder: Path, name: str, axes: int) -> np.ndarray:
    patterns = [place + name + ending for place in ("", "raw/", "*/raw/") for ending in ("", ".gz")]
    found = sorted(path for pattern in patterns for path in folder.glob(pattern))
    if len({path.parent for path in found}) != 1:
        places = (
            f"it is in {found[0].parent} and {found[-1].parent}; name one" if found else "download the dataset there"
        )
        raise FileNotFoundError(f"Need one {name} or {name}.gz in {folder}: {places}.")
    try:
        with (gzip.open if found[0].suffix == ".gz" else open)(found[0], "rb") as file:
            magic, *shape = np.frombuffer(file.read(4 + 4 * axes), ">u4").tolist()
            if magic != 0x800 + axes or not 0 < math.prod(shape) <= MAX_RECORD_BYTES:
                raise ValueError("its header is not that of an IDX file under 2 GiB")
            return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise OSError(f"Cannot read {found[0]}: {error}. Download it again.") from None


class CifarDataset(_Arrays):
    """CIFAR from its unpacked Python version, without torch. A sample is (image, class index).

    Args:
        root: The folder that holds the files, or their folder.
        train: The training split if True, and otherwise the test split.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        fine: CIFAR-100 if True, and otherwise CIFAR-10.
    """

    def __init__(
        self, root: PathLike, train: bool = True, transform: Transform | None = None, *, fine: bool = False
    ) -> None:
        super().__init__(root, transform=transform)
        prefix, meta = ("fine_", "meta") if fine else ("", "batches.meta")
        found = [path for pattern in (meta, f"*/{meta}") for path in Path(root).expanduser().glob(pattern)]
        if not found:
            raise FileNotFoundError(f"Found no file {meta} in {root}. Unpack CIFAR's Python version there.")
        training, testing = (
            (["train"], ["test"]) if fine else ([f"data_batch_{n}" for n in range(1, 6)], ["test_batch"])
        )
        batches = [_unpickled(found[0].with_name(name)) for name in (training if train else testing)]
        planes = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
        self.data = np.ascontiguousarray(planes.transpose(0, 2, 3, 1))
        self.targets = [label for batch in batches for label in batch[f"{prefix}labels"]]
        self.classes = _unpickled(found[0])[f"{prefix}label_names"]


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("numpy") or name not in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            raise pickle.UnpicklingError(f"it would call {module}.{name}")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def _unpickled(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return _ArraysOnly(file, encoding="latin1").load()
    except (pickle.UnpicklingError, EOFError, ValueError) as error:
        raise OSError(f"Cannot read {path}: {error}. Download it again.") from None
