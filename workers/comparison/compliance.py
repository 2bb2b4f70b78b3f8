"""Reads the precision rule that a test's `meta.compliance` names, in its 1.x and 0.80.1 spellings."""

import sys
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import msgspec

from workers import error_bounds as rules
from workers.comparison.check import Output
from workers.errors import Malformed, Unsupported

# The upper limits exclude infinity, which would pass every value.
Amount = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=sys.float_info.max)]
Count = Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]


class Info(msgspec.Struct, forbid_unknown_fields=True):
    """A field that we do not know may change the rule."""


class UlpInfo(Info):
    ulp: Amount
    ulp_lower: Amount | None = None


class DotProductInfo(Info):
    s: Annotated[int, msgspec.Meta(ge=-1, le=5)]
    ksb: Count | None = None
    ks: Count | None = None
    abs_bound: Amount = 0.0
    variance_error_bound: Amount = 0.0


class AbsErrorInfo(Info):
    lower_bound: Amount = 0.0
    normal_divisor: Positive = 1.0
    bound_as_magnitude: bool = False
    max_compare: Amount = 0.0
    base_bound: Amount | None = None


class ReduceProductInfo(Info):
    n: Count


class RelativeInfo(Info):
    max: Amount
    scale: Amount
    ulp_bound: Amount = 0.0


class RescaleInfo(Info):
    unsigned_data: bool


class Entry(msgspec.Struct):
    mode: str
    data_type: str | None = None
    shape: tuple[int, ...] | None = None
    ulp_info: UlpInfo | None = None
    dot_product_info: DotProductInfo | None = None
    abs_error_info: AbsErrorInfo | None = None
    reduce_product_info: ReduceProductInfo | None = None
    max_relative_info: RelativeInfo | None = None
    relative_info: RelativeInfo | None = None
    rescale_inexact_info: RescaleInfo | None = None


class DeclaredRule(NamedTuple):
    """The rule that a test's metadata declares for one output."""

    mode: str
    rule: rules.Precision


def parse_declared_rule(
    tensors: Mapping[str, Any], output: Output, operator_rule: rules.Precision | None
) -> DeclaredRule | None:
    name, dtype, actual = output
    if name not in tensors:
        return None
    try:
        entry = msgspec.convert(tensors[name], Entry)
        if entry.data_type not in (None, dtype.name) or entry.shape not in (None, actual.shape):
            raise msgspec.ValidationError(f"the graph declares {dtype.name} of shape {list(actual.shape)}")
        return DeclaredRule(entry.mode, _convert_entry(entry, operator_rule))
    except msgspec.ValidationError as error:
        raise Malformed(f'desc.json: meta.compliance of "{name}": {error}') from None


def _convert_entry(entry: Entry, operator_rule: rules.Precision | None) -> rules.Precision:
    match entry.mode:
        case "EXACT":
            return rules.Exact()
        case "ULP":
            ulps = _require_field(entry.ulp_info, "ulp_info")
            return rules.Ulp(ulps.ulp, ulps.ulp_lower)
        case "DOT_PRODUCT":
            return _convert_dot_product(_require_field(entry.dot_product_info, "dot_product_info"))
        case "ABS_ERROR":
            fields = msgspec.structs.asdict(entry.abs_error_info or AbsErrorInfo())
            if fields["base_bound"] is None:  # older tools count it into the bounds values
                fields["base_bound"] = (
                    operator_rule.base_bound if isinstance(operator_rule, rules.AbsError) else 0.0
                )
            return rules.AbsError(**fields)
        case "REDUCE_PRODUCT":
            return rules.ReduceProduct(_require_field(entry.reduce_product_info, "reduce_product_info").n)
        case "MAX_RELATIVE" | "RELATIVE":
            info = _require_field(
                entry.max_relative_info or entry.relative_info, f"{entry.mode.lower()}_info"
            )
            return rules.MaxRelative(info.max, info.scale, info.ulp_bound)
        case "RESCALE_INEXACT":
            unsigned = _require_field(entry.rescale_inexact_info, "rescale_inexact_info").unsigned_data
            return rules.RescaleInexact(unsigned)
        case "FP_SPECIAL":
            return rules.FpSpecial()
        case "PRECOMPUTED":
            return rules.Precomputed()
        case "FROM_BLOCK":
            return rules.FromBlock()
    raise Unsupported(f'desc.json: meta.compliance names the unknown mode "{entry.mode}"')


def _convert_dot_product(info: DotProductInfo) -> rules.DotProduct:
    if info.ksb is None and info.ks is not None:  # 0.80.1 leaves no room for rounding toward zero
        return rules.DotProduct(info.ks, info.ks, 0.4 * info.ks, info.s)
    ksb = _require_field(info.ksb, "dot_product_info.ksb")
    return rules.DotProduct(ksb, info.abs_bound or 2 * ksb, info.variance_error_bound or 1.6 * ksb, info.s)


def _require_field[Field](value: Field | None, field: str) -> Field:
    if value is None:
        raise msgspec.ValidationError(f"its mode needs `{field}`")
    return value
