"""RESCALE."""

from collections.abc import Iterator

import numpy as np

from workers.dtypes import I8, I16, I32, I48, U8, U16, DType
from workers.error_bounds import Exact, Precision, RescaleInexact, Tile
from workers.kernels.scaling import Scaling, apply_scale, require_in_range
from workers.ops.attributes import INPUT_UNSIGNED, Attribute
from workers.ops.context import NodeContext
from workers.ops.pointwise import declare_scalar_parameter, declare_unary
from workers.ops.table import PRO_INT, Operand, Rule, TypeSignature, error_if, require
from workers.tiling import iter_tile_indices, slice_broadcast_operand, view_tile
from workers.values import view_bits, widen_value

ROUNDING_EXTENSIONS = {
    "SINGLE_ROUND": (),
    "INEXACT_ROUND": ("EXT-INEXACTROUND",),
    "DOUBLE_ROUND": ("EXT-DOUBLEROUND",),
}
SCALE32 = Attribute("scale32", bool, True)
ROUNDING_MODE = Attribute("rounding_mode", str, "SINGLE_ROUND", choices=tuple(ROUNDING_EXTENSIONS))
PER_CHANNEL = Attribute("per_channel", bool, False)
OUTPUT_UNSIGNED = Attribute("output_unsigned", bool, False)
UNSIGNED_FLAGS = {"input": INPUT_UNSIGNED, "output": OUTPUT_UNSIGNED}
UNSIGNED = {I8: U8, I16: U16}


def _iter_signatures() -> Iterator[TypeSignature]:
    for source in (I8, I16, I32, I48):
        for target in (I8, I16, I32):
            yield TypeSignature(
                {"in": source, "out": target}, (PRO_INT,), ("EXT-INT16",) if source is I48 else ()
            )
    for unsigned, signed in ((U8, I8), (U8, I16), (U16, I16)):
        yield TypeSignature({"in": unsigned, "out": signed}, (PRO_INT,), before=(1, 0))
        yield TypeSignature({"in": signed, "out": unsigned}, (PRO_INT,), before=(1, 0))


def _get_declared_type(context: NodeContext, side: str) -> DType:
    return context.input.dtype if side == "input" else context.output.dtype


def _get_value_type(context: NodeContext, side: str) -> DType:
    """How the bits of "input" or "output" are to be read."""
    dtype = _get_declared_type(context, side)
    return UNSIGNED.get(dtype, dtype) if context.get_attribute(UNSIGNED_FLAGS[side]) else dtype


def _get_zero_point(context: NodeContext, side: str) -> int:
    if (zero_point := int(context.read_number(f"{side}_zp"))) >= 0:
        return zero_point
    dtype = _get_value_type(context, side)
    return zero_point if dtype is _get_declared_type(context, side) else zero_point % 2**dtype.bits


def _make_zero_point_rules(side: str) -> tuple[Rule, Rule]:
    def check_zero(context: NodeContext) -> str | None:
        dtype = _get_value_type(context, side)
        if dtype not in (I8, U8, U16) and (zero_point := _get_zero_point(context, side)) != 0:
            return f"{side}_zp is {zero_point}, but {dtype} takes no zero point"
        return None

    def check_u16(context: NodeContext) -> str | None:
        if _get_value_type(context, side) is U16 and (zero_point := _get_zero_point(context, side)) not in (
            0,
            32768,
        ):
            return f"{side}_zp is {zero_point}, but u16 takes only 0 or 32768"
        return None

    return Rule(f"{side}_zero_point_not_zero", check_zero), Rule(
        f"u16_{side}_zero_point_not_valid", check_u16
    )


def _make_wide_type_rule(dtype: DType, side: str, flagged: str) -> Rule:
    """The `flagged` side cannot be unsigned while `side` has `dtype`."""

    def check(context: NodeContext) -> str | None:
        if _get_declared_type(context, side) is not dtype or not context.get_attribute(
            UNSIGNED_FLAGS[flagged]
        ):
            return None
        if (
            context.version < (1, 0) and _get_value_type(context, flagged) is U8
        ):  # 0.80 pairs u8 with any type
            return None
        return f"{flagged}_unsigned is set, but {side} is {dtype}"

    sides = side if side == flagged else f"{side}_{flagged}"
    return Rule(f"rescale_{dtype}_{sides}_unsigned", check, since=(0, 80))


