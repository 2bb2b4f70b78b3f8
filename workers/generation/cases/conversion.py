"""Cases of CAST, the block-scaled casts and RESCALE."""

from functools import partial

import numpy as np

from workers.builder.single_node import SingleNodeGraph, create_constant, create_input
from workers.dtypes import BLOCK_SIZE, F8UE8M0, F16, I8, I16, I32, I48, U8, U16, DType, get_scale_shape
from workers.generation.cases.common import require
from workers.generation.cases.pointwise import ValueRange, get_full_range
from workers.generation.registry import CaseRequest, InfeasibleCase, case_generator, error_case_generator
from workers.graph import TensorType

BLOCK_CASTS = ("CAST_FROM_BLOCK_SCALED", "CAST_TO_BLOCK_SCALED")


def _draw_blocked_shape(request: CaseRequest) -> tuple[int, ...]:
    shape = request.draw_shape(1)
    if request.shape is None:
        return (*shape[:-1], BLOCK_SIZE * request.random.draw_integer(1, 3))
    if shape[-1] % BLOCK_SIZE:
        raise InfeasibleCase(f"the last dimension must be a multiple of {BLOCK_SIZE}")
    return shape


def _get_scale_type(shape: tuple[int, ...]) -> TensorType:
    return TensorType(F8UE8M0, get_scale_shape(shape))


def _draw_cast_range(request: CaseRequest, source: DType, target: DType) -> ValueRange:
    """Some cases stay near zero, where there are ties and zeros; others saturate or truncate."""
    if source.element:
        return None
    if request.random.draw_boolean(0.3):
        return (max(source.min, -8), min(source.max, 8))
    if source.is_float:
        max_value = 256 if target.element else target.max if target.is_float else 2 * target.max
        return (-max_value, max_value)
    return (max(source.min, F16.min), min(source.max, F16.max)) if target is F16 else get_full_range(source)


@case_generator("CAST")
def generate_cast_case(request: CaseRequest) -> SingleNodeGraph:
    source, target = request.types["in"], request.types["out"]
    shape = _draw_blocked_shape(request) if source.element or target.element else request.draw_shape()
    may_be_unsigned = request.version >= (1, 1) and source.kind == "int"
    attrs = {
        "input_unsigned": may_be_unsigned
        and request.get_attribute("input_unsigned", request.random.draw_boolean())
    }
    operand = create_input(source, shape, _draw_cast_range(request, source, target))
    return request.create_case([operand], **attrs)


@case_generator("CAST_FROM_BLOCK_SCALED")
def generate_cast_from_block_scaled_case(request: CaseRequest) -> SingleNodeGraph:
    shape, element = _draw_blocked_shape(request), request.types["element"]
    operands = [
        create_input(element, shape, (element.min, element.max)),
        create_input(*_get_scale_type(shape)),
    ]
    return request.create_case(operands, block_size=BLOCK_SIZE)


@case_generator("CAST_TO_BLOCK_SCALED")
def generate_cast_to_block_scaled_case(request: CaseRequest) -> SingleNodeGraph:
    shape, max_value = (
        _draw_blocked_shape(request),
        2.0 ** request.random.draw_integer(-20, 20) * request.random.draw_integer(8, 15),
    )
    operand = create_input(request.types["plain"], shape, (-max_value, max_value))
    return request.create_case([operand], block_size=BLOCK_SIZE)


def _draw_unsigned_flags(request: CaseRequest) -> tuple[bool, bool]:
    source, target = request.types["in"], request.types["out"]
    if request.version < (1, 0):
        return source in (U8, U16), target in (U8, U16)
    narrow = source.bits <= 16 and target.bits <= 16
    side = request.random.draw_choice(("input", "output", None)) if narrow else None
    input_unsigned = request.get_attribute(
        "input_unsigned", side == "input" and not request.attrs.get("output_unsigned")
    )
    output_unsigned = request.get_attribute("output_unsigned", side == "output" and not input_unsigned)
    if (input_unsigned and output_unsigned) or ((input_unsigned or output_unsigned) and not narrow):
        raise InfeasibleCase(f"RESCALE of {source} to {target} cannot be unsigned there")
    return input_unsigned, output_unsigned


