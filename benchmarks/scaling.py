"""The loader on more cores, through tf.data, and its hold on the GIL: python -m benchmarks.scaling FOLDER"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import xxhash

import fastvision
from benchmarks.harness import measure, read_jpegs
from fastvision.cli.reporting import print_table
from fastvision.image import _native, jpeg
from fastvision.image.kernels.compiling import Kernel
from fastvision.tools.bench.contenders import BATCH, CONTENDERS, Contender, Epoch, files_in, image_folder, images_of
from fastvision.tools.bench.files import write_unseen_copies
from fastvision.tools.pipelines import MEAN, STD, pipeline


def on_cpus(folder: Path, recipe: str, cores: int, count: int, **options: Any) -> Epoch:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-count:])
    return images_of(fastvision.loaders.Loader(image_folder(fastvision, folder, recipe), BATCH, True, **options))


class OwnDataset:
    """What a user would write in place of ImageFolder."""

    def __init__(self, folder: Path, recipe: str) -> None:
        self.paths, self.transform = files_in(folder), pipeline(fastvision.transforms, recipe)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(fastvision.image.open_image(self.paths[index])), 0


def with_own_dataset(folder: Path, recipe: str, cores: int) -> Epoch:
    import torch  # noqa: F401  # as such a program has, which makes transforms draw from torch's generator

    return images_of(fastvision.loaders.Loader(OwnDataset(folder, recipe), BATCH, shuffle=True))


def with_arrays(folder: Path, recipe: str, cores: int, as_tf_dataset: bool) -> Epoch:
    T = fastvision.transforms
    dataset = fastvision.datasets.ImageFolder(folder, pipeline(T, recipe, [T.ToArray(), T.Normalize(MEAN, STD)]))
    loader = fastvision.loaders.Loader(dataset, BATCH, shuffle=True)
    return images_of(loader.to_tf_dataset() if as_tf_dataset else loader)


def microseconds_with_the_gil(folder: Path) -> tuple[float, float]:
    """A sample's time in one thread, and what is left of it without the calls that release the GIL."""
    released = 0.0

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            nonlocal released
            start = time.perf_counter()
            result = function(*arguments, **options)
            released += time.perf_counter() - start
            return result

        return call

    releasing = {_native: "read_file", xxhash: "xxh3_128_digest", jpeg.simplejpeg: "decode_jpeg", Kernel: "__call__"}
    for module, name in releasing.items():
        setattr(module, name, timed(getattr(module, name)))
    loader, times = fastvision.loaders.Loader(image_folder(fastvision, folder, "train"), BATCH, num_workers=0), []
    for _ in range(6):
        released, start = 0.0, time.perf_counter()
        count = sum(len(labels) for _, labels in loader)
        times.append([1e6 * (time.perf_counter() - start - part) / count for part in (0, released)])
    whole, holding = map(median, zip(*times[1:], strict=True))
    return whole, holding


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batches", type=int, default=16, help="in an epoch for each core")
    parser.add_argument("--cores-only", action="store_true", help="leave out all but the default Loader")
    options = parser.parse_args()
    files, cpus = read_jpegs(options.folder, 1000), sorted(os.sched_getaffinity(0))
    builders = {f"{count} core(s)": partial(on_cpus, count=count) for count in sorted({1, 2, len(cpus)})}
    builders["all cores, own dataset"] = with_own_dataset
    if not options.cores_only:
        builders["all cores, processes"] = partial(on_cpus, count=len(cpus), worker_type="processes")
        builders["all cores, NumPy batches"] = partial(with_arrays, as_tf_dataset=False)
        builders["all cores, to_tf_dataset()"] = partial(with_arrays, as_tf_dataset=True)
    contenders = {name: Contender(build, tuned_peer=False) for name, build in builders.items()}
    if not options.cores_only:
        contenders["all cores, tuned tf.data"] = CONTENDERS["tf.data"]
    rates = measure(contenders, files, "train", cpus, options.batches * BATCH * len(cpus), options.rounds)
    later = {name: epochs[1] for name, epochs in rates.items()}
    rows = [[name, f"{rate:.0f}", f"{rate / later['1 core(s)']:.2f}x"] for name, rate in later.items()]
    print_table(["Later epochs", "images/s", "of 1 core"], rows)
    with tempfile.TemporaryDirectory() as temporary:
        whole, holding = microseconds_with_the_gil(write_unseen_copies(files, 1024, Path(temporary)))
    print(f"A sample takes {whole:.0f} us, and holds the GIL for {holding:.0f}.")


if __name__ == "__main__":
    main()
