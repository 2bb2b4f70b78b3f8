"""The layout of 1.x graph files: enums in order of value, and fields in order of slot."""

from typing import Any, NamedTuple

from workers.dtypes import DType
from workers.ops import OPERATORS
from workers.ops.attributes import SCALE_BLOCK_SIZE, Attribute

# A parsed graph file with the keys of flatc's text. Payloads are lists of ints, or bytes-like.
type Document = dict[str, Any]
type Enum = dict[int, str]


def make_enum(names: str) -> Enum:
    return dict(enumerate(["UNKNOWN", *names.split()]))


# An operator's number is also the tag of its attribute table.
OP = make_enum("""
    ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D TRANSPOSE_CONV2D CLAMP ERF
    SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND
    LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS
    BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER
    GREATER_EQUAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE
    REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP
    VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE MATMUL_T_BLOCK_SCALED CAST_FROM_BLOCK_SCALED
    CAST_TO_BLOCK_SCALED DIM CONCAT_SHAPE ADD_SHAPE SUB_SHAPE MUL_SHAPE SLICE_SHAPE EXP2_SHAPE LOG2_CEIL_SHAPE
    LOG2_FLOOR_SHAPE MAX_SHAPE MIN_SHAPE MOD_SHAPE DIV_CEIL_SHAPE DIV_FLOOR_SHAPE ASSERT_EQUAL_SHAPE
    CONV2D_BLOCK_SCALED MAX_POOL2D_ADAPTIVE AVG_POOL2D_ADAPTIVE RESHAPE_BLOCK_SCALED ROW_GATHER_BLOCK_SCALED
    ROW_GATHER MATMUL_T ARGMIN
""")
ATTRIBUTES = {op: [each.name for each in OPERATORS[op].attributes] for op in OP.values() if op != "UNKNOWN"}
DTYPE = make_enum(
    "BOOL INT4 INT8 INT16 INT32 INT48 FP32 FP16 BF16 SHAPE FP8E4M3 FP8E5M2 FP6E2M3 FP6E3M2 FP4E2M1 FP8UE8M0 "
    "INT64 MXINT8"
)
BLOCK_SIZES = {0: "UNKNOWN", 1: "BLOCK_SIZE_1", 32: "BLOCK_SIZE_32"}
BLOCK_SHAPES = {0: "UNKNOWN", 32: "BLOCK_SHAPE_32"}
FEATURE_BITS = {"MXFP": 2, "CAST_INPUT_UNSIGNED": 4}
# The release of Arm's serialization library whose layout this is.
READER_RELEASE = (2026, 11)

# Files encode these as IDENTITY with their own attribute table; Arm's model rejects their operator codes.
ENCODED_AS_IDENTITY = ("VARIABLE_READ", "VARIABLE_WRITE")

_WORDS = {"ARGMAX": "ArgMax", "ARGMIN": "ArgMin", "FFT2D": "FFT2d", "RFFT2D": "RFFT2d"}
_WORDS |= {"MATMUL": "MatMul", "INTDIV": "IntDiv"}


def get_attribute_table_name(op: str) -> str:
    return "".join(_WORDS.get(word) or word.capitalize() for word in op.split("_")) + "Attribute"


class Field(NamedTuple):
    name: str
    kind: str  # a struct code; "string", "strings", "ints", "shorts", "bytes"; "table", "tables" or "union"
    table: str = ""
    enum: Enum | None = None


type Tables = dict[str, list[Field]]


def _make_fields(kind: str, names: str) -> list[Field]:
    return [Field(name, kind) for name in names.split()]


def _make_attribute_field(attribute: Attribute[Any]) -> Field:
    if attribute.choices:
        return Field(attribute.name, "I", enum=make_enum(" ".join(attribute.choices)))
    if attribute.type is DType or attribute == SCALE_BLOCK_SIZE:
        return Field(attribute.name, "I", enum=DTYPE if attribute.type is DType else BLOCK_SIZES)
    return Field(attribute.name, _KINDS_BY_TYPE[attribute.type])


# `float` stands for CLAMP's bounds, which are bytes in the input's element type.
_KINDS_BY_TYPE = {int: "i", bool: "?", str: "string", bytes: "bytes", float: "bytes", tuple[int, ...]: "ints"}
ATTRIBUTE_FIELDS = {
    attribute.name: _make_attribute_field(attribute)
    for operator in OPERATORS.values()
    for attribute in operator.attributes
}

_NAME = Field("name", "string")
_DATA = Field("data", "bytes")
_OPERANDS = _make_fields("strings", "inputs outputs")
_TAGS = {number: get_attribute_table_name(op) for number, op in OP.items()} | {0: "NONE"}

TABLES: Tables = {
    "graph": [
        Field("version", "table", "version"),
        Field("regions", "tables", "region"),
        Field("software_version", "table", "release"),
        Field("compatibility", "table", "compatibility"),
    ],
    "version": [*_make_fields("i", "_major _minor _patch"), Field("_draft", "?")],
    "release": [*_make_fields("i", "_major _minor _micro"), Field("_modifier", "string")],
    "compatibility": [Field("min_reader_version", "table", "release"), Field("features", "Q")],
    "region": [_NAME, Field("blocks", "tables", "block")],
    "block": [
        _NAME,
        Field("operators", "tables", "operator"),
        Field("tensors", "tables", "tensor"),
        *_OPERANDS,
        Field("shapes", "tables", "shape"),
    ],
    "operator": [
        Field("op", "I", enum=OP),
        Field("attribute_type", "B", enum=_TAGS),
        Field("attribute", "union"),
        *_OPERANDS,
        Field("location", "table", "location"),
    ],
    "location": [Field("text", "string")],
    "tensor": [
        _NAME,
        Field("shape", "ints"),
        Field("type", "I", enum=DTYPE),
        _DATA,
        *_make_fields("?", "variable is_unranked"),
        Field("variable_name", "string"),
        *_make_fields("Q", "offset size"),
        Field("scale_type", "I", enum=DTYPE),
        Field("scale_data", "bytes"),
        Field("block_shape", "I", enum=BLOCK_SHAPES),
        *_make_fields("Q", "scale_offset scale_size"),
    ],
    "shape": [_NAME, Field("rank", "I"), _DATA],
    **{
        get_attribute_table_name(op): [ATTRIBUTE_FIELDS[name] for name in names]
        for op, names in ATTRIBUTES.items()
    },
}
