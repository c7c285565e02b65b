"""The `fastvision` command. Each subcommand is a module with `configure(parser)` and `run(options)`."""

import argparse
import io
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import fastvision
from fastvision.cli import bench, check, demo, export, pack, predict, preview, request, run, train, verify
from fastvision.failures import ProcessError
from fastvision.recipes.suggestions import closest

_COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (demo, bench, verify, check, preview, pack, run, train, predict, export, request)
}


class _CommandParser(argparse.ArgumentParser):
    """Answers a flag that the command lacks with the one that was likely meant."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        self._given: list[str] = list(args)
        options, left_over = super().parse_known_args(args, namespace)
        if left_over:
            self._given = left_over
            self.error(f"unrecognized arguments: {' '.join(left_over)}")
        return options, []

    def error(self, message: str) -> NoReturn:
        flags = re.findall(r"(?m)(?:^  |, )(--[\w-]+)", self.format_help())
        given = [word.partition("=")[0] for word in self._given if re.match(r"--?[a-z][\w-]", word)]
        hints = [
            f"For {word}, did you mean {flag}?"
            for word in given
            if word not in flags and (flag := closest(word, flags))
        ]
        if hints:  # the usage would bury them
            self.exit(2, "\n".join([f"{self.prog}: error: {message}", *hints, ""]))
        super().error(message)


def argument_parser() -> argparse.ArgumentParser:
    """The parser of the command line, with every subcommand."""
    parser = argparse.ArgumentParser(prog="fastvision", description=fastvision.__doc__)
    parser.add_argument("--version", action="version", version=fastvision.__version__)
    parser.epilog = "Exit status: 0 for success, 1 for an error, 2 for wrong usage, 3 if check or verify found a fault."
    subparsers = parser.add_subparsers(dest="command", required=True, parser_class=_CommandParser)
    for name, command in _COMMANDS.items():
        command.configure(subparsers.add_parser(name, help=command.__doc__, description=command.__doc__))
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command. An error that the user can correct ends the program with one line.

    Args:
        arguments: What follows `fastvision`. By default the program's own.
    """
    options = argument_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class's name must not end a run on an ASCII terminal
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            _COMMANDS[options.command].run(options)
    except (OSError, ValueError, ImportError, ProcessError) as error:
        sys.exit(f"fastvision {options.command}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
