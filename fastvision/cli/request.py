"""Send a dataset to TF Serving, and report accuracy, throughput and latency."""

import argparse
from contextlib import nullcontext
from pathlib import Path

from fastvision.checks import check_whole


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="a folder of classes, shards, a pack, or the folder of --dataset")
    parser.add_argument(
        "--dataset", dest="kind", default="images", help="as for `fastvision train`; its test part is sent"
    )
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8500, help="for gRPC")
    parser.add_argument("--model-name", default="default")
    parser.add_argument(
        "--serve", type=Path, metavar="DIR", help="start tensorflow_model_server on these exported models"
    )
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--num-threads", type=int, default=4)
    parser.add_argument("--num-requests", type=int, help="default: the dataset once")
    parser.add_argument("--timeout", type=float, default=30, help="seconds, for connecting and for each request")


def run(options: argparse.Namespace) -> None:
    from fastvision.recipes import config, data, requesting

    for name in ("batch_size", "num_threads", "num_requests"):
        check_whole(name, 1 if getattr(options, name) is None else getattr(options, name), 1)
    whole, held_out = data.open_parts(config.resolved({"dataset": options.kind}), options.dataset)
    address = f"[{options.host}]:{options.port}" if ":" in options.host else f"{options.host}:{options.port}"
    with requesting.own_server(options.serve, options.model_name) if options.serve else nullcontext(address) as address:
        settings = options.model_name, options.batch_size, options.num_threads, options.num_requests, options.timeout
        report = requesting.send(held_out or whole, address, *settings)
    speed = f"{report.images_per_second:.1f} images/s"
    print(f"{report.images} images in {report.requests} requests: accuracy {report.accuracy:.2%}, {speed}")
    print("Latency: " + ", ".join(f"p{share} {value:.1f} ms" for share, value in report.latency_ms.items()))
