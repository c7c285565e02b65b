"""Loading and training on a GPU, with few cores: python -m benchmarks.gpu FOLDER [--only PART_OF_A_NAME ...]

It times copies of the folder's JPEG files in batches of 256. Each number of cores gets its own pinned process.
A rate leaves out an epoch's first batches, during which workers start and memory is pinned.
"""

import argparse
import functools
import importlib.util
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import islice, repeat
from pathlib import Path
from statistics import median
from typing import Any

import fastvision
from benchmarks.harness import read_jpegs
from fastvision import cores
from fastvision.tools.bench import gpu_contenders
from fastvision.tools.bench.contenders import files_in, image_folder
from fastvision.tools.bench.files import write_unseen_copies
from fastvision.tools.bench.gpu_contenders import GPU_BATCH
from fastvision.tools.bench.processes import PinnedProcess

COPIES, LINKS = 96 * GPU_BATCH, 4  # the long epoch holds each copy this many times
WARM_BATCHES, STEPS, ROUNDS = 16, 40, 3
FAILED = "failed"


def rate(batches: Iterable[Any], count: int | None = None, step: Callable[[Any], object] = id) -> float:
    """Samples a second, over `count` batches or all of them, with the GPU's work on them."""
    import torch

    batches = iter(batches)
    for batch in islice(batches, WARM_BATCHES):
        step(batch)
    torch.cuda.synchronize()
    start, timed = time.perf_counter(), 0
    for batch in islice(batches, count):
        step(batch)
        timed += 1
    torch.cuda.synchronize()
    return timed * GPU_BATCH / (time.perf_counter() - start)


def loader(folder: Path, pipeline: str, **options: Any) -> Any:
    dataset = image_folder(fastvision, folder, pipeline)
    return fastvision.loaders.Loader(dataset, GPU_BATCH, shuffle=True, device="cuda", **options)


@functools.cache
def index_all(root: Path) -> float:
    """The first epoch, which every other row comes after."""
    return rate(loader(root / "short", "train"))


def first_epoch(root: Path) -> str:
    return f"{index_all(root):,.0f}"


def later_epochs(pipeline: str, batches: int, root: Path) -> str:
    index_all(root)
    own = loader(root / "long", pipeline)
    rates = [rate(own, batches) for _ in range(ROUNDS)]
    return f"{median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"


def nvjpeg(root: Path) -> str:
    return f"{rate(gpu_contenders.nvjpeg_decoding(root / 'short', '', 1, 'cuda')(), STEPS):,.0f}"


def dali(pipeline: str, root: Path) -> str:
    if not (importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali")):
        return "not installed"
    threads = len(os.sched_getaffinity(0))
    return f"{rate(gpu_contenders.dali_on_gpu(root / 'short', pipeline, threads, 'cuda', True)(), STEPS):,.0f}"


def model_and_optimizer(name: str) -> tuple[Any, Any]:
    import torch
    import torchvision

    torch.backends.cudnn.benchmark = True
    model = torchvision.models.get_model(name).to("cuda", memory_format=torch.channels_last)
    return model, torch.optim.SGD(model.parameters(), 0.01, 0.9, fused=True)


def share_of_ceiling(fed: float, ceiling: float) -> str:
    return f"{fed:,.0f}: {fed / ceiling:.1%} of {ceiling:,.0f} on one repeated batch"


def plain_loop(name: str, pipeline: str, root: Path) -> str:
    import torch

    model, optimizer = model_and_optimizer(name)

    def step(batch: Any) -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(batch[0]), batch[1])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    index_all(root)
    own = loader(root / "long", pipeline, channels_last=True)
    ceiling = rate(repeat(next(iter(own))), STEPS, step)
    return share_of_ceiling(rate(own, 2 * STEPS, step), ceiling)


