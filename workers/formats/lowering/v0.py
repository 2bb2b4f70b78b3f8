"""Gives the nodes of 0.40 to 0.80 their 1.x operands and attributes.

This changes syntax and never repairs: an illegal graph stays illegal for the same reason.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import msgspec
import numpy as np

from workers.dtypes import F32, I8, I16, I32, SHAPE, U8, U16, UNKNOWN, DType
from workers.formats.encoding import decode_payload, view_payload_bytes
from workers.formats.lowering.attributes import FIELDS, FieldSpec, define_table_type, validate_attributes
from workers.formats.lowering.declarations import parse_dtype
from workers.formats.lowering.entries import Int32, OperatorEntry
from workers.formats.schema import ATTRIBUTES
from workers.graph import Node, Tensor, TensorType, Version
from workers.graph.limits import MAX_RANK
from workers.values import narrow_to_dtype

_names = list(ATTRIBUTES)
OPERATORS = {*_names[: _names.index("VARIABLE")], "FULLY_CONNECTED", "DIM"}

_FIELDS: dict[str, FieldSpec] = FIELDS | {
    name: field_spec
    for names, field_spec in [
        ("input_zp input1_zp weight_zp output_zp a_zp b_zp min_int max_int pad_const_int", (Int32, 0)),
        ("output_shape padding new_shape multiples start size scale offset border", FIELDS["perms"]),
        ("multiplier table", FIELDS["perms"]),
        ("min_fp max_fp pad_const_fp", (float | list[int] | bytes, 0.0)),
        ("then_branch else_branch cond_branch body_branch identifier config", (str, "")),
        ("accum_dtype", FIELDS["acc_type"]),
        ("double_round", (bool, False)),
    ]
    for name in names.split()
}


@dataclass
class _LegacyNode:
    """A node being upgraded. `attrs` starts as the file's fields; those that 1.x lacks are dropped."""

    op: str
    entry: OperatorEntry
    attrs: dict[str, Any]
    tensors: dict[str, Tensor]
    version: Version
    index: int
    location: str
    constants: list[Node] = field(default_factory=list)
    extra_attributes: tuple[str, ...] = ()  # attributes that stay although 1.x lacks them

    def get_input_type(self, index: int = 0) -> TensorType:
        return self._get_type(self.entry.inputs[index : index + 1])

    def get_output_type(self) -> TensorType:
        return self._get_type(self.entry.outputs[:1])

    def _get_type(self, names: Sequence[str]) -> TensorType:
        return self.tensors[names[0]].type if names and names[0] in self.tensors else TensorType(UNKNOWN, ())

    def add_operand(self, role: str, dtype: DType, value: np.ndarray) -> None:
        name = f"<{role} of node {self.index}>"
        while name in self.tensors:
            name += "'"
        self.tensors[name] = Tensor(TensorType(dtype, value.shape), lambda: value)
        self.constants.append(Node("CONST_SHAPE" if dtype is SHAPE else "CONST", (), (name,), {}))

    def move_to_operand(self, role: str, dtype: DType) -> None:
        """The value is not narrowed, since rules must see a zero point that its type could not hold."""
        self.add_operand(role, dtype, np.array(self.attrs[role], np.int64, ndmin=1))

    def read_float_field(self, name: str) -> np.ndarray:
        """A float32: a number to 0.50, and four bytes from 0.60."""
        value = self.attrs[name]
        if isinstance(value, list | bytes):
            return decode_payload(
                value or bytes(4), TensorType(F32, (1,)), self.version, f"{self.location}: {name}"
            )
        return narrow_to_dtype(np.array([value]), F32)


type Upgrade = Callable[[_LegacyNode], None]
_UPGRADES: dict[str, tuple[list[str], Upgrade]] = {}


def _register_upgrade(ops: str, fields: str) -> Callable[[Upgrade], Upgrade]:
    def register(upgrade: Upgrade) -> Upgrade:
        _UPGRADES.update(dict.fromkeys(ops.split(), (fields.split(), upgrade)))
        return upgrade

    return register


