"""Forty simulated compilers, each of which has one fault that needs two adjacent operators.

python -m pipeline --config fuzz.yaml --callable benchmarks.planted_faults:pad_value_lost_in_convolution

Each is our reference, but for that fault. A fusion fault occurs only if the tensor between the operators has
one reader and is not an output, so it vanishes when that tensor is exposed.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from workers.data.seeded import SeededRandom
from workers.dtypes import BF16, F16, F32, I8, I16, DType
from workers.errors import Illegal, Unpredictable
from workers.generation.fuzzing.search_space import get_search_space
from workers.graph import Block, Graph, Node, TensorType
from workers.implementations import IllegalGraph
from workers.interpreter import ExecutionPlan, validate_graph
from workers.interpreter.execution import ReferenceInterpreter, TensorState, prepare_node
from workers.interpreter.node_execution import NodeExecution
from workers.interpreter.plan import BlockPlan, PlannedNode
from workers.values import Value, narrow_to_dtype, widen_value


class Edge(NamedTuple):
    producer: NodeExecution
    consumer: NodeExecution
    operand_index: int  # of the consumer's operand that the producer computes

    @property
    def type(self) -> TensorType:
        return self.consumer.context.inputs[self.operand_index]

    @property
    def source_type(self) -> TensorType:
        return self.producer.context.input


type Effect = Callable[[Edge], Value]  # the consumer's first output


@dataclass(frozen=True)
class Fault:
    producers: str  # globs on the operator, separated by spaces
    consumers: str
    effect: Effect
    condition: Callable[[Edge], object] = lambda edge: True
    is_fusion: bool = True

    def __call__(self, graph: Graph, inputs: Mapping[str, Value]) -> dict[str, Value]:
        try:
            states = _FaultyInterpreter(validate_graph(graph, inputs.__getitem__), self).run()
        except Illegal as error:
            raise IllegalGraph(str(error)) from None
        return {name: state.value for name, state in states.items()}

    @property
    def is_crash(self) -> bool:
        return self.effect is _crash

    def list_edges(self, block: Block) -> list[tuple[Node, int]]:
        """The consumers, with the operand index, at which the fault occurs if `condition` holds."""
        produced = {
            name for node in block.nodes if _matches(node.op, self.producers) for name in node.outputs
        }
        read_counts = Counter([*block.outputs, *(name for node in block.nodes for name in node.inputs)])
        return [
            (node, index)
            for node in block.nodes
            if _matches(node.op, self.consumers)
            for index, name in enumerate(node.inputs)
            if name in produced and (read_counts[name] == 1 or not self.is_fusion)
        ]


def _matches(op: str, globs: str) -> bool:
    return any(fnmatchcase(op, glob) for glob in globs.split())


class _FaultyInterpreter(ReferenceInterpreter):
    def __init__(self, plan: ExecutionPlan, fault: Fault) -> None:
        super().__init__(plan)
        self.fault = fault
        blocks = (plan.graph.main, *plan.graph.bodies.values())
        self.edges = {
            (block.name, node.outputs): index for block in blocks for node, index in fault.list_edges(block)
        }
        self.executions: dict[tuple[str, str], NodeExecution] = {}

    def evaluate_node(
        self, block: BlockPlan, step: PlannedNode, operands: list[TensorState]
    ) -> list[TensorState]:
        name, node = block.block.name, step.node
        execution = prepare_node(step, [operand.value for operand in operands])
        self.executions |= {(name, output): execution for output in node.outputs}
        # A wrong operand can make a later node unpredictable, for which any result will do.
        outputs: list[Value] = [np.zeros(type.shape, type.dtype.storage) for type in step.context.outputs]
        with suppress(Unpredictable), np.errstate(all="ignore"):
            outputs = list(execution.compute_outputs())
            if (index := self.edges.get((name, node.outputs))) is not None:
                edge = Edge(self.executions[name, node.inputs[index]], execution, index)
                if self.fault.condition(edge):
                    outputs[0] = self.fault.effect(edge)
        return list(map(TensorState, outputs))


def _execute(execution: NodeExecution, changes: Mapping[Any, Any]) -> np.ndarray:
    """`changes` maps an operand index to a new value, and an attribute name to a new value."""
    operands = [changes.get(index, value) for index, value in enumerate(execution.operands)]
    attrs = {name: changes.get(name, value) for name, value in execution.context.attrs.items()}
    context = replace(execution.context.replace_reader(operands.__getitem__), attrs=attrs)
    return np.array(replace(execution, context=context, operands=operands).compute_outputs()[0])


def _get_operand(execution: NodeExecution, index: int) -> np.ndarray:
    return np.asarray(execution.operands[index])


def _replace_operand(compute: Callable[[Edge], np.ndarray]) -> Effect:
    def apply(edge: Edge) -> Value:
        return _execute(
            edge.consumer, {edge.operand_index: narrow_to_dtype(np.asarray(compute(edge)), edge.type.dtype)}
        )

    return apply


def _change_producer(get_changes: Callable[[NodeExecution], Mapping[Any, Any]]) -> Effect:
    return _replace_operand(lambda edge: _execute(edge.producer, get_changes(edge.producer)))


def _change_consumer(get_changes: Callable[[NodeExecution], Mapping[Any, Any]]) -> Effect:
    return lambda edge: _execute(edge.consumer, get_changes(edge.consumer))


def _clear_operand(index: int) -> Callable[[NodeExecution], Mapping[Any, Any]]:
    return lambda execution: {index: np.zeros_like(_get_operand(execution, index))}


def _repeat_first_element(index: int) -> Callable[[NodeExecution], Mapping[Any, Any]]:
    return lambda execution: {
        index: np.resize(_get_operand(execution, index).flat[0], execution.operands[index].shape)
    }


def _swap_operands(execution: NodeExecution) -> Mapping[Any, Any]:
    return {0: execution.operands[1], 1: execution.operands[0]}


def _read_source(edge: Edge) -> np.ndarray:
    """The producer's input in place of its output, in the same memory order."""
    return np.resize(widen_value(edge.producer.operands[0]), edge.type.shape)


