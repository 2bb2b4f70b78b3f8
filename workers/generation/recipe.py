"""Builds the test of a sweep case from its recipe."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from workers.builder import InferenceError
from workers.builder.single_node import Input, SingleNodeGraph
from workers.data.dot_product_sets import enlarge_batch
from workers.data.seeded import SeededRandom
from workers.dtypes import DTYPES
from workers.errors import Illegal, Unpredictable, Unsupported
from workers.formats.loaded_test import LoadedTest, create_test
from workers.generation.dot_product_case import create_dot_product_test
from workers.generation.fuzzing.cases import load_random_case
from workers.generation.registry import CaseRequest, InfeasibleCase, generate_error_case, generate_valid_case
from workers.generation.settings import is_random_graph
from workers.graph import Version
from workers.interpreter import validate_graph
from workers.job import SweepCase
from workers.result import Outcome
from workers.values import Value

MAX_ATTEMPTS = 32


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True):
    """A point of a grid, and the repeat index."""

    op: str
    version: tuple[int, int]
    seed: str
    types: dict[str, str] = {}  # the type row's variables
    shape: tuple[int, ...] | None = None
    attributes: dict[str, Any] = {}
    rule: str | None = None  # the rule to violate
    repeat: int = 0
    test_set: int | None = None  # of Appendix A


@dataclass
class _LazyInputs(Mapping[str, Value]):
    """A test that is filtered out, or refused by its declarations, needs no values."""

    case: SingleNodeGraph
    names: tuple[str, ...]

    def __getitem__(self, name: str) -> Value:
        return self.case.read_input(name)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


class _TypeCheckedRequest(CaseRequest):
    """Rejects a value of the wrong type, such as "no" for a flag, which would be true."""

    def get_attribute[T](self, name: str, drawn: T) -> T:
        value = super().get_attribute(name, drawn)
        if name in self.attrs and drawn is not None and not _has_same_type(value, drawn):
            example = list(drawn) if isinstance(drawn, tuple) else drawn
            raise InfeasibleCase(f"{name} takes a value such as {msgspec.json.encode(example).decode()}")
        return value


def _has_same_type(value: Any, example: Any) -> bool:
    if isinstance(example, tuple | list):
        return isinstance(value, tuple | list) and all(
            _has_same_type(item, [*example, 0][0]) for item in value
        )
    return type(value) is type(example) or (type(value), type(example)) == (int, float)


def to_camel_case(rule: str) -> str:
    return rule.title().replace("_", "")


def load_case(sweep_case: SweepCase) -> LoadedTest:
    if is_random_graph(sweep_case):
        return load_random_case(sweep_case)
    recipe = msgspec.convert(sweep_case.recipe, Recipe)
    case = generate_case(recipe)
    graph, name = case.build_graph(), sweep_case.test_id.rpartition("/")[2]
    if recipe.test_set is not None:
        return create_dot_product_test(name, graph, graph.main.nodes[-1], recipe.test_set)
    return create_test(
        name,
        graph,
        _LazyInputs(case, graph.main.inputs),
        Outcome.ERROR if recipe.rule else Outcome.VALID,
        recipe.rule and to_camel_case(recipe.rule),
    )


def generate_case(recipe: Recipe) -> SingleNodeGraph:
    """Raises InfeasibleCase only where it does for repeat 0, which is the one that the plan tries."""
    seed = f"{recipe.seed}/{recipe.repeat}"
    if recipe.rule:
        return generate_error_case(recipe.op, recipe.rule, Version(*recipe.version), seed)
    try:
        return _generate_with_retries(recipe, SeededRandom(seed), seed)
    except InfeasibleCase:
        if recipe.repeat == 0:
            raise
        return _generate_with_retries(recipe, SeededRandom(f"{recipe.seed}/0"), seed)


def create_request(recipe: Recipe, random: SeededRandom) -> CaseRequest:
    types = {variable: DTYPES[name] for variable, name in recipe.types.items()}
    return _TypeCheckedRequest(
        recipe.op, types, random, Version(*recipe.version), recipe.shape, recipe.attributes
    )


def _generate_with_retries(recipe: Recipe, random: SeededRandom, seed: str) -> SingleNodeGraph:
    """A drawn value may conflict with a fixed one, as rank 2 does with axis 3."""
    first_error = None
    for _ in range(MAX_ATTEMPTS):
        try:
            case = _generate_once(recipe, random, seed)
            if recipe.test_set is not None:
                _enlarge_case(case)
            return case
        except InfeasibleCase as error:
            first_error = first_error or error
    raise InfeasibleCase(str(first_error))


def _enlarge_case(case: SingleNodeGraph) -> None:
    types = [operand.type for operand in case.inputs if not operand.constant]
    try:
        enlarge_batch(case.op, types, case.outputs, case.attrs)
    except Unsupported as error:
        raise InfeasibleCase(str(error)) from None
    case.inputs[: len(types)] = map(Input, types)


def _generate_once(recipe: Recipe, random: SeededRandom, seed: str) -> SingleNodeGraph:
    request = create_request(recipe, random)
    if recipe.shape is None and not recipe.attributes:
        return generate_valid_case(request, seed)
    # Generators do not validate the request, and this one comes from a config.
    try:
        case = generate_valid_case(request, seed)
        validate_graph(case.build_graph(), case.read_input)
    except (InferenceError, Illegal, Unpredictable) as violation:
        raise InfeasibleCase(str(violation)) from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InfeasibleCase(f"{recipe.op} rejects these parameters: {error}") from None
    if ignored := sorted(recipe.attributes.keys() - request.queried_attributes):
        raise InfeasibleCase(f"{recipe.op} of these types has no {ignored[0]}")
    if recipe.shape is not None and [input.type.shape for input in case.inputs[:2]].count(recipe.shape) == 0:
        raise InfeasibleCase(f"{recipe.op} takes no input of shape {list(recipe.shape)}")
    return case
