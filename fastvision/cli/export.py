"""Export a trained run: a SavedModel for TF Serving, or a torch.export program."""

import argparse
import warnings
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.add_argument("run", type=Path, help="the --output-dir of `fastvision train`")
    parser.add_argument("--output-dir", type=Path, help="gets a new numbered folder (default: RUN/export)")
    parser.add_argument("--checkpoint", type=Path, help="default: the run's best, or its latest if it has none")


def run(options: argparse.Namespace) -> None:
    """Exports the run that the parsed `options` name, and says what the export takes."""
    from fastvision.recipes import exporting
    from fastvision.recipes.formats import SAVED_MODEL_FORMATS
    from fastvision.recipes.runs import Run

    trained = Run.read(options.run)
    checkpoint = trained.chosen_checkpoint(options.checkpoint)
    target = exporting.export(trained, checkpoint, options.output_dir or options.run / "export")
    print(f"Exported {checkpoint} to {target}")
    turns_upright = trained.config.apply_exif_orientation
    if trained.config.framework == "torch":
        first_step = " The first is to turn photos upright, as PIL.ImageOps.exif_transpose does." * bool(turns_upright)
        print(f"It takes tensors, and model.json has the steps that make them from images.{first_step}")
        return
    print(
        f"It reads {', '.join(SAVED_MODEL_FORMATS)} files{', and turns photos upright' if turns_upright else ''}. "
        "It cannot read others, such as HEIC, AVIF, TIFF and PPM."
    )
    if unreadable := exporting.unreadable_formats(trained):
        warnings.warn(
            f"The run's data has files that the export cannot read: {', '.join(unreadable)}. "
            "Convert such files before sending them, or use `fastvision predict`.",
            stacklevel=1,
        )
