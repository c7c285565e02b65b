"""Timing recipes."""

import multiprocessing
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import median

from fastvision.recipes import config, running
from fastvision.recipes.suggestions import unknown


def measure(file: Path, names: Sequence[str] | None, dataset_path: str | None) -> dict[str, dict[str, float]]:
    """Each recipe's median `images_per_second` and `data_wait_share`, without its first logged row if it has more.

    Args:
        file: A YAML file of recipes.
        names: Those to run. By default all of the file's.
        dataset_path: Data to use in place of their own.
    """
    known = config.read_yaml(file)
    for name in names or ():
        if name not in known:
            raise unknown("benchmark", name, known)
    overrides = {"training": True, "validation": False} | ({"dataset_path": dataset_path} if dataset_path else {})
    chosen = {name: config.load(name, file, overrides) for name in names or known}
    results = {}
    for name, settings in chosen.items():
        # A new process for each, as torch and TensorFlow can crash in one.
        with (
            tempfile.TemporaryDirectory(prefix="fastvision-") as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            rows = pool.submit(running.run, replace(settings, output_dir=folder)).result()
        warm = rows[1:] or rows
        results[name] = {key: median(row[key] for row in warm) for key in ("images_per_second", "data_wait_share")}
    return results
