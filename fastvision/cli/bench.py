"""Time fastvision beside the installed peers on your files, or run the named training benchmarks of a YAML file."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from fastvision.cli import reporting
from fastvision.saving import write_whole
from fastvision.tools.pipelines import check_recipe

_BAR_LENGTH = 30


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.add_argument("path", nargs="?", help=reporting.DATA_HELP)
    reporting.add_layout_option(parser)
    parser.add_argument("--json", action="store_true", help="print the whole result as JSON")
    loading = parser.add_argument_group("loading", "It times copies of a sample of the files, in a temporary folder.")
    loading.add_argument("--recipe", "--transform", default="train", help=reporting.RECIPE_HELP)
    loading.add_argument(
        "--device", default="cpu", help="cuda delivers on a GPU, beside nvJPEG and DALI (default: cpu)"
    )
    loading.add_argument("--cores", type=int, help="default: all")
    loading.add_argument(
        "--batches", type=int, help="of 64, or 256 on a GPU, in an epoch for each core (default: up to 8)"
    )
    loading.add_argument("--rounds", type=int, default=3, help="the result is their median (default: 3)")
    loading.add_argument("--only", nargs="+", default=(), metavar="NAME", help="the peers with this in their names")
    loading.add_argument("--chart", type=Path, metavar="FILE.svg", help="also save the chart")
    loading.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    training = parser.add_argument_group("training", "The path is then the data of those that need any.")
    training.add_argument("--spec", type=Path, help="named configurations, as for `fastvision train`")
    training.add_argument("--benchmark", action="append", help="one of its names; may be repeated (default: all)")


def run(options: argparse.Namespace) -> None:
    """Runs the command with the parsed `options`."""
    if options.spec:
        if options.device != "cpu":
            raise ValueError(f"--device {options.device} is for timing loaders. Set a benchmark's device in its file.")
        with _output_to_stderr() if options.json else nullcontext():
            results = _train(options)
        return reporting.report(results, options.json, _show_training)
    if not options.path or options.benchmark:
        raise ValueError("Give the path of your images, or --spec with a file of training benchmarks")
    from fastvision.tools.bench import chart, comparing

    check_recipe(options.recipe)
    if options.chart:
        reporting.check_new(options.chart, ".svg", options.overwrite)
    timing = options.cores, options.batches, options.rounds
    result = comparing.compare(options.path, options.recipe, *timing, options.only, options.device, options.layout)
    reporting.report(result, options.json, _show_loading)
    if options.chart:
        title = f"Images/s from the second epoch: {_setting(result)}"
        rates = {name: own["later_epochs"] for name, own in result["images_per_second"].items()}
        write_whole(options.chart, chart.bar_chart(title, rates).encode())


def _setting(result: dict[str, Any]) -> str:
    device = "" if result["device"] == "cpu" else f" and {result['device']}"
    return f"{result['recipe']} pipeline, {result['cores']} core(s){device}"


def _show_loading(result: dict[str, Any]) -> None:
    print(f"{_setting(result)}, {result['images_in_an_epoch']} images an epoch\n")
    rates = result["images_per_second"]
    fastest = max(own["later_epochs"] for own in rates.values())
    rows = [
        [
            name,
            f"{own['first_epoch']:.0f}",
            f"{own['later_epochs']:.0f} ({min(own['rounds']):.0f} to {max(own['rounds']):.0f})",
            "#" * round(_BAR_LENGTH * own["later_epochs"] / fastest),
        ]
        for name, own in rates.items()
    ]
    reporting.print_table(["images/s", "first epoch", "later epochs (range)", ""], rows)
    for epoch, best in result["ratios"].items():
        print(f"{epoch.replace('_', ' ').capitalize()}: the Loader is {best['ratio']:.2f}x {best['fastest_peer']}")
    skipped = [f"{name}: {cause}" for name, cause in result["skipped"].items()]
    reporting.print_list("Skipped (the 'bench' extra installs the peers):", skipped)


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """That of the training processes too."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


def _train(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    from fastvision.recipes import benchmarking

    return benchmarking.measure(options.spec, options.benchmark, options.path)


def _show_training(results: dict[str, dict[str, float]]) -> None:
    rows = [[name, f"{own['images_per_second']:.1f}", f"{own['data_wait_share']:.0%}"] for name, own in results.items()]
    print()
    reporting.print_table(["benchmark", "images/s", "waiting for data"], rows)
