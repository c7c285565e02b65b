"""What the commands for a user's own data share: their options, and their output."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fastvision.tools.pipelines import RECIPES

FOUND_A_FAULT = 3
RECIPE_HELP = f"{', '.join(RECIPES)}, or your own transform as module:name or file.py:name (default: train)"

_MAX_LISTED = 10


def add_data_options(parser: argparse.ArgumentParser, path_help: str = "", **path_options: Any) -> None:
    kinds = "a folder of classes, a folder with train/ and val/ or with images/ and masks/, shards, or a pack"
    parser.add_argument("path", help=kinds + path_help, **path_options)
    parser.add_argument("--json", action="store_true", help="print the whole result as JSON")


def check_new(path: Path, ending: str, may_overwrite: bool) -> None:
    """Before the work, so that none is lost."""
    if path.suffix.lower() != ending:
        raise ValueError(f"{path} will be {ending[1:].upper()}, so its name must end in {ending}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} for {path.name}")
    if path.exists() and not may_overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite.")


def report(result: Any, as_json: bool, show: Callable[[Any], None]) -> None:
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        show(result)
    if isinstance(result, dict) and result.get("passed") is False:
        sys.exit(FOUND_A_FAULT)


def printable(value: Any) -> str:
    """A file's name may hold anything, also what a terminal would obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(value))


def print_list(title: str, lines: Sequence[Any]) -> None:
    if lines:
        print(f"\n{title}", *(f"  {printable(line)}" for line in lines[:_MAX_LISTED]), sep="\n")
    if len(lines) > _MAX_LISTED:
        print(f"  and {len(lines) - _MAX_LISTED} more, which --json lists")


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Aligned, and valid Markdown."""
    cells = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in (cells[0], ["-" * width for width in widths], *cells[1:]):
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")
    print(flush=True)
