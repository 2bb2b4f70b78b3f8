"""Generates the inputs that desc.json only describes, with the generate library of tosa-tools."""

import ctypes
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np

from workers.dtypes import BLOCK_SIZE, F8UE8M0, SHAPE
from workers.errors import Malformed, Unsupported
from workers.formats.arm_package import GENERATE_LIBRARY, INSTALL_HINT, find_arm_package
from workers.formats.encoding import check_dimensions, count_bytes, split_scaled_type, unpack_values
from workers.formats.lazy_dot_product import compute_dot_product_array
from workers.formats.recipes import validate_recipe
from workers.graph import TensorType
from workers.result import NEEDS_ARM_EXTRA
from workers.values import Scaled, Value

# The release of tosa-tools whose data `compute_dot_product_array` is tested to reproduce.
VERIFIED_RELEASE = "2026.11.0"
MIN_NUMPY_ELEMENTS = 2048  # the library is faster on fewer


def generate_lazy_input(name: str, type: TensorType, recipes: Mapping[str, Any]) -> Value:
    """`recipes` is meta.data_gen.tensors."""
    if not type.dtype.element:
        return _generate_array(name, type, recipes)
    values, scales = split_scaled_type(type, f'input "{name}"')
    return Scaled(_generate_array(name, values, recipes), _generate_array(f"{name}_scale", scales, recipes))


def _generate_array(name: str, type: TensorType, recipes: Mapping[str, Any]) -> np.ndarray:
    location = f'desc.json: meta.data_gen: tensor "{name}"'
    if name not in recipes:
        raise Malformed(f"{location} is not described")
    recipe, text = validate_recipe(recipes[name], type, location)
    check_dimensions(type, location)
    size = type.size * (BLOCK_SIZE if type.dtype is F8UE8M0 else 1)
    if recipe.generator == "DOT_PRODUCT" and size >= MIN_NUMPY_ELEMENTS and _is_verified_release():
        array = compute_dot_product_array(recipe)
        if array is not None:
            return array
    return (_call_library_cached if type.size == 1 else _call_library)(text, type, location)


@cache
def _is_verified_release() -> bool:
    package = find_arm_package()
    return package is not None and package.with_name(f"tosa_tools-{VERIFIED_RELEASE}.dist-info").is_dir()


def _call_library(recipe_text: bytes, type: TensorType, location: str) -> np.ndarray:
    # The library parses the whole configuration at each call, so it gets this tensor's part alone.
    config = b'{"version": "1.2", "tensors": {"tensor": %b}}' % recipe_text
    dtype = type.dtype
    raw = np.zeros(count_bytes(type.size, 32 if dtype is SHAPE else dtype.bits), np.uint8)
    if not _load_generate_function()(config, b"tensor", raw.ctypes.data, raw.size):
        raise Malformed(f"{location}: Arm's generate library rejects the description")
    values = (
        raw.view(np.int32).astype(np.int64)
        if dtype is SHAPE
        else unpack_values(raw, dtype, type.size, dtype.bits)
    )
    values.flags.writeable = False  # as the array of a file is
    return values.reshape(type.shape)


_call_library_cached = lru_cache(maxsize=1024)(_call_library)  # most tests have the same zero points


@cache
def _load_generate_function() -> Callable[..., bool]:
    package = find_arm_package()
    if package is None or not (package / GENERATE_LIBRARY).is_file():
        message = f"lazily generated inputs need the generate library of tosa-tools: {INSTALL_HINT}"
        raise Unsupported(message, rule=NEEDS_ARM_EXTRA)
    function = ctypes.CDLL(str(package / GENERATE_LIBRARY)).tgd_generate_data
    function.argtypes = [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t]
    function.restype = ctypes.c_bool
    return function
