"""One tensor's entry in meta.data_gen. It is validated, as Arm's library aborts on an invalid one."""

import json
import re
from typing import Annotated, Any

import msgspec

from workers.dtypes import BLOCK_SCALED, F8UE8M0, I48, I64
from workers.errors import Malformed
from workers.graph import TensorType

_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
_FLOAT = re.compile(r"[+-]?(inf|nan|[0-9]{1,99}(\.[0-9]{0,99})?([eE][+-]?[0-9]{1,2})?)")
_BLOCK_TYPES = {dtype.name for dtype in (*BLOCK_SCALED, F8UE8M0)}

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class PseudoRandom(msgspec.Struct, frozen=True):
    rng_seed: int | float
    range: tuple[str, str] = ("0", "0")
    round: bool = False


class DotProduct(msgspec.Struct, frozen=True):
    s: Count
    ks: Count
    out_type: str
    kernel: Annotated[tuple[Count, ...], msgspec.Meta(min_length=2, max_length=3)] = (1, 1)
    axis: Count = 0
    other_data_type: str = ""


class FullRange(msgspec.Struct, frozen=True):
    start_val: int = 0


class Special(msgspec.Struct, frozen=True):
    start_idx: int = 0
    rng_seed: int = 0
    special_test_set: str = ""


class FixedData(msgspec.Struct, frozen=True):
    data: list[int | float]


class Recipe(msgspec.Struct, frozen=True):
    generator: str
    data_type: str
    input_type: str
    shape: tuple[int, ...]
    op: str
    input_pos: Count
    block_scaled_type: str = ""
    block_size: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 1
    unsigned_data: bool = False
    pseudo_random_info: PseudoRandom = PseudoRandom(0)
    dot_product_info: DotProduct = DotProduct(0, 0, "")
    full_range_info: FullRange = FullRange()
    special_info: Special = Special()
    fixed_data_info: FixedData | msgspec.UnsetType = msgspec.UNSET


def validate_recipe(entry: dict[str, Any], type: TensorType, location: str) -> tuple[Recipe, bytes]:
    """The parsed entry, and JSON for it that the library accepts."""
    entry = _upgrade_recipe(entry)
    try:
        recipe = msgspec.convert(entry, Recipe)
        text = json.dumps(entry, allow_nan=False, ensure_ascii=False).encode()
    except (msgspec.ValidationError, ValueError) as error:
        raise Malformed(f"{location}: {error}") from None
    if (recipe.data_type, recipe.shape) != (type.dtype.name, type.shape):
        described = f"{recipe.data_type} of shape {list(recipe.shape)}"
        raise Malformed(f"{location} is {described}, but the graph declares {type}")
    for bound in recipe.pseudo_random_info.range:
        if not _is_valid_bound(bound, type):
            raise Malformed(f"{location}: {bound!r} cannot bound the range of {type.dtype.name}")
    has_scales = recipe.generator == "DOT_PRODUCT" and "block_size" in entry and type.dtype.bits <= 8
    if has_scales and recipe.dot_product_info.other_data_type not in _BLOCK_TYPES:
        raise Malformed(f"{location}: other_data_type must name a type of block values or scales")
    return recipe, text


def get_recipe_type(entry: dict[str, Any], declared_type: TensorType, name: str) -> TensorType:
    """`declared_type` with the shape that the entry generates."""
    try:
        return declared_type._replace(shape=msgspec.convert(entry.get("shape"), tuple[Count, ...]))
    except msgspec.ValidationError as error:
        raise Malformed(f'desc.json: meta.data_gen: tensor "{name}": shape: {error}') from None


def _is_valid_bound(text: str, type: TensorType) -> bool:
    """The library reads an integer type's bounds up to their first character that is no digit."""
    if type.dtype.is_float:
        return _FLOAT.fullmatch(text) is not None
    limit = 2**63 if type.dtype in (I48, I64) else 2**31
    match = _INTEGER.match(text)
    return match is not None and -limit <= int(match[0]) < limit


def _upgrade_recipe(entry: dict[str, Any]) -> dict[str, Any]:
    """0.80.1 has other names for one generator and one field, and an operator that is now a CONV2D."""
    if entry.get("generator") == "FP_SPECIAL":
        special = {"generator": "SPECIAL", "special_info": entry.get("fp_special_info", {})}
        return entry | special | ({"op": "CONV2D"} if entry.get("op") == "FULLY_CONNECTED" else {})
    info = entry.get("dot_product_info")
    if isinstance(info, dict) and "acc_type" in info:
        return entry | {"dot_product_info": {key.replace("acc_", "out_"): info[key] for key in info}}
    return entry
