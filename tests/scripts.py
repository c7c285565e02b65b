"""Running code as a user's script, in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ENVIRONMENT = {"PYTHONPATH": str(Path(__file__).parents[1])}


def start(code, folder, *arguments, environment=None, command=(sys.executable,), **options):
    script = folder / "script.py"
    folder.mkdir(exist_ok=True)
    script.write_text(textwrap.dedent(code))
    return subprocess.Popen(
        [*command, script, *map(str, arguments)],
        cwd=folder,
        env=os.environ | ENVIRONMENT | (environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def run(code, folder, *arguments, **options):
    """Its output; it has to succeed."""
    return finish(start(code, folder, *arguments, **options))


def finish(process):
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output
