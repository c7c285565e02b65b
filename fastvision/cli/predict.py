"""Classify images with a trained run, and write a row for each to a CSV file or a workbook."""

import argparse
import sys
from pathlib import Path

from fastvision.checks import check_whole
from fastvision.cli import reporting


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.add_argument("run", type=Path, help="the --output-dir of `fastvision train`")
    parser.add_argument("images", nargs="+", help="image files, or folders to search at any depth")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("predictions.csv"), help="a .csv or .xlsx file (default: %(default)s)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    parser.add_argument("--checkpoint", type=Path, help="default: the run's best, or its latest if it has none")
    parser.add_argument("--batch-size", type=int, help="default: what suits the device")
    reporting.add_orientation_option(parser, default="as the run did")


def run(options: argparse.Namespace) -> None:
    """Writes the predictions that the parsed `options` ask for, and lists the files that could not be read."""
    from fastvision.recipes import predicting
    from fastvision.recipes.runs import Run

    if options.batch_size is not None:
        check_whole("--batch-size", options.batch_size, 1)
    ending = ".xlsx" if options.output.suffix.lower() == ".xlsx" else ".csv"
    reporting.check_new(options.output, ending, options.overwrite)
    trained = Run.read(options.run)
    checkpoint = trained.chosen_checkpoint(options.checkpoint)
    predictions, errors = predicting.predict(
        trained, checkpoint, options.images, options.batch_size, options.apply_exif_orientation
    )
    for path, error in errors.items():
        print(reporting.printable(error if path in error else f"Cannot read {path}: {error}"), file=sys.stderr)
    if not predictions:
        raise OSError(f"None of the {len(errors)} file(s) could be read")
    predicting.save(predictions, options.output)
    left_out = f" {len(errors)} file(s) could not be read, and have no row." if errors else ""
    print(f"Wrote {len(predictions)} prediction(s) of {checkpoint} to {options.output}.{left_out}")
