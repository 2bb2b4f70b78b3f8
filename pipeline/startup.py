"""Imports a command's modules with less overhead. Not for the Python API, whose process is the user's.

Of 0.83 s of CPU that the imports of `run` take, keeping pandas out saves 0.33 s, pausing the garbage
collector 0.07 s, and a single BLAS thread 0.05 s.
"""

import gc
import importlib
import os
import sys
from types import ModuleType

from workers.kernels.blas import get_blas_environment


def import_command_module(name: str) -> ModuleType:
    # numpy reads these once. `explain` then computes as a sandbox does, and no idle threads are started.
    settings = {"OPENBLAS_NUM_THREADS": "1", **get_blas_environment()}
    settings["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # Arrow's own retains 100 MB that it has freed
    added = {variable: value for variable, value in settings.items() if variable not in os.environ}
    os.environ.update(added)
    gc.disable()
    try:
        module = importlib.import_module(name)
        _initialize_arrow()
        return module
    finally:
        for variable in added:
            del os.environ[variable]
        gc.freeze()  # neither later collections nor the exit need traverse the modules
        gc.enable()


class _PandasBlocker:
    @staticmethod
    def find_spec(name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("pandas is not needed", name=name)


def _initialize_arrow() -> None:
    """Arrow's first conversion imports pandas if it is installed. After one failure it does not try again."""
    if arrow := sys.modules.get("pyarrow"):
        sys.meta_path.insert(0, _PandasBlocker)
        try:
            arrow.array([0])
        finally:
            sys.meta_path.remove(_PandasBlocker)
