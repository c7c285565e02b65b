"""Run a script in pinned processes, with fastvision's settings and torchrun's environment variables."""

import argparse
import importlib.util
import os
import runpy
import select
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from fastvision.failures import ProcessError
from fastvision.frameworks import require
from fastvision.train import launch


def count_or_auto(text: str) -> launch.ProcessCount:
    """Parses a number of processes.

    Args:
        text: A number, or auto.
    """
    return "auto" if text == "auto" else int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments.

    Args:
        parser: The command's parser.
    """
    parser.add_argument(
        "-n",
        "--num-processes",
        type=count_or_auto,
        default=1,
        help="a number, or auto: one for each GPU or pair of cores (default: 1)",
    )
    parser.add_argument("--cores-per-process", type=int, help="default: all cores, divided evenly")
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")


def run(options: argparse.Namespace) -> None:
    """Runs the script, and exits as its first failing rank did.

    Args:
        options: The parsed command line.
    """
    launch.check_counts(options.num_processes, options.cores_per_process)
    if not options.script.is_file():
        raise FileNotFoundError(f"There is no script {options.script}")
    gpus = _gpu_count() if options.num_processes == "auto" else 0
    count = launch.process_count(options.num_processes, gpus, options.cores_per_process)
    with _rendezvous(count) as variables:
        script = partial(_run_script, options.script, options.arguments, variables)
        try:
            launch.run(script, count, cores_per_process=options.cores_per_process, gpus=gpus, inherit_state=False)
        except SystemExit as ending:
            sys.exit(ending.code)
        except Exception as error:
            if hasattr(error, "__notes__"):
                sys.exit(error.__notes__[-1])  # the rank's traceback
            if isinstance(error, ProcessError):
                sys.exit(str(error))
            raise


def _gpu_count() -> int:
    """As torch sees them, or TensorFlow where there is no torch."""
    if importlib.util.find_spec("torch"):
        return require("torch").cuda.device_count()
    if importlib.util.find_spec("tensorflow"):
        return len(require("tensorflow").config.list_physical_devices("GPU"))
    return 0


@contextmanager
def _rendezvous(count: int) -> Iterator[dict[str, str]]:
    """torch's store, served from here on loopback. Rank 0 would serve it on every interface."""
    with socket.create_server(("127.0.0.1", 0), backlog=max(count, 128)) as server:
        port, stores = server.getsockname()[1], []

        def serve() -> None:
            select.select([server], [], [])  # torch is imported only for a script that connects
            options = {"is_master": True, "wait_for_workers": False, "master_listen_fd": os.dup(server.fileno())}
            stores.append(require("torch.distributed").TCPStore("127.0.0.1", port, **options))

        if importlib.util.find_spec("torch"):
            threading.Thread(target=serve, daemon=True).start()
        elastic = {"USE_AGENT_STORE": "True", "RESTART_COUNT": "0", "MAX_RESTARTS": "0", "RUN_ID": str(port)}
        yield {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)} | {
            f"TORCHELASTIC_{name}": elastic[name] for name in elastic
        }


def _run_script(script: Path, arguments: list[str], variables: dict[str, str], _: launch.Rank) -> None:
    os.environ.update(variables)
    sys.argv[:], sys.path[0] = [str(script), *arguments], str(script.absolute().parent)
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise
