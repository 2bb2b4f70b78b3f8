"""The operators and types of random graphs, and the (producer, consumer, type) triples that they can form."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from workers.dtypes import DType
from workers.generation.registry import list_sweepable_operators
from workers.graph import Version
from workers.ops import OPERATORS
from workers.ops.context import get_level_limits
from workers.ops.table import PRO_FP, PRO_INT, Operand, TypeSignature, applies_to_version

VERSION = Version(1, 0)
MAX_RANK = get_level_limits("8K", VERSION).max_rank
CONTROL_FLOW = ("COND_IF", "WHILE_LOOP")
DOUBLE_ROUND = "EXT-DOUBLEROUND"
# Ranks that a named rule restricts further than the operand's declaration.
INPUT_RANKS = {"MATMUL": range(3, 4), "CONCAT": range(1, MAX_RANK + 1)}
OUTPUT_RANKS = {"MATMUL": range(3, 4), "ARGMAX": range(MAX_RANK)}


class Triple(NamedTuple):
    producer: str
    consumer: str
    dtype: DType

    def __str__(self) -> str:
        return f"{self.producer}>{self.consumer}:{self.dtype.short}"


class Port(NamedTuple):
    """One data input, or the first output, of an operator under one type signature."""

    op: str
    types: Mapping[str, DType]
    operand_index: int
    ranks: range


def intersect_ranks(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def get_input_ranks(op: str, operand_index: int = 0) -> range:
    if op in ("CONST", *CONTROL_FLOW):
        return range(MAX_RANK + 1)
    return INPUT_RANKS.get(op) or _get_declared_ranks(OPERATORS[op].inputs[operand_index])


def _get_declared_ranks(operand: Operand) -> range:
    low, high = (operand.rank, operand.rank) if isinstance(operand.rank, int) else operand.rank
    return range(low, (MAX_RANK if high is None else high) + 1)


def _iter_signatures(op: str) -> Iterator[TypeSignature]:
    if op not in CONTROL_FLOW:
        yield from (each for each in OPERATORS[op].signatures if applies_to_version(each, VERSION))
        return
    # Control flow passes tensors of any type.
    extensions = OPERATORS[op].signatures[0].extensions
    for identity in _iter_signatures("IDENTITY"):
        yield TypeSignature(identity.types, identity.profiles, (*identity.extensions, *extensions))


def _get_dtypes(op: str, operands: tuple[Operand, ...], signature: TypeSignature) -> dict[int, DType]:
    """By operand index, without parameters."""
    if op in CONTROL_FLOW:
        return {0: signature.types["t"]}
    dtypes = (
        (i, operand.get_dtype(signature.types)) for i, operand in enumerate(operands) if not operand.parameter
    )
    return {index: dtype for index, dtype in dtypes if dtype}


class Features(NamedTuple):
    """The names that a search space can exclude."""

    profiles: list[str]
    extensions: list[str]
    types: list[str]
    operators: list[str]


@cache
def get_features() -> Features:
    operators = [op for op in list_sweepable_operators(VERSION) if op != "CONST_SHAPE"]
    extensions = {name for op in operators for each in _iter_signatures(op) for name in each.extensions}
    types = [signature.types["t"].short for signature in _iter_signatures("IDENTITY")]
    return Features([PRO_INT, PRO_FP], sorted({*extensions, DOUBLE_ROUND}), sorted(set(types)), operators)


class SearchSpace:
    """Parameters, such as zero points and shapes, are always constants, and form no triples."""

    def __init__(self, excluded: frozenset[str]) -> None:
        self.excluded = excluded
        self.producers: dict[DType, dict[str, list[Port]]] = defaultdict(dict)
        self.consumers: dict[DType, dict[str, list[Port]]] = defaultdict(dict)
        for op in get_features().operators:
            for signature in _iter_signatures(op):
                self._add_ports(op, signature)
        self.triples = [
            Triple(producer, consumer, dtype)
            for dtype, producers in self.producers.items()
            for producer, outputs in producers.items()
            for consumer, inputs in self.consumers[dtype].items()
            if any(intersect_ranks(outputs[0].ranks, port.ranks) for port in inputs)
        ]

    def _add_ports(self, op: str, signature: TypeSignature) -> None:
        operator = OPERATORS[op]
        inputs = _get_dtypes(op, tuple(operator.inputs), signature)
        output_dtype = _get_dtypes(op, tuple(operator.outputs), signature)[0]
        names = (op, *signature.extensions, output_dtype.short, *(dtype.short for dtype in inputs.values()))
        if self.excluded.issuperset(signature.profiles) or not self.excluded.isdisjoint(names):
            return
        if op != "VARIABLE_WRITE":
            ranks = OUTPUT_RANKS.get(op) or _get_declared_ranks(operator.outputs[0])
            self.producers[output_dtype].setdefault(op, []).append(Port(op, signature.types, 0, ranks))
        for index, dtype in inputs.items() if op != "VARIABLE_READ" else ():
            # Indices that do not repeat cannot be expected of another operator's output.
            if not (op == "SCATTER" and index == 1):
                port = Port(op, signature.types, index, get_input_ranks(op, index))
                self.consumers[dtype].setdefault(op, []).append(port)


@lru_cache(maxsize=8)
def get_search_space(excluded: frozenset[str]) -> SearchSpace:
    return SearchSpace(excluded)
