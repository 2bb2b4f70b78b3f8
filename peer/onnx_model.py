"""onnxruntime on our FP32 networks, as a limit for speed. It needs the `benchmark` extra."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime
from onnx import NodeProto, TensorProto, helper, numpy_helper

from workers.graph import Block, Graph, Node
from workers.values import Value

OPSET, IR_VERSION = 18, 8
# Operators that differ only in name, with the number of operands that ONNX takes.
RENAMED_OPERATORS = {
    "ADD": ("Add", 2),
    "SUB": ("Sub", 2),
    "MUL": ("Mul", 2),
    "MATMUL": ("MatMul", 2),
    "RESHAPE": ("Reshape", 2),
    "EXP": ("Exp", 1),
    "ERF": ("Erf", 1),
    "RECIPROCAL": ("Reciprocal", 1),
}
REDUCTIONS = {"REDUCE_SUM": "ReduceSum", "REDUCE_MAX": "ReduceMax"}
POOLS = {"MAX_POOL2D": "MaxPool", "AVG_POOL2D": "AveragePool"}
TO_CHANNELS_FIRST, TO_CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def convert_to_onnx(graph: Graph) -> bytes:
    """Convolutions are wrapped in transposes, which onnxruntime cancels as it loads the model."""
    main, converter = graph.main, _Converter(graph.main)
    for node in main.nodes:
        if not node.is_constant:
            converter.names[node.outputs[0]] = converter.convert_node(node)
    inputs, outputs = (
        [
            helper.make_tensor_value_info(
                converter.get_name(name), TensorProto.FLOAT, main.tensors[name].type.shape
            )
            for name in names
        ]
        for names in (main.inputs, main.outputs)
    )
    converted = helper.make_graph(converter.nodes, "main", inputs, outputs, converter.constants)
    model = helper.make_model(
        converted, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
    )
    return bytes(model.SerializeToString())


def load_session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_session(session: Any, inputs: Mapping[str, Value]) -> list[np.ndarray]:
    return list(session.run(None, dict(inputs)))


class _Converter:
    def __init__(self, block: Block) -> None:
        self.block = block
        self.names = {name: name for name in block.inputs}
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def get_name(self, name: str) -> str:
        return self.names.get(name) or self.add_constant(self.read_constant(name))

    def read_constant(self, name: str) -> np.ndarray:
        payload = self.block.tensors[name].payload
        assert payload is not None
        return np.asarray(payload())

    def add_constant(self, values: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(values), f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def add_node(self, op: str, inputs: Sequence[str], **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"tensor{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def convert_node(self, node: Node) -> str:
        if node.op in RENAMED_OPERATORS:
            op, operand_count = RENAMED_OPERATORS[node.op]
            return self.add_node(op, [*map(self.get_name, node.inputs[:operand_count])])
        x = self.get_name(node.inputs[0])
        match node.op:
            case "CLAMP":
                bounds = (np.float32(node.attrs[name]) for name in ("min_val", "max_val"))
                return self.add_node("Clip", [x, *map(self.add_constant, bounds)])
            case "RSQRT":
                return self.add_node("Reciprocal", [self.add_node("Sqrt", [x])])
            case "TRANSPOSE":
                return self.add_node("Transpose", [x], perm=node.attrs["perms"])
            case "SLICE":
                start, size = map(self.read_constant, node.inputs[1:])
                return self.add_node("Slice", [x, self.add_constant(start), self.add_constant(start + size)])
            case op if op in REDUCTIONS:
                return self.add_node(REDUCTIONS[op], [x, self.add_constant([node.attrs["axis"]])])
        y = self.convert_window_node(node, self.add_node("Transpose", [x], perm=TO_CHANNELS_FIRST))
        return self.add_node("Transpose", [y], perm=TO_CHANNELS_LAST)

    def convert_window_node(self, node: Node, x: str) -> str:
        pad = node.attrs["pad"]
        window = {"pads": (*pad[::2], *pad[1::2]), "strides": node.attrs["stride"]}
        if node.op in POOLS:
            return self.add_node(POOLS[node.op], [x], kernel_shape=node.attrs["kernel"], **window)
        weights, groups = self.read_constant(node.inputs[1]), 1
        if node.op == "DEPTHWISE_CONV2D":
            *kernel, groups, _ = weights.shape
            weights = weights.transpose(2, 3, 0, 1).reshape(-1, *kernel, 1)
        operands = x, self.add_constant(weights.transpose(TO_CHANNELS_FIRST)), self.get_name(node.inputs[2])
        return self.add_node("Conv", operands, group=groups, dilations=node.attrs["dilation"], **window)
