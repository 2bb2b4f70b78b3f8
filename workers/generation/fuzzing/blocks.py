"""Adds any node to a block: an operator, a constant, a variable access, or control flow."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from workers.builder.single_node import Input
from workers.data.dot_product_sets import FFTS
from workers.data.seeded import SeededRandom
from workers.dtypes import BOOL, F32, I32
from workers.generation.cases.common import require
from workers.generation.fuzzing.operators import OperatorGenerator
from workers.generation.fuzzing.search_space import CONTROL_FLOW, Port, SearchSpace
from workers.generation.fuzzing.traced_block import TracedBlock, TracedTensor
from workers.generation.registry import InfeasibleCase
from workers.graph import TensorType
from workers.ops.table import PRO_INT, Shape

MAX_DEPTH = 2
MAX_ITERATIONS = 3
BODY_ATTEMPTS = 6


class BlockGenerator(OperatorGenerator):
    def __init__(
        self,
        block: TracedBlock,
        space: SearchSpace,
        random: SeededRandom,
        parent: BlockGenerator | None = None,
    ) -> None:
        super().__init__(block, space, random, parent.depth + 1 if parent else 0)
        self._body_indices: count[int] = parent._body_indices if parent else count()

    def add_node(
        self, port: Port, anchor: TracedTensor | Shape, attrs: Mapping[str, Any] | None = None
    ) -> list[TracedTensor]:
        """As `add_operator`, for every operator of the search space."""
        if port.op not in ("CONST", "VARIABLE_READ", "VARIABLE_WRITE", *CONTROL_FLOW):
            return self.add_operator(port, anchor, attrs)
        if not isinstance(anchor, TracedTensor):
            (dtype,) = port.types.values()
            if port.op == "VARIABLE_READ":
                return self._read_variable(TensorType(dtype, anchor))
            anchor = self.add_random_source(TensorType(dtype, anchor), is_constant=port.op == "CONST")
        match port.op:
            case "COND_IF":
                return self._add_cond_if(anchor)
            case "WHILE_LOOP":
                return self._add_while_loop(anchor)
            case "VARIABLE_WRITE":
                return self._read_variable(anchor.type, anchor)
        return [anchor]

    def draw_consumer(self, tensor: TracedTensor, ops: Sequence[str] | None = None) -> Port:
        """A port that takes the type of `tensor`. Each operator of `ops` (default: all) is equally likely."""
        consumers, rank = self.space.consumers[tensor.type.dtype], tensor.type.rank
        for _ in range(1 if ops else 8):
            op = self.random.draw_choice(ops or list(consumers) or [""])
            if ports := [port for port in consumers.get(op, ()) if rank in port.ranks]:
                return self.random.draw_choice(ports)
        raise InfeasibleCase(f"no consumer of {tensor.type} was drawn")

    def _read_variable(self, type: TensorType, written: TracedTensor | None = None) -> list[TracedTensor]:
        """Declares a variable, writes `written` to it if given, and reads it."""
        builder, value = self.block.builder, self.draw_value(Input(type))
        variable = builder.add_variable(type, f"variable_{len(builder.tensors)}", value)
        if written:
            builder.add_node("VARIABLE_WRITE", written.name, name=variable)
        name = builder.add_node("VARIABLE_READ", variable)
        value, is_exact = (written.value, written.is_exact) if written else (value, True)
        return self.block.add_outputs([TracedTensor.create(name, type.dtype, value, is_exact)])

    def _create_body(self, role: str, arguments: Sequence[TracedTensor]) -> BlockGenerator:
        builder = self.block.builder.create_body(f"{role}_{next(self._body_indices)}")
        body = TracedBlock(builder, self.block.max_nodes - self.block.count_nodes())
        for argument in arguments:
            body.add_source(argument.type.dtype, argument.value, False, argument.is_exact)
        self.block.bodies.append(body)
        generator = BlockGenerator(body, self.space, self.random, self)
        generator.avoids_zero = self.avoids_zero
        return generator

    def _add_transformation(self, tensor: TracedTensor, may_nest: bool) -> TracedTensor:
        """One or two nodes whose result has the type of `tensor`."""
        excluded = ("VARIABLE_WRITE", *FFTS, *(() if may_nest and self.depth < MAX_DEPTH else CONTROL_FLOW))
        for _ in range(BODY_ATTEMPTS):
            with self.block.attempt_nodes():
                result = tensor
                for _ in range(self.random.draw_choice((1, 1, 2))):
                    port = self.draw_consumer(result)
                    require(port.op not in excluded, "another operator")
                    (result,) = self.add_node(port, result)
                require(result.type == tensor.type, "a result of the same type")
                return result
        return self.block.add_node("IDENTITY", [tensor], None, {})[0]

    def _add_cond_if(self, tensor: TracedTensor) -> list[TracedTensor]:
        random, block = self.random, self.block
        # An inexact condition could select the branch whose result later nodes were not checked against.
        conditions = [t for t in block.tensors if t.type.dtype is BOOL and t.type.size == 1 and t.is_exact]
        if conditions and random.draw_boolean(0.8):
            condition = random.draw_choice(conditions)
        else:
            condition = self.add_random_source(
                TensorType(BOOL, (1,) * random.draw_integer(0, 1)), random.draw_boolean(0.2)
            )
        others = [other for other in block.tensors if other.type == tensor.type and other is not tensor]
        arguments = [tensor, *([random.draw_choice(others)] if others and random.draw_boolean() else [])]
        attrs: dict[str, Any] = {}
        results = []
        for role in ("then", "else"):
            body = self._create_body(role, arguments)
            results.append(body._add_transformation(body.block.tensors[0], may_nest=True))
            attrs[f"{role}_graph"] = body.block.builder.build_body(results[-1].name)
        name = block.builder.add_node("COND_IF", condition.name, *(each.name for each in arguments), **attrs)
        result = results[0 if condition.value.item() else 1]
        return block.add_outputs(
            [TracedTensor.create(name, tensor.type.dtype, result.value, result.is_exact)]
        )

    def _add_while_loop(self, tensor: TracedTensor) -> list[TracedTensor]:
        """Transforms `tensor` while counting down. The counter's operators exist in either profile."""
        iterations, dtype = (
            self.random.draw_integer(0, MAX_ITERATIONS),
            F32 if PRO_INT in self.space.excluded else I32,
        )
        is_constant = self.depth > 0 or self.random.draw_boolean()
        counter = self.block.add_source(dtype, np.array(iterations, dtype.storage), is_constant)
        self.block.tensors.pop()  # no other node reads the counter
        cond, body = (self._create_body(role, [counter, tensor]) for role in ("cond", "body"))
        count_input, data_input = body.block.tensors
        body.block.tensors.remove(count_input)
        result = body._add_transformation(data_input, may_nest=False)
        value = result.value if iterations else tensor.value
        for _ in range(iterations - 1):
            value = body.block.replay({data_input.name: value})[result.name]
        test, step = cond.block.builder, body.block.builder
        threshold = test.add_constant(dtype, 0.5 if dtype is F32 else 0)
        cond_graph = test.build_body(test.add_node("GREATER", test.inputs[0], threshold))
        body_graph = step.build_body(
            step.add_node("SUB", count_input.name, step.add_constant(dtype, 1)), result.name
        )
        _, name = self.block.builder.add_multi_output_node(
            "WHILE_LOOP", counter.name, tensor.name, cond_graph=cond_graph, body_graph=body_graph
        )
        return self.block.add_outputs([TracedTensor.create(name, tensor.type.dtype, value, result.is_exact)])