@cache
def _get_table_type(op: str) -> type[msgspec.Struct]:
    names = _UPGRADES[op][0] if op in _UPGRADES else [name for name in ATTRIBUTES[op] if name != "nan_mode"]
    shift: FieldSpec = FIELDS["axis"] if op == "MUL" else FIELDS["perms"]
    return define_table_type(op, {name: shift if name == "shift" else _FIELDS[name] for name in names})


def lower_old_node(
    op: str, entry: OperatorEntry, index: int, tensors: dict[str, Tensor], version: Version, location: str
) -> tuple[Node, list[Node]]:
    """The node, and the constants that its attributes became. Those are declared in `tensors`."""
    node = _LegacyNode(
        op,
        entry,
        validate_attributes(entry.attribute, _get_table_type(op), location),
        tensors,
        version,
        index,
        location,
    )
    if op in _UPGRADES:
        _UPGRADES[op][1](node)
    attrs = {"nan_mode": "PROPAGATE"} | node.attrs
    names = (*ATTRIBUTES.get(op, ["acc_type"]), *node.extra_attributes)
    inputs = (*entry.inputs, *(constant.outputs[0] for constant in node.constants))
    return Node(op, inputs, entry.outputs, {name: attrs[name] for name in names}), node.constants


@_register_upgrade(
    "CONV2D CONV3D DEPTHWISE_CONV2D", "pad stride dilation input_zp weight_zp accum_dtype local_bound"
)
@_register_upgrade("FULLY_CONNECTED", "input_zp weight_zp accum_dtype")
def _upgrade_convolution(node: _LegacyNode) -> None:
    node.move_to_operand("input_zp", node.get_input_type(0).dtype)
    node.move_to_operand("weight_zp", node.get_input_type(1).dtype)
    node.attrs["acc_type"] = node.get_output_type().dtype


@_register_upgrade(
    "TRANSPOSE_CONV2D", "out_pad stride output_shape input_zp weight_zp accum_dtype local_bound"
)
def _upgrade_transpose_convolution(node: _LegacyNode) -> None:
    _upgrade_convolution(node)
    node.extra_attributes = ("output_shape",)


@_register_upgrade("MATMUL", "a_zp b_zp accum_dtype")
def _upgrade_matmul(node: _LegacyNode) -> None:
    node.move_to_operand("a_zp", node.get_input_type(0).dtype)
    node.move_to_operand("b_zp", node.get_input_type(1).dtype)


_POOL = "pad kernel stride input_zp output_zp accum_dtype"
_register_upgrade("MAX_POOL2D", _POOL)(lambda node: None)


@_register_upgrade("AVG_POOL2D", _POOL)
def _upgrade_average_pool(node: _LegacyNode) -> None:
    node.move_to_operand("input_zp", node.get_input_type().dtype)
    node.move_to_operand("output_zp", node.get_output_type().dtype)
    if node.version < (0, 50):
        node.attrs["acc_type"] = F32 if node.get_input_type().dtype.is_float else I32
    else:
        node.attrs["acc_type"] = parse_dtype(node.attrs["accum_dtype"], f"{node.location}: accum_dtype")


@_register_upgrade("NEGATE", "input1_zp output_zp")
def _upgrade_negate(node: _LegacyNode) -> None:
    node.move_to_operand("input1_zp", node.get_input_type().dtype)
    node.move_to_operand("output_zp", node.get_output_type().dtype)


@_register_upgrade("MUL", "shift")
def _upgrade_mul(node: _LegacyNode) -> None:
    node.move_to_operand("shift", I8)


@_register_upgrade("TABLE", "table")
def _upgrade_table(node: _LegacyNode) -> None:
    node.move_to_operand("table", node.get_input_type().dtype)


