"""Running code as a user's script, in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ENVIRONMENT = {"PYTHONPATH": str(Path(__file__).parents[1])}


def start(code, folder, *arguments, environment=None, **options):
    script = folder / "script.py"
    script.write_text(textwrap.dedent(code))
    return subprocess.Popen(
        [sys.executable, script, *map(str, arguments)],
        cwd=folder,
        env=os.environ | ENVIRONMENT | (environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def run(code, folder, *arguments, **options):
    """Its output; it has to succeed."""
    process = start(code, folder, *arguments, **options)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output
