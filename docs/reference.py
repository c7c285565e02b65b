"""Tells the API reference's source reader what `transform_class` does, and that `functional` re-exports its names."""

import griffe


class Transforms(griffe.Extension):
    def on_class_instance(self, *, cls, **_):
        if any(decorator.callable_path.endswith(".transform_class") for decorator in cls.decorators):
            dataclass = griffe.ExprName("dataclass", griffe.ExprName("dataclasses"))
            cls.decorators.append(griffe.Decorator(dataclass, lineno=None, endlineno=None))

    def on_alias_instance(self, *, alias, **_):
        if alias.parent.path == "fastvision.transforms.functional":
            alias.public = True
