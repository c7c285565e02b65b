"""Store a dataset in a few large files that open at once and are fast from the first epoch."""

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a folder of classes, a folder with images/ and masks/, shards, or a pack")
    parser.add_argument("path", type=Path, help="the folder to write")
    parser.add_argument("--max-side", type=int, help="shrink larger images to this (default: keep every byte)")
    parser.add_argument("--quality", type=int, help="re-encode as JPEG at this quality, 1 to 100")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace a pack at that path, once the new one is whole"
    )
    parser.add_argument("--workers", type=int, help="threads (default: one for each CPU)")


def run(options: argparse.Namespace) -> None:
    from fastvision.datasets import pack
    from fastvision.datasets.opening import open_dataset

    settings = {name: getattr(options, name) for name in ("max_side", "quality", "overwrite")}
    packed = pack(open_dataset(options.source), options.path, num_workers=options.workers, **settings)
    megabytes = sum(path.stat().st_size for path in options.path.expanduser().iterdir()) / 1e6
    print(f"Packed {len(packed)} images, {megabytes:.1f} MB, in {options.path}")