@error_if("rescale_input_unsigned_output_unsigned", since=(1, 0))
def check_one_side_signed(context: NodeContext) -> str | None:
    if context.get_attribute(INPUT_UNSIGNED) and context.get_attribute(OUTPUT_UNSIGNED):
        return "input_unsigned and output_unsigned are both set"
    return None


@error_if("scale_true")
def check_scale32_input_type(context: NodeContext) -> str | None:
    if context.get_attribute(SCALE32) and context.input.dtype is I48:
        return f"scale32 is set, but input is {context.input}"
    return None


@error_if("scale_not_true")
def check_double_round_has_scale32(context: NodeContext) -> str | None:
    if context.get_attribute(ROUNDING_MODE) == "DOUBLE_ROUND" and not context.get_attribute(SCALE32):
        return "DOUBLE_ROUND needs scale32"
    return None


@error_if("wrong_multiplier_type", since=(1, 0))
def check_multiplier_type(context: NodeContext) -> str | None:
    multiplier, scale32 = context.get_operand_type("multiplier"), context.get_attribute(SCALE32)
    expected = I32 if scale32 else I16
    if multiplier.dtype is not expected:
        return f"multiplier is {multiplier}, but scale32={scale32} needs {expected}"
    return None


@error_if("rescale_per_channel_rank0", any_rank=True)
def check_channel_axis_exists(context: NodeContext) -> str | None:
    if context.get_attribute(PER_CHANNEL) and context.input.rank == 0:
        return f"per_channel is set, but input {context.input} has no channel axis"
    return None


@error_if("channel_count_mismatch", needs=[check_channel_axis_exists])
def check_channel_count(context: NodeContext) -> str | None:
    channels = context.input.shape[-1] if context.get_attribute(PER_CHANNEL) else 1
    for name in ("multiplier", "shift"):
        if (operand := context.get_operand_type(name)).size != channels:
            granularity = "per channel" if context.get_attribute(PER_CHANNEL) else "per tensor"
            return f"{name} is {operand}, but scaling {context.input} {granularity} needs {channels} values"
    return None


def _read_parameter(context: NodeContext, name: str) -> np.ndarray:
    return np.asarray(context.read(context.positions[name]))


@require("multiplier_negative")
def check_multiplier_not_negative(context: NodeContext) -> str | None:
    if (minimum := _read_parameter(context, "multiplier").min()) < 0:
        return f"multiplier holds {minimum}, but must not be negative"
    return None


@require("rescale_shift_out_of_range")
def check_shift_in_range(context: NodeContext) -> str | None:
    shifts = _read_parameter(context, "shift")
    for shift in (int(shifts.min()), int(shifts.max())):
        if not 2 <= shift <= 62:
            return f"shift holds {shift}, but must be in 2..62"
    return None


def _create_scaling(context: NodeContext, x: np.ndarray, bias: np.ndarray | None = None) -> Scaling:
    multiplier, shift = _read_parameter(context, "multiplier"), _read_parameter(context, "shift")
    input_zp, dtype = _get_zero_point(context, "input"), _get_value_type(context, "input")
    addend: np.ndarray | int = -input_zp
    if bias is not None:
        addend = bias.astype(np.int64) - input_zp
        if len(bias) != len(multiplier):
            addend, multiplier, shift = np.broadcast_arrays(addend, multiplier, shift)
    scaling = Scaling(
        values=(x if dtype is context.input.dtype else view_bits(x)).reshape(-1, multiplier.size),
        addend=addend,
        multiplier=multiplier,
        shift=shift,
        min_shift=int(shift.min()),
        output_zp=_get_zero_point(context, "output"),
        double_round=context.get_attribute(ROUNDING_MODE) == "DOUBLE_ROUND",
    )
    limits = int(dtype.min) - input_zp, int(dtype.max) - input_zp
    require_in_range(scaling, limits, context.get_attribute(SCALE32))
    return scaling


