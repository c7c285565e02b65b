"""What mypy, Jedi and `help` show for each public name."""

import ast
import enum
import importlib
import inspect
import re
from pathlib import Path

import jedi
import pytest
import torch

import fastvision

ROOT = Path(fastvision.__file__).parents[1]
MODULES = [f"fastvision.transforms{path}" for path in ("", ".functional", ".v2", ".v2.functional")]


def public(module_name):
    """torchvision's names, and what the module itself adds."""
    ours = importlib.import_module(module_name)
    theirs = importlib.import_module(module_name.replace("fastvision", "torchvision"))
    for name, value in vars(ours).items():
        is_named = hasattr(theirs, name) or name in ("MultiView", "ToArray", "to_array", "transform_class")
        is_callable = inspect.isfunction(value) or (inspect.isclass(value) and not issubclass(value, enum.Enum))
        if name[0] != "_" and is_named and is_callable and "vision" in value.__module__:
            yield name, value


def arguments(value):
    return [name for name, part in inspect.signature(value).parameters.items() if part.kind is not part.VAR_KEYWORD]


@pytest.mark.parametrize("module", MODULES)
def test_our_docstrings_explain_every_argument(module):
    own = [(name, value) for name, value in public(module) if value.__module__.startswith("fastvision")]
    assert len(own) > 25
    for name, value in own:
        summary, _, explained = value.__doc__.partition("Args:")
        assert len(summary.split()) > 2 and not summary.startswith(f"{name}("), name
        assert re.findall(r"^ {8}(\w+): \S", explained, re.MULTILINE) == arguments(value), name


@pytest.mark.slow
@pytest.mark.parametrize("module", MODULES)
def test_jedi_sees_the_real_signatures(module, tmp_path, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    names = dict(public(module))
    names.pop("transform_class", None)  # Jedi shows `dataclass_transform` in place of any function that it marks
    source = f"import {module} as m\n" + "".join(f"m.{name}()\n" for name in names)
    script = jedi.Script(source, project=jedi.Project(ROOT), environment=jedi.InterpreterEnvironment())
    for line, (name, value) in enumerate(names.items(), 2):
        signatures = script.get_signatures(line, len(f"m.{name}("))
        assert signatures and all([part.name for part in seen.params] == arguments(value) for seen in signatures), name


def test_the_defaults_that_editors_show_for_v2_are_the_real_ones():
    v2 = fastvision.transforms.v2
    for path in (ROOT / "fastvision/transforms/v2").glob("*.py"):
        for kind in (node for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef)):
            for method in (node for node in ast.walk(kind) if getattr(node, "name", "") == "__init__"):
                shown = [eval(ast.unparse(default), vars(v2) | {"torch": torch}) for default in method.args.defaults]
                real = [part.default for part in inspect.signature(getattr(v2, kind.name)).parameters.values()]
                real = [default for default in real if default is not inspect.Parameter.empty]
                assert [getattr(value, "value", value) for value in shown] == [
                    getattr(value, "value", value) for value in real
                ]


@pytest.mark.slow
def test_mypy_sees_the_real_signatures(tmp_path):
    """Without following other packages, as it cannot follow torchvision for a user either."""
    from mypy import api

    names = [(module, name, value) for module in MODULES for name, value in public(module)]
    lines = [f"import {', '.join(MODULES)}", *(f"reveal_type({module}.{name})" for module, name, _ in names)]
    (tmp_path / "user.py").write_text("\n".join(lines))
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nmypy_path={ROOT}\nno_site_packages=True\nignore_missing_imports=True\nfollow_imports=silent\n"
    )
    output = api.run([f"--config-file={tmp_path}/mypy.ini", f"--cache-dir={tmp_path}/cache", f"{tmp_path}/user.py"])[0]
    revealed = re.findall(r'Revealed type is "(.*)"', output)
    assert len(revealed) == len(names), output
    for (module, name, value), seen in zip(names, revealed, strict=True):
        assert seen.startswith("def "), (module, name, seen)
        assert re.findall(r"(?:\(|, )\*?(\w+): ", seen) == arguments(value), (module, name, seen)
