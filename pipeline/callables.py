"""Turns a function object into the settings of an implementation that a sandbox can load."""

import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
from msgspec.structs import replace

from pipeline.config import Config, load_config
from pipeline.errors import UsageError


def load_api_config(file: str | Path | None, overrides: dict[str, Any]) -> Config:
    """`load_config`, but the `callable` override may be a function.

    An importable function is passed by name. A closure, or a function of a script or notebook, is pickled.
    """
    if not callable(function := overrides.get("callable")):
        return load_config(file, **overrides)
    module_name = getattr(function, "__module__", None) or type(function).__module__
    function_name = getattr(function, "__qualname__", type(function).__qualname__)
    config = load_config(file, **overrides | {"callable": f"{module_name}:{function_name}"})
    assert config.implementation
    pickled_function = (
        None if _is_importable(function, module_name, function_name) else _pickle_function(function)
    )
    return replace(
        config,
        implementation=replace(config.implementation, pickled_callable=pickled_function),
        import_paths=tuple(str(Path(path).absolute()) for path in sys.path),
    )


def _is_importable(function: Callable[..., Any], module_name: str, function_name: str) -> bool:
    module = sys.modules.get(module_name)
    has_file = module_name != "__main__" and hasattr(module, "__file__")
    return has_file and getattr(module, function_name, None) is function


def _pickle_function(function: Callable[..., Any]) -> bytes:
    try:
        return bytes(cloudpickle.dumps(function))
    except (pickle.PicklingError, TypeError, RuntimeError, ValueError) as error:
        raise UsageError(
            f"callable: the function runs in another process, but cannot be pickled ({error}); "
            "create such objects inside the function"
        ) from None
