"""Run the named training benchmarks of a YAML file."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from fastvision.train.recipes import config


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--spec", type=Path, required=True, help="named configurations, as for `fastvision train`")
    parser.add_argument("--benchmark", action="append", help="one of its names; may be repeated (default: all)")
    parser.add_argument("--dataset-path", help="for those that need data")


def run(options: argparse.Namespace) -> None:
    from fastvision.train.recipes import running

    known = config.read_yaml(options.spec)
    if wrong := next((name for name in options.benchmark or () if name not in known), None):
        raise config.unknown("benchmark", wrong, known)
    overrides = {"training": True, "validation": False} | (
        {"dataset_path": options.dataset_path} if options.dataset_path else {}
    )
    results = {}
    for name, settings in {
        name: config.load(name, options.spec, overrides) for name in options.benchmark or known
    }.items():
        with tempfile.TemporaryDirectory(prefix="fastvision-") as settings.output_dir:
            rows = running.run(settings)
        results[name] = [
            median(row[key] for row in rows[1:] or rows) for key in ("images_per_second", "data_wait_share")
        ]  # the first warms up
    print("\n| benchmark | images/s | waiting for data |\n| --- | --- | --- |")
    for name, (rate, waiting) in results.items():
        print(f"| {name} | {rate:.1f} | {waiting:.0%} |")