def _draw_zero_point(request: CaseRequest, dtype: DType, unsigned: bool) -> int:
    if dtype.bits == 8:
        return request.random.draw_integer(0, 255) if unsigned else request.random.draw_integer(-128, 127)
    return request.random.draw_choice((0, 32768)) if unsigned else 0


@case_generator("RESCALE")
def generate_rescale_case(request: CaseRequest) -> SingleNodeGraph:
    source, target, random = request.types["in"], request.types["out"], request.random
    shape = request.draw_shape(1 if request.attrs.get("per_channel") else 0)
    requests_double_round = request.attrs.get("rounding_mode") == "DOUBLE_ROUND"
    scale32 = request.get_attribute(
        "scale32", source is not I48 and (requests_double_round or random.draw_boolean(0.7))
    )
    modes = ["SINGLE_ROUND", *["DOUBLE_ROUND"] * scale32, *["INEXACT_ROUND"] * (request.version >= (1, 0))]
    mode = request.get_attribute("rounding_mode", random.draw_choice(modes))
    if mode not in modes or (scale32 and source is I48):
        raise InfeasibleCase(f"RESCALE of {source} with scale32={scale32} has no {mode}")
    per_channel = request.get_attribute("per_channel", bool(shape) and random.draw_boolean())
    input_unsigned, output_unsigned = _draw_unsigned_flags(request)

    # Scales the values to about the output's range, so that some results saturate and most do not.
    channels, multiplier_bits = shape[-1] if per_channel else 1, 31 if scale32 else 15
    drawn_bits = source.bits if source.bits <= 16 else random.draw_integer(8, source.bits)
    value_bits = request.get_attribute("input_bits", drawn_bits)
    is_full_range = value_bits == source.bits <= 16
    require(is_full_range or (2 <= value_bits <= source.bits > 8 and not input_unsigned), "other input_bits")
    min_shift = max(value_bits + multiplier_bits - min(target.bits + 2, 30), value_bits + 1 if scale32 else 2)
    shifts = (min_shift + random.draw_integers(0, 4, (channels,))).clip(2, 62)
    multipliers = random.draw_integers(2 ** (multiplier_bits - 2), 2**multiplier_bits - 1, (channels,))
    value_range = None if is_full_range else (-(2 ** (value_bits - 1)), 2 ** (value_bits - 1) - 1)
    operands = [
        create_input(source, shape, value_range),
        create_constant(I32 if scale32 else I16, multipliers),
        create_constant(I8, shifts),
        create_constant(source, [_draw_zero_point(request, source, input_unsigned)]),
        create_constant(target, [_draw_zero_point(request, target, output_unsigned)]),
    ]
    attrs = {
        "scale32": scale32,
        "rounding_mode": mode,
        "per_channel": per_channel,
        "input_unsigned": input_unsigned,
        "output_unsigned": output_unsigned,
    }
    return request.create_case(operands, **attrs)


@error_case_generator("cast_input_unsigned_invalid_type", "CAST")
def mark_float_unsigned(case: SingleNodeGraph) -> None:
    require(case[0].type.dtype.is_float, "other types or attributes")
    case.attrs["input_unsigned"] = True


@error_case_generator("wrong_block_size_dimension", *BLOCK_CASTS)
@error_case_generator("wrong_scaled_block_shape_dimension", "CAST")
def add_partial_block(case: SingleNodeGraph) -> None:
    require(case.op != "CAST" or case.outputs[0].dtype.element is not None, "other types or attributes")
    *outer, last = case[0].type.shape
    case.change(0, shape=(*outer, last + 4))
    case.change_output(shape=(*outer, last + 4))


@error_case_generator("rank_mismatch", "CAST_TO_BLOCK_SCALED")
def add_scale_axis(case: SingleNodeGraph) -> None:
    case.change_output(shape=(1, *case.outputs[1].shape), index=1)


@error_case_generator("scale_shape_mismatch", *BLOCK_CASTS)
def grow_scales(case: SingleNodeGraph) -> None:
    first, *others = _get_scale_type(case[0].type.shape).shape
    if case.op == "CAST_FROM_BLOCK_SCALED":
        case.change("input_scale", shape=(first + 1, *others))
    else:
        case.change_output(shape=(first + 1, *others), index=1)


