"""Prints pip constraints for the oldest release series that pyproject.toml allows of each package."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [project["optional-dependencies"][name] for name in ("torch", "tensorflow", "serving", "heif", "remote")]
oldest = {}
for requirement in [*project["dependencies"], *(each for extra in extras for each in extra)]:
    if bound := re.match(r"([\w-]+)(?:\[\w+])?>=([\d.]+)", requirement):
        version = [*map(int, bound[2].split(".")), 0][:2]
        oldest[bound[1]] = max(version, oldest.get(bound[1], version))
print("\n".join(f"{name}=={major}.{minor}.*" for name, (major, minor) in oldest.items()))
