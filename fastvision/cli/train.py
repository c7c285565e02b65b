"""Train a classifier from a recipe. Flags override its settings."""

import argparse
from dataclasses import fields
from pathlib import Path

from fastvision.recipes import config


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds the recipe's name, and a flag for each setting, to `parser`."""
    parser.allow_abbrev = False
    parser.usage = "%(prog)s --config RECIPE [--dataset-path DATA] [--SETTING VALUE ...]"  # all would bury an error
    shipped = ", ".join(config.read_yaml(config.SHIPPED))
    parser.add_argument("--config", required=True, help=f"the recipe: {shipped}, or a YAML file")
    parser.add_argument("--config-file", type=Path, help="a YAML file with further recipes")
    for setting in fields(config.Config):
        parser.add_argument(
            f"--{setting.name.replace('_', '-')}",
            action=argparse.BooleanOptionalAction if setting.metadata["is_switch"] else "store",
            default=argparse.SUPPRESS,
            help=setting.metadata["help"],
        )


def run(options: argparse.Namespace) -> None:
    """Trains or validates, as the parsed `options` say."""
    from fastvision.recipes import running

    overrides = {
        setting.name: getattr(options, setting.name) for setting in fields(config.Config) if setting.name in options
    }
    running.run(config.load(options.config, options.config_file, overrides))
