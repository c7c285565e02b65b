"""Fails if a module imports another's private name. ruff checks private attributes, but not these."""

import ast
import sys
from pathlib import Path


def private_imports(package):
    for path in sorted(package.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == package.name:
                folder = package.parent.joinpath(*node.module.split("."))
                for name in (alias.name for alias in node.names):
                    is_module = any(folder.glob(f"{name}.py*"))
                    if name.startswith("_") and not name.endswith("__") and not is_module:
                        yield f"{path}:{node.lineno}: imports the private name {name} of {node.module}"


if __name__ == "__main__":
    sys.exit("\n".join(private_imports(Path(sys.argv[1]))) or 0)