def _round_operand(dtype: DType) -> Effect:
    return _replace_operand(
        lambda e: widen_value(narrow_to_dtype(_get_operand(e.consumer, e.operand_index), dtype))
    )


def _clear_tail(width: int) -> Effect:
    """The last axis is processed in vectors of `width`, and the remainder is not."""

    def apply(edge: Edge) -> Value:
        output = _execute(edge.consumer, {})
        if output.ndim and output.shape[-1] > width:
            output[..., output.shape[-1] // width * width :] = 0
        return output

    return apply


def _return_operand(edge: Edge) -> Value:
    return edge.consumer.operands[edge.operand_index]


def _reject_graph(edge: Edge) -> Value:
    raise IllegalGraph(f"failed to legalize {edge.consumer.context.op}")


def _crash(edge: Edge) -> Value:
    raise RuntimeError(f"assertion failed in the folder of {edge.consumer.context.op}")


def _has_dtype(*dtypes: DType) -> Callable[[Edge], bool]:
    return lambda edge: edge.type.dtype in dtypes


def _is_first_operand(edge: Edge) -> bool:
    return edge.operand_index == 0


def _has_equal_operand_shapes(edge: Edge) -> bool:
    return edge.consumer.operands[0].shape == edge.consumer.operands[1].shape


def _get_maximum(execution: NodeExecution, attribute: str) -> int:
    values: Sequence[int] = execution.context.attrs[attribute]
    return max(values)


_skip_producer = _replace_operand(_read_source)
_CONVOLUTIONS = "CONV2D DEPTHWISE_CONV2D"

FAULTS = {
    # Folding a data movement into its consumer.
    "pad_value_lost_in_convolution": Fault(
        "PAD", "CONV2D", _change_producer(_clear_operand(2)), _is_first_operand
    ),
    "pad_value_lost_in_strided_depthwise": Fault(
        "PAD",
        "DEPTHWISE_CONV2D",
        _change_producer(_clear_operand(2)),
        lambda e: _get_maximum(e.consumer, "stride") > 1,
    ),
    "pad_value_ignored_by_max_pool": Fault(
        "PAD",
        "MAX_POOL2D",
        _change_producer(lambda p: {2: np.full_like(_get_operand(p, 2), p.context.input.dtype.min)}),
    ),
    "pads_merged_despite_values": Fault(
        "PAD", "PAD", lambda e: _execute(e.consumer, {2: e.producer.operands[2]})
    ),
    "transpose_dropped_before_matmul": Fault(
        "TRANSPOSE", "MATMUL", _skip_producer, lambda e: e.operand_index == 1
    ),
    "transposes_always_cancel": Fault(
        "TRANSPOSE",
        "TRANSPOSE",
        lambda e: np.reshape(_get_operand(e.producer, 0), e.consumer.context.output.shape),
        lambda e: e.type.rank >= 3,
    ),
    "transpose_dropped_before_reshape": Fault(
        "TRANSPOSE", "RESHAPE", _skip_producer, lambda e: 1 in e.type.shape, is_fusion=False
    ),
    "transpose_dropped_before_reduction": Fault("TRANSPOSE", "REDUCE_SUM", _skip_producer),
    "slice_offsets_not_added": Fault("SLICE", "SLICE", _change_producer(_clear_operand(1)), is_fusion=False),
    "slice_of_concat_starts_at_zero": Fault(
        "CONCAT",
        "SLICE",
        _change_consumer(_clear_operand(1)),
        lambda e: len(e.producer.operands) > 2,
        is_fusion=False,
    ),
    "reverses_cancel_on_any_axis": Fault(
        "REVERSE", "REVERSE", lambda e: e.producer.operands[0], is_fusion=False
    ),
    "reverse_dropped_before_argmax": Fault("REVERSE", "ARGMAX", _skip_producer),
    "tile_read_as_flat_repeat": Fault("TILE", "MUL", _skip_producer),
    "slice_offset_lost_in_gather": Fault("SLICE", "GATHER", _change_producer(_clear_operand(1))),
    # Quantized epilogues.
    "per_channel_scale_lost_after_convolution": Fault(
        "CONV2D", "RESCALE", _change_consumer(_repeat_first_element(2))
    ),
    "double_round_lost_after_matmul": Fault(
        "MATMUL", "RESCALE", _change_consumer(lambda _: {"rounding_mode": "SINGLE_ROUND"})
    ),
    "output_zero_point_lost_before_clamp": Fault("RESCALE", "CLAMP", _change_producer(_clear_operand(4))),
    "bias_lost_before_rescale": Fault("TRANSPOSE_CONV2D", "RESCALE", _change_producer(_clear_operand(2))),
    "zero_point_lost_between_rescales": Fault(
        "RESCALE", "RESCALE", _change_consumer(_clear_operand(3)), is_fusion=False
    ),
    "table_index_taken_as_unsigned": Fault(
        "RESCALE",
        "TABLE",
        _replace_operand(lambda e: _get_operand(e.consumer, 0) ^ np.int8(-128)),
        _has_dtype(I8),
    ),
    "shift_rounding_lost_after_mul": Fault(
        "MUL", "ARITHMETIC_RIGHT_SHIFT", _change_consumer(lambda _: {"round": False})
    ),
    "negate_zero_point_lost_before_pool": Fault("NEGATE", "AVG_POOL2D", _change_producer(_clear_operand(2))),
    # Algebraic simplification.
    "cast_chain_skips_narrow_type": Fault(
        "CAST",
        "CAST",
        lambda e: e.producer.operands[0],
        lambda e: e.source_type == e.consumer.context.output,
        is_fusion=False,
    ),
    "inner_clamp_dropped": Fault("CLAMP", "CLAMP", _skip_producer, is_fusion=False),
    "clamp_dropped_after_max_pool": Fault("MAX_POOL2D", "CLAMP", _return_operand, _has_dtype(I16, F16)),
    "abs_dropped_after_negate": Fault("NEGATE", "ABS", _return_operand, is_fusion=False),
    "sub_operands_swapped_after_mul": Fault(
        "MUL", "SUB", _change_consumer(_swap_operands), lambda e: e.operand_index == 1
    ),
    "not_dropped_before_select": Fault(
        "LOGICAL_NOT", "SELECT", _skip_producer, _is_first_operand, is_fusion=False
    ),
    "shifts_cancel": Fault(
        "LOGICAL_LEFT_SHIFT",
        "LOGICAL_RIGHT_SHIFT",
        lambda e: np.resize(_get_operand(e.producer, 0), e.consumer.context.output.shape),
        _is_first_operand,
        is_fusion=False,
    ),
    "comparison_swapped_after_sub": Fault(
        "SUB", "GREATER", _change_consumer(_swap_operands), _has_equal_operand_shapes
    ),
    # Precision and loop tails.
    "bf16_between_matmul_and_add": Fault("MATMUL", "ADD", _round_operand(BF16), _has_dtype(F32)),
    "fp16_between_exp_and_sum": Fault("EXP", "REDUCE_SUM", _round_operand(F16), _has_dtype(F32)),
    "tail_lost_in_fused_activation": Fault(_CONVOLUTIONS, "SIGMOID TANH", _clear_tail(8)),
    "tail_lost_in_fused_add_clamp": Fault("ADD", "CLAMP", _clear_tail(16)),
    "tail_lost_in_fused_cast": Fault("BITWISE_AND", "CAST", _clear_tail(4)),
    # Rejections and crashes.
    "resize_after_transpose_rejected": Fault("TRANSPOSE", "RESIZE", _reject_graph, is_fusion=False),
    "scalar_reshape_after_reduction_rejected": Fault(
        "REDUCE_*", "RESHAPE", _reject_graph, lambda e: e.type.size == 1, is_fusion=False
    ),
    "crash_on_scatter_after_gather": Fault("GATHER", "SCATTER", _crash, is_fusion=False),
    "crash_on_dilated_convolution_after_concat": Fault(
        "CONCAT", "CONV3D", _crash, lambda e: _get_maximum(e.consumer, "dilation") > 1
    ),
    "crash_on_rank_5_reshape_chain": Fault(
        "RESHAPE", "RESHAPE", _crash, lambda e: e.type.rank >= 5, is_fusion=False
    ),
}


def _corrupt_last_element(edge: Edge) -> Value:
    output = _execute(edge.consumer, {})
    output.flat[-1] = not output.flat[-1] if output.dtype == bool else -3 if output.flat[-1] > 0 else 3
    return output


@cache
def get_fault(name: str) -> Fault:
    """One of FAULTS, or `random_<index>`: a random legal pair, whose consumer gets one element wrong."""
    if not name.startswith("random_"):
        return FAULTS[name]
    without_kernel = frozenset({"CONST", "COND_IF", "WHILE_LOOP", "VARIABLE_READ", "VARIABLE_WRITE"})
    random = SeededRandom(name)
    producer, consumer = random.draw_choice(sorted({t[:2] for t in get_search_space(without_kernel).triples}))
    return Fault(producer, consumer, _corrupt_last_element, is_fusion=random.draw_boolean())


def __getattr__(name: str) -> Fault:
    try:
        return get_fault(name)
    except KeyError:
        raise AttributeError(f"module {__name__} has no fault {name}") from None
