"""Finding MNIST and CIFAR, and fetching them through torchvision."""

import fcntl
import importlib.util
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class _Published(NamedTuple):
    name: str  # of torchvision's class
    folder: str  # that torchvision makes
    last_file: str  # that it writes
    page: str


_IDX = "t10k-labels-idx1-ubyte*"
_CIFAR_PAGE = "https://www.cs.toronto.edu/~kriz/cifar.html (the Python version, unpacked)"
_PUBLISHED = {
    "mnist": _Published("MNIST", "MNIST", _IDX, "https://github.com/cvdfoundation/mnist"),
    "fashion_mnist": _Published(
        "FashionMNIST", "FashionMNIST", _IDX, "https://github.com/zalandoresearch/fashion-mnist"
    ),
    "cifar10": _Published("CIFAR10", "cifar-10-batches-py", "batches.meta", _CIFAR_PAGE),
    "cifar100": _Published("CIFAR100", "cifar-100-python", "meta", _CIFAR_PAGE),
}
_DOWNLOAD = "import sys, torchvision; getattr(torchvision.datasets, sys.argv[1])(sys.argv[2], download=True)"


def fetched(dataset: str, root: Path) -> Path:
    """The folder with a published dataset's files, which are downloaded if they are not there yet.

    Args:
        dataset: "mnist", "fashion_mnist", "cifar10" or "cifar100".
        root: Where the files are, or are to go. It may hold several of these datasets.
    """
    published = _PUBLISHED[dataset]
    if folder := _find(published, root):
        return folder
    remedy = f"Download it from {published.page} into {root}, or pass its folder as --dataset-path."
    if not importlib.util.find_spec("torchvision"):
        raise FileNotFoundError(f"{published.name} is not in {root}, and torchvision is not installed. {remedy}")
    root.mkdir(parents=True, exist_ok=True)
    with (root / ".download-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # under torchrun or srun, every rank gets here
        print(f"Downloading {published.name} into {root}", flush=True)
        # In a process of its own, as torchvision can crash one that also has TensorFlow.
        command = [sys.executable, "-P", "-c", _DOWNLOAD, published.name, str(root)]
        process = subprocess.run(command, stderr=subprocess.PIPE, text=True, errors="replace")
    if process.returncode or not (folder := _find(published, root)):
        cause = process.stderr.strip().rpartition("\n")[2]
        raise FileNotFoundError(f"torchvision could not download {published.name} ({cause}). {remedy}")
    return folder


def _find(published: _Published, root: Path) -> Path | None:
    """MNIST and Fashion-MNIST have the same file names, so only a folder's name tells them apart."""
    others = {other.folder for other in _PUBLISHED.values()} - {published.folder}
    for place in (f"{published.folder}/raw/", f"{published.folder}/", "", "*/", "*/raw/"):
        paths = root.glob(place + published.last_file)
        folders = sorted({path.parent for path in paths if path.relative_to(root).parts[0] not in others})
        if len(folders) > 1:
            raise ValueError(f"{published.name} may be in {folders[0]} or {folders[1]}. Pass one as --dataset-path.")
        if folders:
            return folders[0]
    return None
