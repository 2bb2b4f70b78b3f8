"""Generates tests from a seed.

Call the entry points as attributes (`generation.plan_sweep(...)`) to import them on first use. They import
numpy, every operator and every case generator, which a run over trees does not need.
"""

from typing import TYPE_CHECKING

from workers.lazy_imports import make_attribute_importer

if TYPE_CHECKING:
    from workers.generation.fuzzing.cases import find_random_case, list_legal_triples
    from workers.generation.plan import plan_sweep
    from workers.generation.recipe import load_case
    from workers.generation.tree import write_cases, write_tree

__all__ = ["find_random_case", "list_legal_triples", "load_case", "plan_sweep", "write_cases", "write_tree"]

_MODULES = {
    "find_random_case": "fuzzing.cases",
    "list_legal_triples": "fuzzing.cases",
    "load_case": "recipe",
    "plan_sweep": "plan",
    "write_cases": "tree",
    "write_tree": "tree",
}

__getattr__ = make_attribute_importer(__name__, _MODULES)
