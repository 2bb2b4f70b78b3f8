"""Imports on first use, which shortens the start of every command. `lazy import` needs Python 3.15."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any


def make_attribute_importer(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for `package`. `modules` has the submodule that defines each attribute."""

    def import_attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package} has no attribute {name}")
        return getattr(importlib.import_module(f"{package}.{modules[name]}"), name)

    return import_attribute


def import_lazily(name: str) -> ModuleType:
    """The module is executed when its first attribute is read."""
    if name not in sys.modules:
        spec = importlib.util.find_spec(name)
        if spec is None or spec.loader is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        spec.loader = importlib.util.LazyLoader(spec.loader)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
        if spec.parent and spec.parent != name:  # as `import` does
            setattr(sys.modules[spec.parent], name.rpartition(".")[2], sys.modules[name])
    return sys.modules[name]
