"""Draw a PNG grid of augmented samples, with their labels, and any masks or boxes."""

import argparse
import io
from pathlib import Path

from fastvision.checks import check_whole
from fastvision.cli import reporting
from fastvision.saving import write_whole

_MAX_TILES = 1024


def configure(parser: argparse.ArgumentParser) -> None:
    reporting.add_data_options(parser, "; or your own dataset as module:name, by default with its own transforms")
    parser.add_argument("--recipe", "--transform", help=reporting.RECIPE_HELP)
    parser.add_argument("--samples", type=int, default=16, help=f"tiles, up to {_MAX_TILES} (default: 16)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the images and the parameters")
    parser.add_argument("-o", "--output", type=Path, default=Path("preview.png"), help="default: preview.png")
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")


def run(options: argparse.Namespace) -> None:
    from fastvision.tools.previewing import preview

    check_whole("--samples", options.samples, 1, _MAX_TILES)
    check_whole("--seed", options.seed, 0, 2**31)
    reporting.check_new(options.output, ".png", options.overwrite)
    grid, tiles = preview(options.path, options.recipe, options.samples, options.seed)
    grid.save(file := io.BytesIO(), "PNG", compress_level=1)
    write_whole(options.output, file.getbuffer())
    result = {"output": str(options.output), "tiles": tiles}
    reporting.report(result, options.json, lambda _: print(f"Drew {len(tiles)} tiles in {options.output}"))
