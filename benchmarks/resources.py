"""Start-up time, and memory over epochs: python -m benchmarks.resources FOLDER"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import psutil

import fastvision
from benchmarks.harness import read_jpegs
from fastvision.cli.reporting import print_table
from fastvision.tools.bench.contenders import BATCH, image_folder
from fastvision.tools.bench.files import write_unseen_copies

FIRST_BATCH = """
import fastvision
from fastvision import transforms as T
steps = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.{convert}(), T.Normalize(0.5, 0.25)])
next(iter(fastvision.loaders.Loader(fastvision.datasets.ImageFolder(sys.argv[1], steps), 64, True)))
"""
STARTS = {
    "import fastvision": ("", "import fastvision"),
    "import to first batch, NumPy": ("", FIRST_BATCH.format(convert="ToArray")),
    "import to first batch, torch already imported": ("import torch", FIRST_BATCH.format(convert="ToTensor")),
    "import to first batch, with torch's import": ("", FIRST_BATCH.format(convert="ToTensor")),
}


COLD_STARTS = {"the usual kernels": "", "with RandAugment": "T.RandAugment(), "}


def cold_seconds(extra_step: str, folder: Path) -> float:
    """To the first batch, with torch imported and no compiled kernel."""
    code = FIRST_BATCH.format(convert="ToTensor").replace("T.ToTensor()", f"{extra_step}T.ToTensor()")
    with tempfile.TemporaryDirectory() as cache:
        return run_seconds("import torch", code, folder, {"NUMBA_CACHE_DIR": cache})


def run_seconds(setup: str, code: str, folder: Path, variables: dict[str, str]) -> float:
    script = f"import sys, time\n{setup}\nstart = time.perf_counter()\n{code}\nprint(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", script, folder], env=os.environ | variables))


def seconds(setup: str, code: str, folder: Path) -> float:
    runs = [run_seconds(setup, code, folder, {}) for _ in range(6)]
    return median(runs[1:])  # the first may compile the kernels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=2048)
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = write_unseen_copies(read_jpegs(options.folder, options.images), options.images, Path(temporary))
        print_table(["Start", "seconds"], [[name, f"{seconds(*STARTS[name], folder):.3f}"] for name in STARTS])
        cold = {name: median(cold_seconds(step, folder) for _ in range(3)) for name, step in COLD_STARTS.items()}
        print_table(["Cold start", "seconds"], [[name, f"{taken:.1f}"] for name, taken in cold.items()])

        loader = fastvision.loaders.Loader(image_folder(fastvision, folder, "train"), BATCH, shuffle=True)
        rows = []
        for epoch in range(1, options.epochs + 1):
            peak = max(psutil.Process().memory_info().rss for _ in loader)
            rows.append([epoch, peak >> 20, f"{fastvision.image.arena.shared_arena().used_bytes / 2**20:.1f}"])
        print_table(["Epoch", "peak resident MB", "of which index"], [*rows[:2], *rows[4::5]])


if __name__ == "__main__":
    main()