def _get_side_dtype(case: SingleNodeGraph, side: str) -> DType:
    return case[f"{side}_zp"].type.dtype


def _set_zero_point_to_one(side: str, unsigned: bool, case: SingleNodeGraph) -> None:
    require(
        _get_side_dtype(case, side).bits > 8 and case.attrs[f"{side}_unsigned"] == unsigned,
        "other types or attributes",
    )
    case[f"{side}_zp"] = create_constant(_get_side_dtype(case, side), [1])


def _set_unsigned_flag(dtype: DType, side: str, flagged: str, case: SingleNodeGraph) -> None:
    require(
        _get_side_dtype(case, side) is dtype and (side == flagged or _get_side_dtype(case, flagged) is I16),
        "other types or attributes",
    )
    require(
        side != flagged or _get_side_dtype(case, "output" if side == "input" else "input").bits <= 16,
        "other types or attributes",
    )
    case.attrs[f"{flagged}_unsigned"] = True


for _side in ("input", "output"):
    error_case_generator(f"{_side}_zero_point_not_zero", "RESCALE")(
        partial(_set_zero_point_to_one, _side, False)
    )
    error_case_generator(f"u16_{_side}_zero_point_not_valid", "RESCALE")(
        partial(_set_zero_point_to_one, _side, True)
    )

for _name, _arguments in {
    "rescale_i32_output_input_unsigned": (I32, "output", "input"),
    "rescale_i32_input_output_unsigned": (I32, "input", "output"),
    "rescale_i48_input_output_unsigned": (I48, "input", "output"),
    "rescale_i48_input_unsigned": (I48, "input", "input"),
    "rescale_i32_input_unsigned": (I32, "input", "input"),
    "rescale_i32_output_unsigned": (I32, "output", "output"),
}.items():
    error_case_generator(_name, "RESCALE")(partial(_set_unsigned_flag, *_arguments))


@error_case_generator("rescale_input_unsigned_output_unsigned", "RESCALE")
def mark_both_unsigned(case: SingleNodeGraph) -> None:
    require(
        _get_side_dtype(case, "input").bits <= 16 and _get_side_dtype(case, "output").bits <= 16,
        "other types or attributes",
    )
    case.attrs.update(input_unsigned=True, output_unsigned=True)


@error_case_generator("scale_true", "RESCALE")
def set_scale32_on_i48(case: SingleNodeGraph) -> None:
    require(_get_side_dtype(case, "input") is I48, "other types or attributes")
    case.attrs["scale32"] = True
    case["multiplier"] = create_constant(I32, case["multiplier"].value)


@error_case_generator("scale_not_true", "RESCALE")
def set_double_round_without_scale32(case: SingleNodeGraph) -> None:
    require(not case.attrs["scale32"], "other types or attributes")
    case.attrs["rounding_mode"] = "DOUBLE_ROUND"


@error_case_generator("wrong_multiplier_type", "RESCALE")
def widen_multiplier_without_scale32(case: SingleNodeGraph) -> None:
    require(not case.attrs["scale32"], "other types or attributes")
    case["multiplier"] = create_constant(I32, case["multiplier"].value)


@error_case_generator("rescale_per_channel_rank0", "RESCALE")
def set_per_channel_on_scalar(case: SingleNodeGraph) -> None:
    require(not case.attrs["per_channel"], "other types or attributes")
    case.attrs["per_channel"] = True
    case.change(0, shape=())
    case.change_output(shape=())


@error_case_generator("channel_count_mismatch", "RESCALE")
def grow_shift(case: SingleNodeGraph) -> None:
    case["shift"] = create_constant(I8, np.full(case["shift"].type.size + 1, 40))


@error_case_generator("multiplier_negative", "RESCALE")
def negate_multiplier(case: SingleNodeGraph) -> None:
    dtype, shape = case["multiplier"].type
    case["multiplier"] = create_constant(dtype, np.full(shape, -1))


@error_case_generator("rescale_shift_out_of_range", "RESCALE")
def set_shift_to_63(case: SingleNodeGraph) -> None:
    case["shift"] = create_constant(I8, np.full(case["shift"].type.shape, 63))
