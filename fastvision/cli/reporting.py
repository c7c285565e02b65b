"""What the commands for a user's own data share: their options, and their output."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fastvision.tools.pipelines import RECIPES

FOUND_A_FAULT = 3
DATA_HELP = "a folder of classes, of splits, of images/ and masks/ or just of images; shards; or a pack"
RECIPE_HELP = f"{', '.join(RECIPES)}, or your own transform as module:name or file.py:name (default: train)"

_MAX_LISTED = 10


def add_data_options(parser: argparse.ArgumentParser, path_help: str = "", **path_options: Any) -> None:
    """Adds the data's `path`, the options for reading it, and `--json`.

    Args:
        parser: The command's.
        path_help: What else the path may be, to follow the usual kinds.
        path_options: More arguments for the path's `add_argument`.
    """
    parser.add_argument("path", help=DATA_HELP + path_help, **path_options)
    add_layout_option(parser)
    add_orientation_option(parser)
    parser.add_argument("--json", action="store_true", help="print the whole result as JSON")


def add_layout_option(parser: argparse.ArgumentParser) -> None:
    """Adds `--layout` to `parser`. Its value is the second argument of `datasets.read_layout`."""
    parser.add_argument(
        "--layout",
        choices=("auto", "classes", "flat"),
        default="auto",
        help="settles an ambiguous folder: its subfolders are the classes, or its images have no labels",
    )


def add_orientation_option(parser: argparse.ArgumentParser, default: str = "no, or what a pack says") -> None:
    """Adds `--apply-exif-orientation` and `--no-apply-exif-orientation`. With neither, the value is None.

    Args:
        parser: The command's.
        default: What the help says happens with neither.
    """
    parser.add_argument(
        "--apply-exif-orientation",
        action=argparse.BooleanOptionalAction,
        help=f"turn photographs upright, as their EXIF tag says (default: {default})",
    )


def check_new(path: Path, ending: str, may_overwrite: bool) -> None:
    """Raises unless an output file can be made. Call it before the work, so that none is lost.

    Args:
        path: The file.
        ending: What its name must end in, such as ".png".
        may_overwrite: Whether it may exist.
    """
    if path.suffix.lower() != ending:
        raise ValueError(f"{path} will be {ending[1:].upper()}, so its name must end in {ending}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} for {path.name}")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"Cannot write in the folder of {path.absolute()}. Choose another one.")
    if path.exists() and not may_overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite.")


def report(result: Any, as_json: bool, show: Callable[[Any], None]) -> None:
    """Prints a command's result, and exits with status 3 if its "passed" is False.

    Args:
        result: What JSON can hold.
        as_json: Whether to print all of it as JSON.
        show: Otherwise prints it for a reader.
    """
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        show(result)
    if isinstance(result, dict) and result.get("passed") is False:
        sys.exit(FOUND_A_FAULT)


def printable(value: Any) -> str:
    """`value` as text with its control characters escaped: a file's name may hold what a terminal would obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(value))


def print_list(title: str, lines: Sequence[Any]) -> None:
    """Prints the first few `lines` under `title`, or nothing if there are none."""
    if lines:
        print(f"\n{title}", *(f"  {printable(line)}" for line in lines[:_MAX_LISTED]), sep="\n")
    if len(lines) > _MAX_LISTED:
        print(f"  and {len(lines) - _MAX_LISTED} more, which --json lists")


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Prints `rows` under `header`, aligned and as valid Markdown."""
    cells = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in (cells[0], ["-" * width for width in widths], *cells[1:]):
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")
    print(flush=True)
