"""What a profile or an extension requires of an implementation, read from the operator table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workers.job import Target
from workers.ops import OPERATORS
from workers.ops.table import (
    PRO_FP,
    PRO_INT,
    Operand,
    Operator,
    TypeSignature,
    applies_to_version,
    get_short_type_names,
)
from workers.scope import is_in_target

PROFILES = (PRO_INT, PRO_FP)
# These cannot be tested alone: the spec gives CUSTOM no meaning, a shape is never a graph's output,
# and a variable is declared only to be read and written.
NOT_TESTED_ALONE = frozenset({"CUSTOM", "CONST_SHAPE", "VARIABLE"})
# The extensions of 1.x that add no types: the profiles that they extend, and the operators that they change.
MODES = {
    "EXT-DOUBLEROUND": ((PRO_INT,), ("RESCALE",)),
    "EXT-INEXACTROUND": ((PRO_INT,), ("RESCALE",)),
    "EXT-DYNAMIC": (
        PROFILES,
        (
            *(
                "AVG_POOL2D",
                "AVG_POOL2D_ADAPTIVE",
                "MAX_POOL2D_ADAPTIVE",
                "CONV2D",
                "CONV3D",
                "DEPTHWISE_CONV2D",
            ),
            *("TRANSPOSE_CONV2D", "MATMUL", "MATMUL_T", "MUL", "TABLE", "NEGATE", "PAD", "RESHAPE"),
            *("RESHAPE_BLOCK_SCALED", "SLICE", "TILE", "RESIZE", "RESCALE"),
        ),
    ),
}


@dataclass(frozen=True)
class Requirement:
    """An operator on one combination of types. Empty types match any."""

    op: str
    # Each type once, in order, so that a list of any length fits.
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()

    def is_met_by(self, inputs: Sequence[str], outputs: Sequence[str]) -> bool:
        sides = (self.inputs, inputs), (self.outputs, outputs)
        return all(required == tuple(dict.fromkeys(actual)) for required, actual in sides if required)

    def __str__(self) -> str:
        sides = ["x".join(side) for side in (self.inputs, self.outputs) if side]
        return f"{self.op} {'->'.join(sides)}".strip()


def belongs_to_claim(claim: str, profiles: Sequence[str], extensions: Sequence[str]) -> bool:
    """A test that needs an extension counts for that extension, and not for the underlying profile."""
    return claim in (extensions or profiles)


def get_requirements(target: Target, version: tuple[int, ...]) -> dict[str, set[Requirement]]:
    """Returns the requirements of each profile and extension in `target`: none if `version` lacks it."""
    claims: dict[str, set[Requirement]] = {
        name: set() for name in (*(target.profiles or ()), *(target.extensions or ()))
    }
    for operator, row in _iter_signatures(version):
        if not is_in_target(target, row.profiles, row.extensions):
            continue
        requirement = Requirement(
            operator.name, _get_type_names(operator.inputs, row), _get_type_names(operator.outputs, row)
        )
        # Extensions came with 1.0.
        for name in (row.extensions if version >= (1, 0) else ()) or row.profiles:
            if name not in PROFILES or is_in_target(target, [name], []):
                claims.setdefault(name, set()).add(requirement)
        for name, (profiles, operators) in MODES.items():
            if version >= (1, 0) and operator.name in operators and is_in_target(target, profiles, [name]):
                claims.setdefault(name, set()).add(Requirement(operator.name))
    return dict(sorted(claims.items(), key=lambda item: (item[0] not in PROFILES, item[0])))


def _iter_signatures(version: tuple[int, ...]) -> Iterator[tuple[Operator, TypeSignature]]:
    for operator in OPERATORS.values():
        if applies_to_version(operator, version) and operator.name not in NOT_TESTED_ALONE:
            yield from ((operator, row) for row in operator.signatures if applies_to_version(row, version))


def _get_type_names(operands: Sequence[Operand], row: TypeSignature) -> tuple[str, ...]:
    return tuple(dict.fromkeys(get_short_type_names(operands, row.types)))
