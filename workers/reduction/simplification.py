"""Transformations that simplify the parameters of nodes and the values of tensors."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from workers.dtypes import SHAPE
from workers.graph import Block, Node
from workers.graph.payload import Payload
from workers.ops import OPERATORS
from workers.ops.signature import get_input_operands
from workers.reduction.candidate import MAX_SMALL_INTEGER, Candidate
from workers.reduction.fitting import Parameters
from workers.reduction.resizing import Resizing, get_parameters, resize_candidate
from workers.values import Scaled, Value, narrow_to_dtype, widen_value

# For each list parameter, the element with which it has no effect.
NEUTRAL_ELEMENTS = {
    **dict.fromkeys(("pad", "out_pad", "padding", "start", "offset", "border"), 0),
    **dict.fromkeys(("kernel", "stride", "dilation", "multiples", "scale", "size"), 1),
}

type ValueFunction = Callable[[np.ndarray], np.ndarray]


def limit_parameters(parameters: Parameters, limit: int) -> Parameters:
    """The list parameters, with each element at most `limit` from its neutral value."""
    return {
        name: tuple(max(min(element, neutral + limit), neutral - limit) for element in parameters[name])
        for name, neutral in NEUTRAL_ELEMENTS.items()
        if name in parameters
    }


def iter_simpler_parameters(candidate: Candidate) -> Iterator[Candidate | None]:
    for block in candidate.blocks:
        for node in block.nodes:
            for changes in _iter_parameter_changes(node, get_parameters(block, node)):
                yield _change_parameters(candidate, node, changes)


def _change_parameters(candidate: Candidate, target: Node, changes: Parameters) -> Candidate | None:
    return resize_candidate(
        candidate, Resizing(get_parameters=lambda node, _: changes if node is target else {})
    )


def _iter_parameter_changes(node: Node, parameters: Parameters) -> Iterator[Parameters]:
    """All parameters at once, then one at a time, then one element at a time."""
    defaults = {each.name: each.default for each in OPERATORS[node.op].attributes if each.default is not None}
    simplest = defaults | limit_parameters(parameters, 0)
    changes = {name: value for name, value in simplest.items() if value != parameters.get(name, value)}
    if changes:
        yield changes
    yield from ({name: value} for name, value in changes.items())
    for name, elements in limit_parameters(parameters, 1).items():
        yield from [{name: elements}] if elements != parameters[name] else []
    for name in [name for name in changes if name in NEUTRAL_ELEMENTS]:
        elements, neutral = parameters[name], NEUTRAL_ELEMENTS[name]
        for index in (index for index, element in enumerate(elements) if element != neutral):
            yield {name: (*elements[:index], neutral, *elements[index + 1 :])}


def iter_simpler_values(candidate: Candidate) -> Iterator[Candidate]:
    """All data tensors at once, then each tensor, then each half of a tensor."""
    sources = [source for source in candidate.iter_sources() if _is_simplifiable(*source[:2])]
    data = [(block, name, value) for block, name, value in sources if not _is_parameter(block, name)]
    for function in (np.ones_like, _round_to_small_integers):
        yield _replace_values(candidate, data, function)
    for function in (np.zeros_like, np.ones_like, _round_to_small_integers):
        for source in sources if function is np.zeros_like else data:
            yield _replace_values(candidate, [source], function)
    for source in data:
        yield _replace_values(candidate, [source], lambda numbers: _zero_half(numbers, 0))
        yield _replace_values(candidate, [source], lambda numbers: _zero_half(numbers, 1))


def _is_simplifiable(block: Block, name: str) -> bool:
    dtype = block.tensors[name].type.dtype
    return dtype is not SHAPE and dtype.min <= 0  # a scale type has no zero


def _is_parameter(block: Block, name: str) -> bool:
    operands = (pair for node in block.nodes if name in node.inputs for pair in get_input_operands(node))
    return any(operand.parameter and tensor == name for operand, tensor in operands)


def _round_to_small_integers(numbers: np.ndarray) -> np.ndarray:
    finite = np.nan_to_num(numbers, posinf=MAX_SMALL_INTEGER, neginf=-MAX_SMALL_INTEGER)
    return np.asarray(np.rint(finite / max(np.abs(finite).max() / MAX_SMALL_INTEGER, 1)))


def _zero_half(numbers: np.ndarray, half: int) -> np.ndarray:
    result = numbers.copy()
    result.flat[np.array_split(np.flatnonzero(numbers), 2)[half]] = 0
    return result


def _replace_values(
    candidate: Candidate, sources: list[tuple[Block, str, Value]], function: ValueFunction
) -> Candidate:
    inputs = dict(candidate.inputs)
    for block in candidate.blocks:
        tensors = dict(block.tensors)
        for name, value in ((name, value) for owner, name, value in sources if owner is block):
            dtype = tensors[name].type.dtype
            numbers = function(widen_value(value.values if isinstance(value, Scaled) else value))
            array = narrow_to_dtype(np.asarray(numbers), dtype.element or dtype)
            simpler = Scaled(array, value.scales) if isinstance(value, Scaled) else array
            if tensors[name].payload:
                tensors[name] = replace(tensors[name], payload=Payload.from_value(simpler))
            else:
                inputs[name] = simpler
        candidate = candidate.replace_block(block, replace(block, tensors=tensors))
    return Candidate(candidate.graph, inputs)
