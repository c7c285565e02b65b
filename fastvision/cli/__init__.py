"""The `fastvision` command. Each subcommand is a module with `configure(parser)` and `run(options)`."""

import argparse
import sys
import warnings
from collections.abc import Sequence

import fastvision
from fastvision.cli import bench, check, demo, export, pack, preview, request, run, train, verify
from fastvision.failures import ProcessError

_COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (demo, bench, verify, check, preview, pack, run, train, export, request)
}


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fastvision", description=fastvision.__doc__)
    parser.add_argument("--version", action="version", version=fastvision.__version__)
    parser.epilog = "Exit status: 0 for success, 1 for an error, 2 for wrong usage, 3 if check or verify found a fault."
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        command.configure(subparsers.add_parser(name, help=command.__doc__, description=command.__doc__))
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = argument_parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            _COMMANDS[options.command].run(options)
    except (OSError, ValueError, ImportError, ProcessError) as error:
        sys.exit(f"fastvision {options.command}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