def is_exact_and_signed(context: NodeContext) -> bool:
    is_unsigned = context.get_attribute(INPUT_UNSIGNED) or context.get_attribute(OUTPUT_UNSIGNED)
    return not is_unsigned and context.get_attribute(ROUNDING_MODE) != "INEXACT_ROUND"


def rescale_sums(
    context: NodeContext, sums: np.ndarray, bias: np.ndarray | None, bounds: tuple[int, int] | None
) -> np.ndarray:
    """RESCALE of `sums + bias`, which must fit the input type. `bounds` narrow the saturation."""
    dtype = _get_value_type(context, "output")
    result = apply_scale(
        _create_scaling(context, sums, bias), dtype, bounds or (int(dtype.min), int(dtype.max))
    )
    return result.view(context.output.dtype.storage).reshape(sums.shape)


def _get_precision(context: NodeContext, *_: np.ndarray) -> Precision:
    inexact = context.get_attribute(ROUNDING_MODE) == "INEXACT_ROUND"
    return RescaleInexact(context.get_attribute(OUTPUT_UNSIGNED)) if inexact else Exact()


def _iter_unrounded_tiles(
    context: NodeContext, x: np.ndarray, multiplier: np.ndarray, shift: np.ndarray, *_: np.ndarray
) -> Iterator[Tile]:
    """The real results of INEXACT_ROUND, and the error that four float32 roundings and the last one allow."""
    scaling = _create_scaling(context, x)
    values = scaling.values.reshape(x.shape)
    factors = np.ldexp(widen_value(multiplier), -shift).reshape((*[1] * (x.ndim - 1), -1) if x.ndim else ())
    for index in iter_tile_indices(x.shape):
        scaled = (widen_value(view_tile(values, index)) + scaling.addend) * slice_broadcast_operand(
            factors, index
        )
        reference = np.asarray(scaled + scaling.output_zp)
        yield Tile(0, index, reference, np.asarray(0.5 + (3 * np.abs(scaled) + np.abs(reference)) * 2.0**-24))


def _get_extensions(context: NodeContext) -> tuple[str, ...]:
    return ROUNDING_EXTENSIONS[context.get_attribute(ROUNDING_MODE)] if context.version >= (1, 0) else ()


@declare_unary(
    "RESCALE",
    _iter_signatures,
    operand="input",
    parameters=[
        Operand("multiplier", None, rank=1, parameter=True),
        Operand("shift", I8, rank=1, parameter=True),
        declare_scalar_parameter("input_zp", "in"),
        declare_scalar_parameter("output_zp", "out"),
    ],
    attributes=[SCALE32, ROUNDING_MODE, PER_CHANNEL, INPUT_UNSIGNED, OUTPUT_UNSIGNED],
    checks=(
        *_make_zero_point_rules("input"),
        *_make_zero_point_rules("output"),
        check_scale32_input_type,
        check_double_round_has_scale32,
        check_one_side_signed,
        _make_wide_type_rule(I32, "output", flagged="input"),
        _make_wide_type_rule(I32, "input", flagged="output"),
        _make_wide_type_rule(I48, "input", flagged="output"),
        _make_wide_type_rule(I48, "input", flagged="input"),
        _make_wide_type_rule(I32, "input", flagged="input"),
        _make_wide_type_rule(I32, "output", flagged="output"),
        check_multiplier_type,
        check_channel_axis_exists,
        check_channel_count,
        check_multiplier_not_negative,
        check_shift_in_range,
    ),
    precision=_get_precision,
    tiles=_iter_unrounded_tiles,
    extensions=_get_extensions,
    elementwise=False,
)
def compute_rescale(context: NodeContext, x: np.ndarray, *_: np.ndarray) -> np.ndarray:
    """INEXACT_ROUND is computed as SINGLE_ROUND, which meets its bound."""
    return rescale_sums(context, x, None, None)
