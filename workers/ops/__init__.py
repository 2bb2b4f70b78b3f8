"""The operator table. Every module here registers its operators when imported."""

import importlib
import pkgutil

from workers.ops.table import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
