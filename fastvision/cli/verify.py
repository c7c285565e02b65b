"""Compare our pixels, random draws and labels with torchvision's, on your files and from the same seed."""

import argparse
from typing import Any

from fastvision.checks import check_whole
from fastvision.cli import reporting


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds the command's options to its `parser`."""
    reporting.add_data_options(parser)
    parser.add_argument("--recipe", "--transform", default="train", help=reporting.RECIPE_HELP)
    parser.add_argument("--samples", type=int, default=500, help="how many images to compare (default: 500)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the images and the parameters")
    parser.add_argument("--device", help="a GPU, such as cuda, whose pixels must also be the CPU's")
    parser.epilog = (
        "The exit status is 3 if a label or a draw differs, a file fails, or pixels are outside the contract."
    )


def run(options: argparse.Namespace) -> None:
    """Compares as the `options` say, and reports."""
    from fastvision.datasets import read_layout
    from fastvision.tools.verifying import verify

    check_whole("--samples", options.samples, 1)
    check_whole("--seed", options.seed, 0, 2**31)
    split = read_layout(options.path, options.layout).training
    dataset = split.open(apply_exif_orientation=options.apply_exif_orientation)
    result = verify(dataset, options.recipe, options.samples, options.seed, options.device)
    reporting.report(result, options.json, _show)


def _show(result: dict[str, Any]) -> None:
    print(
        f"Compared {result['compared']} images with torchvision's: {result['identical']} are identical. The largest "
        f"difference is {result['largest_difference']:g} levels of 255, and the mean {result['mean_difference']:.4f}."
    )
    if result["rendered_on_device"]:
        print(f"The device rendered {result['rendered_on_device']} of them too.")
    outside = [
        f"{row['file']}: up to {row['largest']:g}, mean {row['mean']:g}" for row in result["outside_the_contract"]
    ]
    reporting.print_list("Outside the pixel contract (16-bit grey is on purpose: torchvision clips it):", outside)
    reporting.print_list("Drew other random numbers than torchvision:", result["draw_differences"])
    reporting.print_list("The device gave other pixels than the CPU:", result["device_differences"])
    reporting.print_list("Could not be compared:", result["failures"])
    reporting.print_list("Labels differ (we skip clutter, such as .ipynb_checkpoints):", result["label_differences"])
    print("\nPixels, random draws and labels agree." if result["passed"] else "\nFound differences.")
