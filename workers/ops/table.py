"""How an operator is declared: operands, attributes, types, shapes, rules, kernel and precision."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from workers.dtypes import DType
from workers.error_bounds import Exact, Precision, SpecialValueTable, Tile
from workers.ops.attributes import Attribute
from workers.ops.context import NodeContext

type Shape = tuple[int, ...]
type VersionBound = tuple[int, ...]
FIRST: VersionBound = (0,)
NEVER: VersionBound = (99,)

PRO_INT = "PRO-INT"
PRO_FP = "PRO-FP"


@dataclass(frozen=True)
class Operand:
    name: str
    type: str | DType | None  # a variable that the signatures bind, a fixed type, or None for any
    # A range's open end is the level's MAX_RANK. Ranks that vary with the version need a rule of their own.
    rank: int | tuple[int, int | None] = (0, None)
    shape: tuple[int, ...] | None = None  # where the spec fixes it
    variadic: bool = False  # a list of any length; only the last operand can be one
    optional: bool = False  # present if the signature binds its variable; at most one per side
    parameter: bool = False  # such as a zero point or a shape; omitted from a result's types and shapes

    def get_dtype(self, types: Mapping[str, DType]) -> DType | None:
        """The type under a signature's binding, or None for any type."""
        return types.get(self.type) if isinstance(self.type, str) else self.type


def get_short_type_names(operands: Sequence[Operand], types: Mapping[str, DType]) -> list[str]:
    """Omits parameters, and operands of any type."""
    dtypes = (operand.get_dtype(types) for operand in operands if not operand.parameter)
    return [dtype.short for dtype in dtypes if dtype is not None]


@dataclass(frozen=True)
class TypeSignature:
    """One legal binding of type variables. The variable "acc" stands for the `acc_type` attribute."""

    types: Mapping[str, DType]
    profiles: tuple[str, ...] = (PRO_INT, PRO_FP)  # any of them
    extensions: tuple[str, ...] = ()  # all of them, spelled as in the spec: "EXT-INT16"
    since: VersionBound = FIRST
    before: VersionBound = NEVER


type Check = Callable[[NodeContext], str | None]


@dataclass(frozen=True, eq=False)
class Rule:
    """A named check, which returns a description of the violation, or None."""

    name: str
    check: Check
    needs: tuple[Rule, ...] = ()  # it is skipped unless these hold
    any_rank: bool = False  # it can be evaluated although an operand has a wrong rank or fixed shape
    arm: tuple[str, ...] = ()  # Arm's ERRORIF names for it, in addition to its name in CamelCase
    since: VersionBound = FIRST
    before: VersionBound = NEVER
    is_error: bool = True


def _declare_rule(
    is_error: bool,
    name: str,
    *,
    needs: Sequence[Rule] = (),
    any_rank: bool = False,
    arm: Sequence[str] = (),
    since: VersionBound = FIRST,
    before: VersionBound = NEVER,
) -> Callable[[Check], Rule]:
    return lambda check: Rule(name, check, tuple(needs), any_rank, tuple(arm), since, before, is_error)


error_if = partial(_declare_rule, True)  # a violation makes the graph illegal
require = partial(_declare_rule, False)  # REQUIRE or LEVEL_CHECK: a violation makes the result unpredictable


@dataclass(frozen=True, eq=False)
class Operator:
    """Kernels take the context and the input values in their storage types, which they must not write to.

    They return one array or a tuple. Float arithmetic is returned in float64 and narrowed once, outside.
    A broken REQUIRE raises Unpredictable. `precision`, `bound` and `tiles` take the same arguments.
    """

    name: str
    kernel: Callable[..., Any] | None  # None for control flow, which the interpreter executes
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    # A function defers a large table until its first use.
    types: Iterable[TypeSignature] | Callable[[], Iterable[TypeSignature]]
    # The output shapes, from the operands and attributes alone. Output-shape rules call the same function.
    # None where the operands do not determine them, as for CONST.
    infer_shapes: Callable[[NodeContext], list[Shape]] | None
    infer_dtypes: Callable[[NodeContext], list[DType]] | None = None  # where the signatures leave them open
    attributes: Sequence[Attribute[Any]] = ()  # in the order of their serialized fields
    checks: Sequence[Rule] = ()  # each after the rules that it needs
    # None where the spec gives no bound, as for control flow.
    precision: Precision | Callable[..., Precision | None] | None = field(default_factory=Exact)
    bound: Callable[..., Any] | None = None  # the spec's bounds values for the kernel's result
    tiles: Callable[..., Iterator[Tile]] | None = None  # computes reference and bound in one pass
    special_values: SpecialValueTable | None = None  # of float inputs, from 1.0 on
    # Kernel and bound work on any matching tiles of the broadcast inputs, so they are run in tiles.
    # Parameters are passed whole.
    elementwise: bool = False
    # Extensions that attributes require, such as EXT-DOUBLEROUND.
    extensions: Callable[[NodeContext], Iterable[str]] | None = None
    since: VersionBound = FIRST
    before: VersionBound = NEVER

    @cached_property
    def signatures(self) -> tuple[TypeSignature, ...]:
        return tuple(self.types() if callable(self.types) else self.types)

    @cached_property
    def error_if(self) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.checks if rule.is_error)

    @cached_property
    def requires(self) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.checks if not rule.is_error)

    @cached_property
    def positions(self) -> dict[str, int]:
        """Operands after an optional one are counted from the end."""
        split = next(
            (position for position, operand in enumerate(self.inputs) if operand.optional), len(self.inputs)
        )
        return {
            operand.name: position - len(self.inputs) * (position > split)
            for position, operand in enumerate(self.inputs)
        }


OPERATORS: dict[str, Operator] = {}


type Kernel = Callable[..., Any]


def register_operator(name: str, kernel: Callable[..., Any] | None, **declaration: Any) -> None:
    if name in OPERATORS:
        raise ValueError(f"operator {name} is declared twice")
    OPERATORS[name] = Operator(name, kernel, **declaration)


def op(name: str, **declaration: Any) -> Callable[[Kernel], Kernel]:
    """Registers the decorated kernel. The keywords are Operator's fields."""

    def register(kernel: Kernel) -> Kernel:
        register_operator(name, kernel, **declaration)
        return kernel

    return register


def applies_to_version(item: Operator | Rule | TypeSignature, version: VersionBound) -> bool:
    return item.since <= version < item.before
