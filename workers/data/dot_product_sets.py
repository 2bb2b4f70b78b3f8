"""The six data sets of the spec's Appendix A, for any floating-point dot-product node.

The spec requires the variance and bias limits of a dot product on these data only.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from workers.data.dot_product_values import OperandData, compute_bound, generate_operand
from workers.dtypes import BLOCK_SCALED, F32, DType
from workers.errors import Unsupported
from workers.graph import Block, Graph, Node, Tensor, TensorType
from workers.graph.payload import Payload
from workers.ops.signature import get_input_operands
from workers.ops.table import Shape
from workers.values import Scaled, Value

MIN_DOT_PRODUCTS = 1000
MAX_ENLARGED_ELEMENTS = 2**26  # of one operand

CONVOLUTIONS = ("CONV2D", "CONV3D", "TRANSPOSE_CONV2D", "CONV2D_BLOCK_SCALED", "FULLY_CONNECTED")
MATMULS = ("MATMUL", "MATMUL_T", "MATMUL_T_BLOCK_SCALED")
POOLS = ("AVG_POOL2D", "AVG_POOL2D_ADAPTIVE")
FFTS = ("FFT2D", "RFFT2D")
SEPARATE_SCALES = ("CONV2D_BLOCK_SCALED", "MATMUL_T_BLOCK_SCALED")
DOT_PRODUCT_OPERATORS = frozenset({*CONVOLUTIONS, *MATMULS, *POOLS, *FFTS, "DEPTHWISE_CONV2D", "REDUCE_SUM"})


def _describe_operands(
    op: str, shapes: Sequence[Shape], attrs: Mapping[str, Any], test_set: int, bound: float
) -> list[OperandData]:
    """For each of `shapes`, which omit scales and parameters."""
    shape = shapes[0]
    if op in FFTS:
        data = OperandData(test_set, len(shapes) * math.prod(shape[1:]), bound, 0, 1, shape[1:])
        return [data._replace(offset=part * math.prod(shape)) for part in range(len(shapes))]
    if op in POOLS:
        kernel = tuple(map(int, attrs["kernel"]))
        return [OperandData(test_set, math.prod(kernel), bound, 0, 1, (*kernel, shape[-1]))]
    window: Shape
    if op == "REDUCE_SUM":
        window, first_axes = (shape[attrs["axis"]],), [attrs["axis"]]
    elif op in MATMULS:
        window, first_axes = (shape[-1],), [len(shape) - 1, len(shapes[1]) - (2 if op == "MATMUL" else 1)]
    elif op == "DEPTHWISE_CONV2D":
        window, first_axes = shapes[1][:2], [1, 0]
    else:
        window, first_axes = shapes[1][1:], [1, 1]
    return [
        OperandData(test_set, math.prod(window), bound, parameter, axis, window)
        for parameter, axis in enumerate([*first_axes, 0][: len(shapes)])
    ]


def generate_dot_product_operands(
    op: str, input_types: Sequence[TensorType], output_dtype: DType, attrs: Mapping[str, Any], test_set: int
) -> list[Value]:
    """The values of `input_types`: the operands before the zero points and shape operands, scales included.

    For AVG_POOL2D_ADAPTIVE, `attrs` must hold the value of the `kernel` operand.
    """
    types = list(input_types)
    scaled_count = 2 if op in SEPARATE_SCALES else 0
    del types[1 : 2 * scaled_count : 2]
    types[:scaled_count] = [t._replace(dtype=BLOCK_SCALED[t.dtype]) for t in types[:scaled_count]]
    bound = compute_bound([F32 if t.dtype.element else t.dtype for t in types[:2]], output_dtype)
    descriptions = _describe_operands(op, [t.shape for t in types], attrs, test_set, bound)
    operands: list[Value] = []
    for value in map(generate_operand, descriptions, types, strict=True):
        operands += [value.values, value.scales] if scaled_count and isinstance(value, Scaled) else [value]
    return operands


def is_float_dot_product(block: Block, node: Node) -> bool:
    return node.op in DOT_PRODUCT_OPERATORS and block.tensors[node.outputs[0]].type.dtype.is_float


def build_dot_product_graph(
    graph: Graph,
    node: Node,
    test_set: int,
    block: Block | None = None,
    read_value: Callable[[str], Value] | None = None,
) -> tuple[Graph, dict[str, Value]]:
    """A graph of `node` alone on the data of `test_set`, and the values of its inputs.

    `node` is a valid floating-point dot product of `block` (default: the main block). Its batch
    grows until it has MIN_DOT_PRODUCTS outputs; Unsupported is raised if an operand would become too large.
    `read_value` gives the shape operands that are not embedded in the graph, by tensor name.
    """
    block = block or graph.main
    parameters: list[Value] = []
    types: list[TensorType] = []
    attrs = dict(node.attrs)
    shape_operands: dict[str, Any] = {}
    for operand, name in get_input_operands(node):
        tensor = block.tensors[name]
        if not operand.parameter:
            types.append(tensor.type)
        elif tensor.type.dtype.is_float:  # a zero point, which must be 0
            parameters.append(np.zeros(tensor.type.shape, tensor.type.dtype.storage))
        elif read := tensor.payload or (read_value and partial(read_value, name)):
            parameters.append(read())
            shape_operands[operand.name] = parameters[-1]
        else:
            raise Unsupported(f'{node.op}: the value of {operand.name} ("{name}") is not in the graph')
    output_types = [block.tensors[name].type for name in node.outputs]
    enlarge_batch(node.op, types, output_types, attrs)
    values = generate_dot_product_operands(
        node.op, types, output_types[0].dtype, attrs | shape_operands, test_set
    )
    types += [block.tensors[name].type for name in node.inputs[len(types) :]]

    constants = _find_constant_tensors(block)
    nodes, tensors, inputs = [], {}, {}
    for index, (source, type, value) in enumerate(zip(node.inputs, types, values + parameters, strict=True)):
        if source in constants or type.dtype.kind == "shape":
            tensors[f"const-{index}"] = Tensor(type, Payload.from_value(value))
            nodes.append(
                Node("CONST_SHAPE" if type.dtype.kind == "shape" else "CONST", (), (f"const-{index}",))
            )
        else:
            tensors[f"input-{index}"], inputs[f"input-{index}"] = Tensor(type), value
    outputs = {f"result-{index}": Tensor(type) for index, type in enumerate(output_types)}
    nodes.append(Node(node.op, tuple(tensors), tuple(outputs), attrs, node.location))
    main = Block("main", tuple(nodes), tensors | outputs, tuple(inputs), tuple(outputs))
    return Graph(graph.version, main, {}), inputs


def _find_constant_tensors(block: Block) -> set[str]:
    """The tensors that a compiler can fold, such as transposed weights."""
    constants: set[str] = set()
    for node in block.nodes:
        if node.is_constant or (node.inputs and not node.bodies and constants.issuperset(node.inputs)):
            constants.update(name for name in node.outputs if block.tensors[name].variable is None)
    return constants


def enlarge_batch(
    op: str, inputs: list[TensorType], outputs: list[TensorType], attrs: dict[str, Any]
) -> None:
    """Updates the arguments in place, to MIN_DOT_PRODUCTS outputs or more. `inputs` has no parameters."""
    factor = math.ceil(MIN_DOT_PRODUCTS / outputs[0].size)
    if factor == 1:
        return
    if op == "REDUCE_SUM" and inputs[0].rank == 1:
        for types in (inputs, outputs):
            types[0] = TensorType(types[0].dtype, (1, *types[0].shape))
        attrs["axis"] = 1
    axis, output = int(op == "REDUCE_SUM" and attrs["axis"] == 0), outputs[0]
    if op in MATMULS and output.rank > 2:  # an operand that broadcasts keeps its size
        batched = [(t.rank, t.shape[0]) == (output.rank, output.shape[0]) for t in inputs]
    else:
        batched = [index < (2 if op in (*FFTS, *SEPARATE_SCALES) else 1) for index in range(len(inputs))]

    def enlarge(type: TensorType) -> TensorType:
        if type.size * factor > MAX_ENLARGED_ELEMENTS:
            raise Unsupported(
                f"{op} needs {factor} times its operand {type} for {MIN_DOT_PRODUCTS} dot products, "
                f"which is past the limit of {MAX_ENLARGED_ELEMENTS:,} elements"
            )
        return TensorType(
            type.dtype, (*type.shape[:axis], type.shape[axis] * factor, *type.shape[axis + 1 :])
        )

    inputs[:] = [enlarge(t) if is_batched else t for t, is_batched in zip(inputs, batched, strict=True)]
    outputs[:] = map(enlarge, outputs)
    if "output_shape" in attrs:
        attrs["output_shape"] = outputs[0].shape