def through_fit(root: Path) -> str:
    import pytorch_lightning
    import torch

    class Module(pytorch_lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model, self.optimizer = model_and_optimizer("resnet18")
            self.times: list[float] = []

        def training_step(self, batch: Any, number: int) -> Any:
            if number in (WARM_BATCHES, WARM_BATCHES + 3 * STEPS):
                torch.cuda.synchronize()
                self.times.append(time.perf_counter())
            return torch.nn.functional.cross_entropy(self.model(batch[0]), batch[1])

        def configure_optimizers(self) -> Any:
            return self.optimizer

    def fitted(batches: Any) -> float:
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        module, steps = Module(), WARM_BATCHES + 3 * STEPS + 1
        fastvision.train.fit(module, batches, max_steps=steps, precision="bf16-mixed", accelerator="gpu", **quiet)
        return 3 * STEPS * GPU_BATCH / (module.times[1] - module.times[0])

    index_all(root)
    one_batch = next(iter(loader(root / "short", "train", channels_last=True)))
    ceiling = fitted(torch.utils.data.DataLoader([one_batch] * 10 * STEPS, None))
    dataset = image_folder(fastvision, root / "long", "train")
    return share_of_ceiling(fitted(fastvision.loaders.Loader(dataset, GPU_BATCH, True, channels_last=True)), ceiling)


# Each row's cores, name and measurement.
ROWS: list[tuple[int, str, Callable[[Path], str]]] = [
    (2, "Loader, first epoch", first_epoch),
    (2, "Loader", functools.partial(later_epochs, "train", 120)),
    (2, "Loader, validation", functools.partial(later_epochs, "validation", 120)),
    (2, "torchvision's nvJPEG, decoding alone", nvjpeg),
    (2, "DALI", functools.partial(dali, "train")),
    (2, "ResNet-18, plain loop", functools.partial(plain_loop, "resnet18", "train")),
    (2, "ResNet-50, plain loop", functools.partial(plain_loop, "resnet50", "train")),
    (2, "ResNet-50, plain loop, RandAugment", functools.partial(plain_loop, "resnet50", "randaugment")),
    (4, "Loader, RandAugment and RandomErasing", functools.partial(later_epochs, "randaugment", 120)),
    (4, "Loader, SimCLR's two views", functools.partial(later_epochs, "simclr", 60)),
    (4, "Loader, DINO's ten views", functools.partial(later_epochs, "dino", 32)),
    *((4, f"DALI, {name}", functools.partial(dali, name)) for name in ("randaugment", "simclr", "dino")),
    (4, "ResNet-18 through fit", through_fit),
    (8, "Loader", functools.partial(later_epochs, "train", 300)),
]


class Measurer:
    def row(self, number: int, root: Path) -> str:
        try:
            return ROWS[number][2](root)
        except Exception:  # the other rows are still worth having
            traceback.print_exc()
            return FAILED


def write_data(folder: Path, root: Path) -> None:
    write_unseen_copies(read_jpegs(folder, COPIES), COPIES, root / "short")
    (root / "long" / "images").mkdir(parents=True)
    for number, path in enumerate(files_in(root / "short") * LINKS):
        os.link(path, root / "long" / "images" / f"{number:06}.jpg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="the rows with one of these in their names")
    parser.add_argument("--cores", nargs="+", type=int, default=[2, 4, 8], help="the rows for these numbers of cores")
    options, cpus = parser.parse_args(), list(cores.divide(1)[0].cpus)
    results = []
    with tempfile.TemporaryDirectory() as root:
        write_data(options.folder, Path(root))
        print("| Case | Cores | Samples/s |\n| --- | --- | --- |")
        for count in options.cores:
            chosen = [
                (number, name)
                for number, (needed, name, _) in enumerate(ROWS)
                if needed == count <= len(cpus) and any(part in name for part in options.only)
            ]
            if chosen:
                with closing(PinnedProcess(Measurer, cpus[:count], {})) as process:
                    for number, name in chosen:
                        results.append(process.call("row", number, Path(root)))
                        print(f"| {name} | {count} | {results[-1]} |", flush=True)
    sys.exit(FAILED in results)


if __name__ == "__main__":
    main()
