"""Find damaged, unusual and duplicate files, and classes that differ between training and validation."""

import argparse
import warnings
from typing import Any

from fastvision.cli import reporting

_MAX_CLASSES = 20


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    reporting.add_data_options(parser)
    parser.epilog = "It changes no file. The exit status is 3 if it found a fault, and 0 if there are only notes."


def run(options: argparse.Namespace) -> None:
    """Checks the data, as the parsed `options` say."""
    from fastvision.datasets import read_layout
    from fastvision.tools.checking import check

    with warnings.catch_warnings(action="ignore"):  # what is left out is among the notes
        layout = read_layout(options.path, options.layout)
    reporting.report(check(layout, options.apply_exif_orientation), options.json, _show)


def _show(result: dict[str, Any]) -> None:
    from fastvision.tools.checking import FAULTS, NOTES

    counts = list(result["class_counts"].values())
    names = sorted(set().union(*counts), key=lambda name: (-counts[0].get(name, 0), name))
    rows = [[name, *(split.get(name, 0) for split in counts)] for name in names]
    if len(rows) > _MAX_CLASSES:
        rows[_MAX_CLASSES // 2 : -_MAX_CLASSES // 2] = [["..."] * len(rows[0])]
    reporting.print_table(
        [f"{len(names)} classes" if names else "no classes", *result["images"]],
        [*rows, ["all files", *result["images"].values()]],
    )
    for level, remedies in (("Fault", FAULTS), ("Note", NOTES)):
        for kind, found in result[f"{level.lower()}s"].items():
            lines = [" = ".join(entry) if isinstance(entry, list) else entry for entry in found]
            reporting.print_list(f"{level}: {kind.replace('_', ' ')} ({len(found)}). {remedies[kind]}", lines)
    print("\nFound no fault." if result["passed"] else "\nFound faults.")
