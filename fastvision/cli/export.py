"""Export a trained run: a SavedModel for TF Serving, or a torch.export program."""

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="the --output-dir of `fastvision train`")
    parser.add_argument("--output-dir", type=Path, help="gets a new numbered folder (default: RUN/export)")
    parser.add_argument("--checkpoint", type=Path, help="default: the run's latest")


def run(options: argparse.Namespace) -> None:
    from fastvision.recipes.exporting import export

    print(f"Exported to {export(options.run, options.output_dir, options.checkpoint)}")
