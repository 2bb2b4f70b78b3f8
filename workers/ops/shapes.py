"""DIM, and the arithmetic on shape values of the 1.1 draft. It uses Python integers."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from workers import dtypes as t
from workers.errors import Unpredictable
from workers.ops.attributes import AXIS, Attribute
from workers.ops.axis_rules import AXIS_RULES
from workers.ops.constants import CONSTANT_TYPES
from workers.ops.context import NodeContext
from workers.ops.layout import check_concat_has_inputs
from workers.ops.shape_rules import infer_same_shape
from workers.ops.table import (
    PRO_FP,
    PRO_INT,
    Operand,
    Rule,
    Shape,
    TypeSignature,
    applies_to_version,
    error_if,
    op,
    require,
)
from workers.values import Value

ALLOW_BROADCAST = Attribute("allow_broadcast", bool, False)
VERSION_1_1 = (1, 1)
EXTENSION = "EXT-SHAPE"
SHAPE_TYPES = (TypeSignature({}, extensions=(EXTENSION,), since=VERSION_1_1),)
MAX_SHAPE_LENGTH = {"8K": 16, "none": 64}


def declare_shape_operand(name: str, variadic: bool = False) -> Operand:
    return Operand(name, t.SHAPE, rank=1, variadic=variadic)


def create_shape_value(context: NodeContext, numbers: Iterable[int]) -> np.ndarray:
    numbers, limit = list(numbers), 2**context.level.max_log2_size
    if outside := [number for number in numbers if not -limit <= number < limit]:
        raise Unpredictable(
            "shape_value_overflow",
            f"{context.op} gives {outside[0]}, too large for level {context.level.name}",
        )
    return np.array(numbers, np.int64)


@require("shape_longer_than_level")
def check_shape_length_within_level(context: NodeContext) -> str | None:
    limit = MAX_SHAPE_LENGTH[context.level.name]
    if (longest := max(each.size for each in (*context.inputs, *context.outputs))) > limit:
        return f"a shape has {longest} elements, but level {context.level.name} allows {limit}"
    return None


def iter_dim_signatures() -> Iterator[TypeSignature]:
    """Version 1.0 has no DIM. The 1.1 draft takes the types of CONST, except INT4 and INT48."""
    for dtype in (t.BOOL, t.I8, t.I16, t.I32, t.F16, t.BF16, t.F32):
        profiles: tuple[str, ...] = (PRO_FP,) if dtype.is_float else (PRO_INT, PRO_FP)
        yield TypeSignature({"in": dtype}, profiles, since=(0, 80), before=(1, 0))
    for signature in CONSTANT_TYPES:
        if applies_to_version(signature, VERSION_1_1) and (dtype := signature.types["out"]) not in (
            t.I4,
            t.I48,
        ):
            profiles = (PRO_INT,) if dtype in (t.I8, t.I16, t.I32) else signature.profiles
            yield TypeSignature(
                {"in": dtype}, profiles, (*signature.extensions, EXTENSION), since=VERSION_1_1
            )


def infer_dim_shape(context: NodeContext) -> list[Shape]:
    return [(1,) if context.version >= VERSION_1_1 else ()]


@error_if("dim_output_not_one_value")
def check_dim_output_shape(context: NodeContext) -> str | None:
    if [context.output.shape] != infer_dim_shape(context):
        return f"output is {context.output}, but DIM gives one value"
    return None


@op(
    "DIM",
    inputs=(Operand("input1", "in", rank=(1, None)),),
    outputs=(Operand("output", t.SHAPE),),
    types=iter_dim_signatures,
    attributes=(AXIS,),
    infer_shapes=infer_dim_shape,
    checks=(*AXIS_RULES, check_dim_output_shape),
    since=(0, 80),
)
def compute_dim(context: NodeContext, input1: Value) -> np.ndarray:
    return np.full(context.output.shape, context.input.shape[context.get_attribute(AXIS)], np.int64)


@error_if("input_shape_rank_mismatch")
def check_input_lengths_match(context: NodeContext) -> str | None:
    first, second = context.inputs
    return f"inputs are {first} and {second}, of different lengths" if first.size != second.size else None


@error_if("output_shape_rank_mismatch")
def check_output_length(context: NodeContext) -> str | None:
    if [context.output.shape] != infer_same_shape(context):
        return f"output is {context.output}, but must be as long as input {context.input}"
    return None


def make_minimum_rule(name: str, operand: str, minimum: int) -> Rule:
    def check(context: NodeContext) -> str | None:
        if min(numbers := context.read_numbers(operand), default=minimum) < minimum:
            return f"{operand} is {list(numbers)}, but every element must be at least {minimum}"
        return None

    return require(name)(check)


@require("shape_exponent_out_of_range")
def check_exponent_in_range(context: NodeContext) -> str | None:
    exponents = context.read_numbers("input")
    if not all(0 <= number < context.level.max_log2_size for number in exponents):
        return f"input is {list(exponents)}, but must be within 0..{context.level.max_log2_size - 1}"
    return None


@require("shape_division_undefined")
def check_division_defined(context: NodeContext) -> str | None:
    """The draft allows no negative operand, but Arm's tests divide two negative ones."""
    for dividend, divisor in zip(context.read_numbers("input1"), context.read_numbers("input2"), strict=True):
        if divisor == 0 or dividend * divisor < 0:
            return f"it divides {dividend} by {divisor}, but the quotient must be a number of at least 0"
    return None


