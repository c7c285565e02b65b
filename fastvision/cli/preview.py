"""Draw a PNG grid of augmented samples, with their labels, and any masks or boxes."""

import argparse
import io
from pathlib import Path

from fastvision.checks import check_whole
from fastvision.cli import reporting
from fastvision.saving import write_whole
from fastvision.tools.importing import is_reference

_MAX_TILES = 1024


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    reporting.add_data_options(parser, "; or your own dataset as module:name, by default with its own transforms")
    parser.add_argument("--recipe", "--transform", help=reporting.RECIPE_HELP)
    parser.add_argument("--samples", type=int, default=16, help=f"tiles, up to {_MAX_TILES} (default: 16)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the images and the parameters")
    parser.add_argument("-o", "--output", type=Path, default=Path("preview.png"), help="default: preview.png")
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")


def run(options: argparse.Namespace) -> None:
    """Draws the grid, as the parsed `options` say."""
    from fastvision.tools.previewing import open_source, preview

    check_whole("--samples", options.samples, 1, _MAX_TILES)
    check_whole("--seed", options.seed, 0, 2**31)
    reporting.check_new(options.output, ".png", options.overwrite)
    dataset = open_source(options.path, options.layout)
    pipeline = options.recipe or (None if is_reference(options.path) else "train")
    grid, tiles = preview(dataset, pipeline, options.samples, options.seed, options.apply_exif_orientation)
    grid.save(file := io.BytesIO(), "PNG", compress_level=1)
    write_whole(options.output, file.getbuffer())
    result = {"output": str(options.output), "tiles": tiles}
    reporting.report(result, options.json, lambda _: print(f"Drew {len(tiles)} tiles in {options.output}"))
