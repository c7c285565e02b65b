"""Train a classifier from a named configuration. Flags override its settings."""

import argparse
from dataclasses import fields
from pathlib import Path

from fastvision.recipes import config


def configure(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    parser.add_argument(
        "--config", required=True, help=f"{', '.join(config.read_yaml(config.SHIPPED))}, or a YAML file"
    )
    parser.add_argument("--config-file", type=Path, help="a YAML file with further named configurations")
    for setting in fields(config.Config):
        action = argparse.BooleanOptionalAction if setting.metadata["read"] is config.switch else "store"
        parser.add_argument(
            f"--{setting.name.replace('_', '-')}",
            action=action,
            default=argparse.SUPPRESS,
            help=setting.metadata["help"],
        )


def run(options: argparse.Namespace) -> None:
    from fastvision.recipes import running

    overrides = {
        setting.name: getattr(options, setting.name) for setting in fields(config.Config) if setting.name in options
    }
    running.run(config.load(options.config, options.config_file, overrides))