DIVISION_RULES = (check_division_defined,)
REMAINDER_RULES = (
    make_minimum_rule("shape_dividend_negative", "input1", 0),
    make_minimum_rule("shape_divisor_smaller_one", "input2", 1),
)
LOGARITHM_RULES = (make_minimum_rule("shape_logarithm_of_zero_or_less", "input", 1),)


def declare_shape_arithmetic(
    name: str, function: Callable[..., int], input_count: int, checks: tuple[Rule, ...] = ()
) -> None:
    @op(
        name,
        inputs=(declare_shape_operand("input"),)
        if input_count == 1
        else (declare_shape_operand("input1"), declare_shape_operand("input2")),
        outputs=(declare_shape_operand("output"),),
        types=SHAPE_TYPES,
        infer_shapes=infer_same_shape,
        checks=(
            *([check_input_lengths_match] if input_count == 2 else []),
            check_output_length,
            check_shape_length_within_level,
            *checks,
        ),
        since=VERSION_1_1,
    )
    def kernel(context: NodeContext, *shapes: np.ndarray) -> np.ndarray:
        return create_shape_value(context, map(function, *(each.tolist() for each in shapes), strict=False))


declare_shape_arithmetic("ADD_SHAPE", operator.add, 2)
declare_shape_arithmetic("SUB_SHAPE", operator.sub, 2)
declare_shape_arithmetic("MUL_SHAPE", operator.mul, 2)
declare_shape_arithmetic("MAX_SHAPE", max, 2)
declare_shape_arithmetic("MIN_SHAPE", min, 2)
declare_shape_arithmetic("MOD_SHAPE", operator.mod, 2, REMAINDER_RULES)
declare_shape_arithmetic("DIV_FLOOR_SHAPE", operator.floordiv, 2, DIVISION_RULES)
declare_shape_arithmetic("DIV_CEIL_SHAPE", lambda a, b: -(-a // b), 2, DIVISION_RULES)
declare_shape_arithmetic("EXP2_SHAPE", lambda a: 1 << a, 1, (check_exponent_in_range,))
declare_shape_arithmetic("LOG2_FLOOR_SHAPE", lambda a: a.bit_length() - 1, 1, LOGARITHM_RULES)
declare_shape_arithmetic("LOG2_CEIL_SHAPE", lambda a: (a - 1).bit_length(), 1, LOGARITHM_RULES)


@error_if("assert_shapes_not_equal", needs=[check_input_lengths_match])
def check_shapes_equal(context: NodeContext) -> str | None:
    if any(each.dtype is not t.SHAPE for each in context.inputs):
        return None
    first, second = context.read_numbers("input1"), context.read_numbers("input2")
    for pair in zip(first, second, strict=True):
        if pair[0] != pair[1] and not (context.get_attribute(ALLOW_BROADCAST) and 1 in pair):
            return f"shapes {list(first)} and {list(second)} differ"
    return None


@op(
    "ASSERT_EQUAL_SHAPE",
    inputs=(declare_shape_operand("input1"), declare_shape_operand("input2")),
    outputs=(),
    types=SHAPE_TYPES,
    attributes=(ALLOW_BROADCAST,),
    infer_shapes=lambda context: [],
    checks=(check_input_lengths_match, check_shapes_equal, check_shape_length_within_level),
    since=VERSION_1_1,
)
def assert_equal_shape(context: NodeContext, *shapes: np.ndarray) -> tuple[Value, ...]:
    return ()


check_concat_shape_has_inputs = replace(check_concat_has_inputs, arm=())


@error_if("concat_shape_rank_zero_input", any_rank=True)
def check_inputs_not_empty(context: NodeContext) -> str | None:
    if any(each.shape in ((), (0,)) for each in context.inputs):
        return "an input is the empty shape of a scalar"
    return None


def infer_total_length(context: NodeContext) -> list[Shape]:
    return [(sum(each.size for each in context.inputs),)]


@error_if("concat_shape_sum_mismatch", needs=[check_concat_shape_has_inputs])
def check_concat_length(context: NodeContext) -> str | None:
    if context.output.size != (total := infer_total_length(context)[0][0]):
        return f"output is {context.output}, but the inputs have {total} elements"
    return None


@op(
    "CONCAT_SHAPE",
    inputs=(declare_shape_operand("input", variadic=True),),
    outputs=(declare_shape_operand("output"),),
    types=SHAPE_TYPES,
    infer_shapes=infer_total_length,
    checks=(
        check_concat_shape_has_inputs,
        check_inputs_not_empty,
        check_concat_length,
        check_shape_length_within_level,
    ),
    since=VERSION_1_1,
)
def concat_shape(context: NodeContext, *shapes: np.ndarray) -> np.ndarray:
    return np.concatenate(shapes)


@error_if("slice_of_empty_shape", any_rank=True, arm=("WrongRank",))
def check_input_not_empty(context: NodeContext) -> str | None:
    return "input is the empty shape of a scalar" if context.input.shape == (0,) else None


@error_if("start_smaller_zero")
def check_start_not_negative(context: NodeContext) -> str | None:
    return f"start is {start}, below 0" if (start := context.read_number("start")) < 0 else None


@error_if("size_smaller_equal_zero")
def check_size_positive(context: NodeContext) -> str | None:
    return f"size is {size}, below 1" if (size := context.read_number("size")) <= 0 else None


@error_if("start_size_outside_bounds")
def check_slice_in_bounds(context: NodeContext) -> str | None:
    if (end := context.read_number("start") + context.read_number("size")) > context.input.size:
        return f"the slice ends at {end}, but input is {context.input}"
    return None


def infer_slice_length(context: NodeContext) -> list[Shape]:
    return [(context.read_number("size"),)]


@error_if("size_output_shape_mismatch", needs=[check_size_positive])
def check_sliced_shape(context: NodeContext) -> str | None:
    if context.output.size != (size := infer_slice_length(context)[0][0]):
        return f"output is {context.output}, but size is {size}"
    return None


@op(
    "SLICE_SHAPE",
    inputs=(
        declare_shape_operand("input"),
        Operand("start", t.I32, rank=1, shape=(1,), parameter=True),
        Operand("size", t.I32, rank=1, shape=(1,), parameter=True),
    ),
    outputs=(declare_shape_operand("output"),),
    types=SHAPE_TYPES,
    infer_shapes=infer_slice_length,
    checks=(
        check_input_not_empty,
        check_start_not_negative,
        check_size_positive,
        check_slice_in_bounds,
        check_sliced_shape,
        check_shape_length_within_level,
    ),
    since=VERSION_1_1,
)
def slice_shape(context: NodeContext, input: np.ndarray, start: np.ndarray, size: np.ndarray) -> np.ndarray:
    return input[start.item() : start.item() + size.item()]
