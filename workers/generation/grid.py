"""Turns a grid into cases. Points are numbered and never listed, so a grid of any size takes no memory."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import filter as matching
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import accumulate, islice, product
from typing import Any, NamedTuple

import msgspec

from workers.builder.single_node import SingleNodeGraph
from workers.data.dot_product_sets import DOT_PRODUCT_OPERATORS
from workers.data.seeded import SeededRandom
from workers.formats.graph_file import serialize_graph
from workers.generation import names
from workers.generation.recipe import Recipe, create_request, generate_case, to_camel_case
from workers.generation.registry import (
    InfeasibleCase,
    generate_valid_case,
    get_type_bindings,
    list_sweepable_operators,
)
from workers.generation.settings import Grid, SweepError
from workers.graph import Version
from workers.interpreter import rule_checks as check
from workers.job import SweepCase
from workers.ops import OPERATORS, signature
from workers.ops.table import applies_to_version

SHAPES, TEST_SETS = "shapes", "test_sets"  # the axes that are not attributes


class Choice(NamedTuple):
    axis: str
    label: str
    value: Any


class Point(NamedTuple):
    op: str
    types: names.TypeBinding
    choices: tuple[Choice, ...] = ()


class Subgrid(NamedTuple):
    """The part of a grid with one operator and type row."""

    op: str
    types: names.TypeBinding
    axes: list[list[Choice]]  # the shapes if any are given, then the attributes that it has

    def has_axis(self, axis_name: str) -> bool:
        return any(axis[0].axis == axis_name for axis in self.axes)

    def iter_points(self, only: Choice | None = None) -> Iterator[Point]:
        axes = [[only] if only and axis[0].axis == only.axis else axis for axis in self.axes]
        return (Point(self.op, self.types, choices) for choices in product(*axes))

    def get_point(self, point_index: int) -> Point:
        choices = []
        for axis in reversed(self.axes):
            point_index, index = divmod(point_index, len(axis))
            choices.append(axis[index])
        return Point(self.op, self.types, tuple(reversed(choices)))


class Template(NamedTuple):
    """What the cases at one point share."""

    test_id: str
    recipe: dict[str, Any]
    cost: float


def list_error_rules(op: str, version: Version) -> list[str]:
    rule_names = (
        rule.name
        for rule in (*signature.ERROR_IF, *OPERATORS[op].error_if)
        if applies_to_version(rule, version)
    )
    return list(dict.fromkeys((check.WRONG_INPUT_LIST, check.WRONG_OUTPUT_LIST, *rule_names)))


class GridCases:
    """Checks a grid when it is made, and yields its cases with their costs.

    Points that no legal graph has are skipped, but everything that the grid names must have a case.
    """

    def __init__(self, grid: Grid, seed: int) -> None:
        if not re.fullmatch(r"(\w[\w.-]{0,99})?", grid.name, re.ASCII):
            raise SweepError(
                f'name: "{grid.name}" must be a directory name: use letters, digits, ".", "-" and "_"'
            )
        if not grid.repeats and not grid.negative:
            raise SweepError("repeats: with 0, and no negative cases, the grid is empty")
        self.grid, self.seed = grid, seed
        self.version = Version(*map(int, grid.version.split(".")))
        self.operators = self._select_operators()
        self.axes = self._parse_axes()
        self.subgrids = [subgrid for op in self.operators for subgrid in self._iter_subgrids(op)]
        self.negatives = {
            f"{op.lower()}_ERRORIF_{to_camel_case(rule)}": (op, rule)
            for op in (subgrid.op for subgrid in self.subgrids if grid.negative)
            for rule in list_error_rules(op, self.version)
        }
        self._check_names()
        for key, points in self._iter_requirements() if grid.repeats else ():
            self._require_case(key, points)

    def __iter__(self) -> Iterator[tuple[SweepCase, float]]:
        yield from islice(self._iter_positive_cases(), self.grid.sample)
        if self.grid.negative:
            yield from self._iter_negative_cases()

    def _select_operators(self) -> list[str]:
        known = list_sweepable_operators(self.version)
        for pattern in self.grid.operators:
            if not matching(known, pattern.upper()):
                if pattern.upper() in OPERATORS:
                    raise SweepError(f"operators: a sweep of TOSA {self.grid.version} has no {pattern}")
                raise SweepError(f"operators: {names.format_unknown(pattern.upper(), 'operator', known)}")
        patterns = self.grid.operators or ("*",)
        return list(dict.fromkeys(op for pattern in patterns for op in matching(known, pattern.upper())))

    def _parse_axes(self) -> dict[str, list[Choice]]:
        axes = {SHAPES: [Choice(SHAPES, text, names.parse_shape(text)) for text in self.grid.shapes]}
        for name, values in sorted(self.grid.attributes.items()):
            if name in (SHAPES, TEST_SETS):
                raise SweepError(f"attributes: {name} is a key of the grid, not an attribute")
            if not values:
                raise SweepError(f"attributes.{name}: the list of values is empty")
            axes[name] = [Choice(name, names.format_attribute(name, value), value) for value in values]
        axes[TEST_SETS] = [Choice(TEST_SETS, f"set={index}", index) for index in self.grid.test_sets]
        return {name: list({c.label: c for c in axis}.values()) for name, axis in axes.items() if axis}

    def _iter_subgrids(self, op: str) -> Iterator[Subgrid]:
        bindings = {
            names.format_types(op, binding): binding for binding in get_type_bindings(op, self.version)
        }
        for binding in bindings.values():
            is_float_dot_product = op in DOT_PRODUCT_OPERATORS and any(t.is_float for t in binding.values())
            if self.grid.test_sets and not is_float_dot_product:
                continue
            if not self.grid.types or any(names.match_types(text, op, binding) for text in self.grid.types):
                attributes = self._get_attribute_names(op, binding) if self.grid.attributes else ()
                axis_names = {SHAPES, TEST_SETS, *attributes}
                yield Subgrid(op, binding, [axis for name, axis in self.axes.items() if name in axis_names])

    def _get_attribute_names(self, op: str, types: names.TypeBinding) -> set[str]:
        """The attributes that the operator's case generator reads."""
        request = create_request(self._create_recipe(Point(op, types)), SeededRandom(op))
        with suppress(InfeasibleCase):
            generate_valid_case(request, op)
        return request.queried_attributes

    def _check_names(self) -> None:
        bindings = [(op, binding) for op in self.operators for binding in get_type_bindings(op, self.version)]
        for text in self.grid.types:
            if not any(names.match_types(text, op, binding) for op, binding in bindings):
                known = {"x".join(names.format_signature(op, binding)[0]) for op, binding in bindings} - {""}
                raise SweepError(f"types: {names.format_unknown(text, 'type of these operators', known)}")
        for name in self.grid.attributes:
            if not any(subgrid.has_axis(name) for subgrid in self.subgrids):
                known = set().union(
                    *(self._get_attribute_names(subgrid.op, subgrid.types) for subgrid in self.subgrids)
                )
                kind = "attribute of these operators and types"
                raise SweepError(f"attributes: {names.format_unknown(name, kind, known)}")
        for pattern in self.grid.skip:
            if not matching(self.negatives, pattern):
                raise SweepError(
                    f"skip: {names.format_unknown(pattern, 'negative case here', self.negatives)}"
                )

    def _iter_requirements(self) -> Iterator[tuple[str, Iterator[Point]]]:
        """Each value that the grid lists, with the points that have it."""
        for name, axis in self.axes.items():
            subgrids = [subgrid for subgrid in self.subgrids if subgrid.has_axis(name)]
            for choice in axis:
                is_attribute = name in self.grid.attributes
                key = f"attributes.{name}: {choice.value}" if is_attribute else f"{name}: {choice.label}"
                yield key, (point for subgrid in subgrids for point in subgrid.iter_points(choice))
        for text in self.grid.types:
            subgrids = [
                subgrid for subgrid in self.subgrids if names.match_types(text, subgrid.op, subgrid.types)
            ]
            yield f"types: {text}", (point for subgrid in subgrids for point in subgrid.iter_points())
        for pattern in self.grid.operators:
            subgrids = [subgrid for subgrid in self.subgrids if fnmatchcase(subgrid.op, pattern.upper())]
            yield f"operators: {pattern}", (point for subgrid in subgrids for point in subgrid.iter_points())

    def _require_case(self, key: str, points: Iterator[Point]) -> None:
        reason = None
        for point in points:
            try:
                case = generate_case(self._create_recipe(point))
                if key.startswith("attributes"):
                    _require_writable(case)
                return
            except InfeasibleCase as error:
                reason = reason or f"for {self._format_name(point)}, {error}"
        raise SweepError(f"{key} has no legal case: {reason or 'it has none of these types'}")

    def _format_name(self, point: Point) -> str:
        labels = names.format_types(point.op, point.types), *(choice.label for choice in point.choices)
        return "_".join([point.op.lower(), *filter(None, labels)])

    def _format_test_id(self, op: str, name: str) -> str:
        return f"{self.grid.name}/{op.lower()}/{name}".lstrip("/")

    def _create_recipe(self, point: Point) -> Recipe:
        values = {choice.axis: choice.value for choice in point.choices}
        types = {variable: dtype.name for variable, dtype in point.types.items()}
        shape, test_set = values.pop(SHAPES, None), values.pop(TEST_SETS, None)
        seed = f"{self.seed}/{self._format_name(point)}"
        return Recipe(point.op, self.version[:2], seed, types, shape, values, test_set=test_set)

    def _create_template(self, recipe: Recipe, name: str) -> Template | None:
        try:
            case = generate_case(recipe)
        except InfeasibleCase:
            return None
        cost = sum(abs(type.size) for type in (*(input.type for input in case.inputs), *case.outputs))
        return Template(self._format_test_id(recipe.op, name), msgspec.to_builtins(recipe), float(cost))

    def _iter_positive_cases(self) -> Iterator[tuple[SweepCase, float]]:
        starts = [0, *accumulate(math.prod(map(len, subgrid.axes)) for subgrid in self.subgrids)]

        @lru_cache(maxsize=4096)
        def get_template(point_index: int) -> Template | None:
            index = bisect_right(starts, point_index) - 1
            point = self.subgrids[index].get_point(point_index - starts[index])
            return self._create_template(self._create_recipe(point), self._format_name(point))

        for point_index, repeat in self._iter_point_indices(starts[-1]):
            if template := get_template(point_index):
                recipe = {**template.recipe, "repeat": repeat}
                yield SweepCase(f"{template.test_id}_{repeat}", recipe), template.cost

    def _iter_point_indices(self, point_count: int) -> Iterator[tuple[int, int]]:
        """Each point with each repeat. For a sample, any number of the first is spread over the grid."""
        repeats = range(self.grid.repeats)
        if self.grid.sample is None:
            return ((point_index, repeat) for point_index in range(point_count) for repeat in repeats)
        # A Fibonacci stride modulo the next Fibonacci number visits each index once, evenly spread.
        step, modulus = 1, 2
        while modulus < point_count:
            step, modulus = modulus, step + modulus
        first = SeededRandom(str(self.seed)).draw_integer(0, modulus - 1)
        sequence = (
            ((first + step * count) % modulus, repeat) for repeat in repeats for count in range(modulus)
        )
        return ((point_index, repeat) for point_index, repeat in sequence if point_index < point_count)

    def _iter_negative_cases(self) -> Iterator[tuple[SweepCase, float]]:
        skipped = {name for pattern in self.grid.skip for name in matching(self.negatives, pattern)}
        for name, (op, rule) in self.negatives.items():
            recipe = Recipe(op, self.version[:2], f"{self.seed}/{name}", rule=rule)
            if name not in skipped and (template := self._create_template(recipe, name)):
                yield SweepCase(template.test_id, template.recipe), template.cost


def _require_writable(case: SingleNodeGraph) -> None:
    """Detects attribute values of a wrong type that no rule checks."""
    try:
        serialize_graph(case.build_graph())
    except Exception as error:
        raise InfeasibleCase(f"it cannot be written to a file: {error}") from None
