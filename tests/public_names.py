"""What `help`, Jedi and mypy show for the public names of a module."""

import importlib
import inspect
import re
import subprocess
import sys

from tests.documents import CHECKOUT

LOADED_ON_FIRST_USE = {
    "fastvision.train": ["Trainer"],
    "fastvision.datasets": importlib.import_module("fastvision.datasets")._NAMED,
}


def documented_modules():
    """Those of the API reference."""
    text = "".join(page.read_text() for page in sorted(CHECKOUT.glob("docs/api/*.md")))
    return [name for name in re.findall(r"(?m)^::: ([a-z_.\d]+)$", text) if name != "fastvision.datasets.named"]


def public_names(module_name):
    module = importlib.import_module(module_name)
    names = [*module.__all__, *LOADED_ON_FIRST_USE.get(module_name, ())]
    values = {name: getattr(module, name) for name in names}
    return {name: value for name, value in values.items() if inspect.isclass(value) or inspect.isroutine(value)}


def is_ours(value):
    return getattr(value, "__module__", "").startswith("fastvision")


def parameters(value):
    """The named ones. An exception that has no constructor of its own has none."""
    if inspect.isclass(value) and issubclass(value, BaseException) and not is_ours(value.__init__):
        return []
    found = inspect.signature(value.__init__ if inspect.isclass(value) and is_ours(value.__init__) else value)
    named = (each for each in found.parameters.values() if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL))
    return [each.name for each in named if each.name not in ("self", "cls")]


def unexplained(module_name):
    """Names without a docstring, and arguments that theirs does not mention. Public methods count too."""
    for name, value in public_names(module_name).items():
        members = vars(value).items() if inspect.isclass(value) else ()
        methods = {f"{name}.{key}": each for key, each in members if key[0] != "_" and inspect.isfunction(each)}
        for label, each in ({name: value} | methods).items():
            text = inspect.getdoc(each) or ""
            if inspect.isclass(each) and is_ours(each.__init__):
                text += each.__init__.__doc__ or ""
            if len(text.split()) < 3 or text.startswith(f"{name}("):
                yield label
            elif each.__doc__:
                yield from (f"{label}({part})" for part in parameters(each) if not re.search(rf"\b{part}\b", text))


def hidden_from_jedi(module_name, folder):
    import jedi

    jedi.settings.cache_directory = str(folder)
    names = public_names(module_name)
    source = f"import {module_name} as m\n" + "".join(f"m.{name}()\n" for name in names)
    script = jedi.Script(source, project=jedi.Project(CHECKOUT), environment=jedi.InterpreterEnvironment())
    for line, (name, value) in enumerate(names.items(), 2):
        seen = {part.name for found in script.get_signatures(line, len(f"m.{name}(")) for part in found.params}
        is_named_tuple = hasattr(value, "_fields")  # Jedi shows no NamedTuple's fields, in any package
        if not (is_named_tuple or seen >= set(parameters(value))):
            yield name


def hidden_from_mypy(module_names, folder):
    """Other packages are not followed, so this sees what our own annotations say."""
    names = [(f"{module}.{name}", value) for module in module_names for name, value in public_names(module).items()]
    lines = [f"import {', '.join(module_names)}", *(f"reveal_type({name})" for name, _ in names)]
    (folder / "user.py").write_text("\n".join(lines))
    settings = f"mypy_path={CHECKOUT}", "no_site_packages=True", "ignore_missing_imports=True", "follow_imports=silent"
    (folder / "mypy.ini").write_text("\n".join(["[mypy]", *settings]))
    output = subprocess.run(
        [sys.executable, "-m", "mypy", "user.py"], cwd=folder, capture_output=True, text=True
    ).stdout
    for (name, value), seen in zip(names, re.findall(r'Revealed type is "(.*)"', output), strict=True):
        if "def " not in seen or not set(re.findall(r"(\w+): ", seen)) >= set(parameters(value)):
            yield name
