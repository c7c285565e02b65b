"""Send a dataset to TF Serving, and report accuracy, throughput and latency."""

import argparse
from contextlib import ExitStack
from pathlib import Path

from fastvision.checks import check_whole
from fastvision.cli import reporting


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.add_argument("dataset", help="a folder of classes or of images, shards, a pack, or the folder of --dataset")
    parser.add_argument(
        "--dataset", dest="kind", default="images", help="as for `fastvision train`; its test part is sent"
    )
    reporting.add_layout_option(parser)
    parser.add_argument("--run", type=Path, help="send only the images that this run validates on")
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8500, help="for gRPC (default: %(default)s)")
    parser.add_argument("--model-name", default="default", help="what the server calls the model")
    parser.add_argument(
        "--serve", type=Path, metavar="DIR", help="start tensorflow_model_server on these exported models"
    )
    parser.add_argument("--batch-size", type=int, default=8, help="images in a request (default: %(default)s)")
    parser.add_argument("--num-threads", type=int, default=4, help="requests under way (default: %(default)s)")
    parser.add_argument("--num-requests", type=int, help="default: the dataset once")
    parser.add_argument("--timeout", type=float, default=30, help="seconds, for connecting and for each request")


def run(options: argparse.Namespace) -> None:
    """Sends the requests that the parsed `options` ask for, and prints the report."""
    from fastvision.recipes import config, requesting
    from fastvision.recipes.runs import Run

    for name in ("batch_size", "num_threads", "num_requests"):
        if getattr(options, name) is not None:
            check_whole(name, getattr(options, name), 1)
    is_flat = options.layout == "flat"
    settings = {"dataset": options.kind, "dataset_path": options.dataset, "layout": None if is_flat else options.layout}
    trained = Run.read(options.run) if options.run else None
    images, classes = requesting.chosen_images(config.resolved(settings), trained, is_flat)
    with ExitStack() as resources:
        address = f"[{options.host}]:{options.port}" if ":" in options.host else f"{options.host}:{options.port}"
        if options.serve:
            address = resources.enter_context(requesting.own_server(options.serve, options.model_name))
        traffic = requesting.Traffic(
            address, options.model_name, options.batch_size, options.num_threads, options.num_requests, options.timeout
        )
        report = requesting.send(images, classes, traffic)
    print(f"Sent {images.name}")
    if report.converted:
        print(f"{report.converted} image(s) were sent as PNG, as an export cannot read their format.")
    accuracy = "" if report.accuracy is None else f"accuracy {report.accuracy:.2%}, "
    print(f"{report.images} images in {report.requests} requests: {accuracy}{report.images_per_second:.1f} images/s")
    print("Latency: " + ", ".join(f"p{share} {value:.1f} ms" for share, value in report.latency_ms.items()))
