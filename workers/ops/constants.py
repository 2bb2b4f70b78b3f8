"""CONST and CONST_SHAPE. The interpreter passes the kernel the constant's value."""

from workers import dtypes as t
from workers.dtypes import DType
from workers.ops.context import NodeContext
from workers.ops.table import FIRST, NEVER, PRO_FP, PRO_INT, Operand, TypeSignature, VersionBound, op
from workers.ops.type_signatures import FP8, INTEGERS, MX_ELEMENTS, SCALED, make_type_signature
from workers.values import Value


def _make_signature(dtype: DType, since: VersionBound = FIRST, before: VersionBound = NEVER) -> TypeSignature:
    """Both profiles have integer constants. Extensions came with 1.0."""
    default = make_type_signature(dtype, since=since)
    profiles = (PRO_FP,) if dtype.is_float else (PRO_INT, PRO_FP)
    if since == FIRST:
        return TypeSignature({"out": dtype}, profiles, before=before)
    return TypeSignature({"out": dtype}, profiles, default.extensions, default.since)


CONSTANT_TYPES = (
    *map(_make_signature, (t.BOOL, *INTEGERS)),
    # Files before 1.0 hold constants of every type that they can name.
    *(
        _make_signature(dtype, before=(1, 0))
        for dtype in (t.I4, t.I48, t.U8, t.U16, t.SHAPE, t.F32, t.F16, t.BF16)
    ),
    *(
        _make_signature(dtype, since=(1, 0))
        for dtype in (t.I4, t.I48, t.I64, t.F32, t.F16, t.BF16, *FP8, t.F8UE8M0, *MX_ELEMENTS, *SCALED)
    ),
)


@op("CONST", inputs=(), outputs=(Operand("output", "out"),), types=CONSTANT_TYPES, infer_shapes=None)
@op("CONST_SHAPE", inputs=(), outputs=(Operand("output", t.SHAPE, rank=1),), types=(), infer_shapes=None)
def get_constant_value(context: NodeContext, value: Value) -> Value:
    return value
