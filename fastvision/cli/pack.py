"""Store a dataset in a few large files that open at once and are fast from the first epoch."""

import argparse
from pathlib import Path

from fastvision.cli import reporting


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.add_argument("source", help=reporting.DATA_HELP)
    parser.add_argument("path", type=Path, help="the folder to write; with several splits, a folder in it for each")
    reporting.add_layout_option(parser)
    reporting.add_orientation_option(parser)
    parser.add_argument("--max-side", type=int, help="shrink larger images to this (default: keep every byte)")
    parser.add_argument("--quality", type=int, help="re-encode as JPEG at this quality, 1 to 100")
    parser.add_argument(
        "--transcode",
        action="store_true",
        help="store progressive JPEG, PNG, WebP and TIFF in a form that decodes fast, with identical pixels",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace a pack at that path, once the new one is whole"
    )
    parser.add_argument("--workers", type=int, help="threads (default: one for each CPU)")


def run(options: argparse.Namespace) -> None:
    """Packs each split, as the parsed `options` say."""
    from fastvision.datasets import pack, read_layout
    from fastvision.datasets.packing import check_destinations

    splits = read_layout(options.source, options.layout).open(apply_exif_orientation=options.apply_exif_orientation)
    root = options.path.expanduser()
    folders = {name: root if len(splits) == 1 else root / name for name in splits}
    check_destinations(root, list(folders.values()), options.overwrite)
    settings = {name: getattr(options, name) for name in ("max_side", "quality", "transcode", "overwrite")}
    for name, folder in folders.items():
        packed = pack(splits[name], folder, num_workers=options.workers, **settings)
        megabytes = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
        classes = f" in {len(packed.classes)} classes" if packed.classes else ""
        print(f"Packed {len(packed)} images{classes}, {megabytes:.1f} MB, in {folder}")