@_register_upgrade(
    "RESCALE",
    "input_zp output_zp multiplier shift scale32 double_round per_channel input_unsigned output_unsigned",
)
def _upgrade_rescale(node: _LegacyNode) -> None:
    attrs, source, result = node.attrs, node.get_input_type().dtype, node.get_output_type().dtype
    node.move_to_operand("multiplier", I32 if attrs["scale32"] else I16)
    node.move_to_operand("shift", I8)
    node.move_to_operand("input_zp", source)
    node.move_to_operand("output_zp", result)
    attrs["rounding_mode"] = "DOUBLE_ROUND" if attrs["double_round"] else "SINGLE_ROUND"
    attrs["input_unsigned"] |= source in (U8, U16)
    attrs["output_unsigned"] |= result in (U8, U16)


@_register_upgrade("PAD", "padding pad_const_int pad_const_fp")
def _upgrade_pad(node: _LegacyNode) -> None:
    dtype = node.get_input_type().dtype
    node.move_to_operand("padding", SHAPE)
    value = (
        node.read_float_field("pad_const_fp") if dtype.is_float else np.array([node.attrs["pad_const_int"]])
    )
    node.add_operand("pad_const", dtype, narrow_to_dtype(value, dtype))


@_register_upgrade("CLAMP", "min_int max_int min_fp max_fp")
def _upgrade_clamp(node: _LegacyNode) -> None:
    dtype = node.get_input_type().dtype
    low, high = node.attrs["min_int"], node.attrs["max_int"]
    if dtype.is_float:
        low, high = node.read_float_field("min_fp").item(), node.read_float_field("max_fp").item()
    elif dtype.kind == "int" and low <= high:  # the fields are int32 whatever the type
        low, high = (int(min(max(bound, dtype.min), dtype.max)) for bound in (low, high))
    node.attrs |= {"min_val": low, "max_val": high}


@_register_upgrade("RESHAPE", "new_shape")
def _upgrade_reshape(node: _LegacyNode) -> None:
    shape, size = node.attrs["new_shape"], node.get_input_type().size
    known = [length for length in shape if length != -1]
    is_inferred = len(known) == len(shape) - 1 and min(known, default=1) > 0 and len(shape) <= MAX_RANK
    if is_inferred and 0 < size < 2**63 and size % math.prod(known) == 0:
        axis, inferred = shape.index(-1), size // math.prod(known)
        node.attrs["new_shape"] = (*shape[:axis], inferred, *shape[axis + 1 :])
        dtype, declared = node.get_output_type()
        if declared[axis : axis + 1] == (-1,):
            name, resolved = node.entry.outputs[0], (*declared[:axis], inferred, *declared[axis + 1 :])
            node.tensors[name] = replace(node.tensors[name], type=TensorType(dtype, resolved))
    node.move_to_operand("new_shape", SHAPE)


@_register_upgrade("TILE", "multiples")
@_register_upgrade("SLICE", "start size")
@_register_upgrade("RESIZE", "scale offset border mode")
def _upgrade_shape_attributes(node: _LegacyNode) -> None:
    for name, value in node.attrs.items():
        if isinstance(value, tuple):
            node.move_to_operand(name, SHAPE)


@_register_upgrade("COND_IF", "then_branch else_branch")
@_register_upgrade("WHILE_LOOP", "cond_branch body_branch")
def _upgrade_control_flow(node: _LegacyNode) -> None:
    node.attrs = {name.replace("branch", "graph"): body for name, body in node.attrs.items()}


@_register_upgrade("CUSTOM", "identifier config operator_name domain_name implementation_attrs")
def _upgrade_custom(node: _LegacyNode) -> None:
    attrs = node.attrs
    attrs["operator_name"] = attrs["operator_name"] or attrs["identifier"]
    attrs["domain_name"] = attrs["domain_name"] or attrs["config"]
    attrs["implementation_attrs"] = view_payload_bytes(attrs["implementation_attrs"], node.location).tobytes()
