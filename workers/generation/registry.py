"""The registry of case generators, which draw valid cases, and error case generators, which violate one rule.

Neither consults the rule checker, so that their cases can test it. Output types come from the operators'
shape inference, which peer/differential.py checks against Arm's model.
"""

import importlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

from workers.builder.single_node import Input, SingleNodeGraph
from workers.data.seeded import SeededRandom
from workers.dtypes import DType
from workers.graph import Version
from workers.ops import OPERATORS
from workers.ops.table import applies_to_version

ATTEMPTS_PER_BINDING = 8


class InfeasibleCase(Exception):
    """The shape, types or attributes are incompatible with the operator or the rule to violate."""


@dataclass
class CaseRequest:
    """The fixed parameters of a case. The generator draws all others."""

    op: str
    types: Mapping[str, DType]  # a type row's variables
    random: SeededRandom
    version: Version = Version(1, 0)  # noqa: RUF009
    shape: tuple[int, ...] | None = None  # of the first input
    # Attributes by their 1.x names, and a generator's other parameters, such as a convolution's `kernel`.
    attrs: Mapping[str, Any] = field(default_factory=dict)
    queried_attributes: set[str] = field(default_factory=set)  # the names passed to get_attribute

    def get_attribute[T](self, name: str, drawn: T) -> T:
        self.queried_attributes.add(name)
        value = self.attrs.get(name, drawn)
        return cast(T, tuple(value) if isinstance(value, list) else value)

    def draw_shape(self, min_rank: int = 0, max_rank: int = 4, max_size: int = 7) -> tuple[int, ...]:
        """A small shape, or the requested one, which may exceed `max_rank` unless the rank is fixed."""
        if self.shape is None:
            return tuple(
                self.random.draw_integer(1, max_size)
                for _ in range(self.random.draw_integer(min_rank, max_rank))
            )
        if len(self.shape) < min_rank or len(self.shape) > max_rank == min_rank:
            raise InfeasibleCase(f"{self.op} takes no input of rank {len(self.shape)}")
        return self.shape

    def create_case(self, inputs: list[Input], **attrs: Any) -> SingleNodeGraph:
        """A case whose outputs are not inferred yet."""
        return SingleNodeGraph(self.op, inputs, [], attrs, self.version)

    def get_output_dtype(self) -> DType | None:
        outputs = OPERATORS[self.op].outputs
        return outputs[0].get_dtype(self.types) if outputs else None


type CaseGenerator = Callable[[CaseRequest], SingleNodeGraph]
type ErrorCaseGenerator = Callable[[SingleNodeGraph], None]

CASE_GENERATORS: dict[str, CaseGenerator] = {}
# By operator (None for any) and rule.
ERROR_CASE_GENERATORS: dict[tuple[str | None, str], ErrorCaseGenerator] = {}


def case_generator(*ops: str) -> Callable[[CaseGenerator], CaseGenerator]:
    """The case must be legal, and predictable for all values in its inputs' value ranges."""

    def register(function: CaseGenerator) -> CaseGenerator:
        CASE_GENERATORS.update(dict.fromkeys(ops, function))
        return function

    return register


def error_case_generator(rule: str, *ops: str) -> Callable[[ErrorCaseGenerator], ErrorCaseGenerator]:
    """Without `ops`, it applies to every operator. It raises InfeasibleCase for an unsuitable case."""

    def register(function: ErrorCaseGenerator) -> ErrorCaseGenerator:
        ERROR_CASE_GENERATORS.update({(op, rule): function for op in ops or (None,)})
        return function

    return register


def load_case_generators() -> None:
    importlib.import_module("workers.generation.cases")


def list_sweepable_operators(version: Version) -> list[str]:
    load_case_generators()
    return sorted(
        name
        for name, operator in OPERATORS.items()
        if name in CASE_GENERATORS
        and applies_to_version(operator, version)
        and (
            not operator.signatures
            or any(applies_to_version(binding, version) for binding in operator.signatures)
        )
    )


def get_type_bindings(op: str, version: Version) -> list[Mapping[str, DType]]:
    return [row.types for row in OPERATORS[op].signatures if applies_to_version(row, version)] or [{}]


def generate_valid_case(request: CaseRequest, seed: str) -> SingleNodeGraph:
    load_case_generators()
    if request.op not in CASE_GENERATORS:
        raise InfeasibleCase(f"{request.op} cannot be swept")
    case = CASE_GENERATORS[request.op](request)
    case.version, case.seed = request.version, seed
    if not case.outputs:
        case.infer_outputs(request.get_output_dtype())
    return case


def generate_error_case(op: str, rule: str, version: Version, seed: str) -> SingleNodeGraph:
    load_case_generators()
    violate_rule = ERROR_CASE_GENERATORS.get((op, rule)) or ERROR_CASE_GENERATORS.get((None, rule))
    if violate_rule is not None:
        for request in _iter_requests(op, version, SeededRandom(seed)):
            with suppress(InfeasibleCase):
                case = generate_valid_case(request, seed)
                violate_rule(case)
                return case
    hint = "" if violate_rule else f": no @error_case_generator of that rule lists {op}"
    raise InfeasibleCase(f"no case of {op} {version} violates {rule}{hint}")


def _iter_requests(op: str, version: Version, random: SeededRandom) -> Iterator[CaseRequest]:
    bindings = get_type_bindings(op, version)
    for _ in range(ATTEMPTS_PER_BINDING):
        for index in random.draw_permutation(len(bindings)):
            yield CaseRequest(op, bindings[index], random, version)
