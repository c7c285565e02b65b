import json

import pytest

from fastvision.cli import main


@pytest.fixture
def command(capfd):
    """Runs a command with --json, and gives its exit status and its result."""

    def run(*arguments):
        status = 0
        try:
            main([*map(str, arguments), "--json"])
        except SystemExit as ending:
            if not isinstance(status := ending.code, int):
                raise
        return status, json.loads(capfd.readouterr().out)

    return run
