"""Installs fastvision in clean environments outside the checkout, makes them read-only, and runs the main job."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
GIT_URL = "git+" + CHECKOUT.as_uri().replace("//", "//localhost", 1)  # older pips need a host
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "NUMBA", "XDG_"))}
# root would write wherever it likes.
HEEDING_PERMISSIONS = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)


def call(*command, **options):
    finished = subprocess.run(command, capture_output=True, text=True, **{"env": os.environ} | options)
    if finished.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{finished.stdout}{finished.stderr}")
    return finished.stdout


def build_wheel(folder):
    """From the sdist, so that a file missing there is noticed."""
    call(sys.executable, "-m", "build", "--outdir", folder, CHECKOUT)
    (wheel,) = folder.glob("*-cp311-abi3-*.whl")
    return wheel.as_uri()


def check(url, extra, folder):
    call(sys.executable, "-m", "venv", folder / "venv")
    python, name = folder / "venv/bin/python", "fastvision" if extra == "numpy" else f"fastvision[{extra}]"
    call(python, "-I", "-m", "pip", "install", f"{name} @ {url}")
    (package,) = folder.glob("venv/lib/*/site-packages/fastvision")
    for made in ("home", "temporary"):
        (folder / made).mkdir()
    call("chmod", "-R", "a-w", package, folder / "home")
    places = {"HOME": str(folder / "home"), "TMPDIR": str(folder / "temporary")}
    options = {"env": ENVIRONMENT | places, "cwd": folder}
    script = shutil.copy(Path(__file__).with_name("main_job.py"), folder)
    kernels = []
    for _ in range(2):
        call(*HEEDING_PERMISSIONS, python, script, extra, **options)
        kernels.append({path: path.stat().st_mtime_ns for path in folder.glob("temporary/fastvision-kernels-*/*.nbc")})
    assert kernels[0], "no kernel was kept"
    assert kernels[0].items() <= kernels[1].items(), "the kernels were compiled again"
    assert "verify" in call(folder / "venv/bin/fastvision", "--help", **options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extras", nargs="+", choices=("numpy", "torch", "tensorflow"), required=True)
    parser.add_argument("--sources", nargs="+", choices=("wheel", "git"), required=True)
    arguments = parser.parse_args()
    for source, extra in product(arguments.sources, arguments.extras):
        with tempfile.TemporaryDirectory() as temporary:
            url = build_wheel(Path(temporary)) if source == "wheel" else GIT_URL
            check(url, extra, Path(temporary))
        print(f"The main job runs from {source}, with {extra} alone.", flush=True)
