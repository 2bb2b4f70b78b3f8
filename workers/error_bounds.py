"""Precision rules as data. Operators declare one; a test's `meta.compliance` may tighten it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Tile(NamedTuple):
    """A cache-sized tile of one float output. Its arrays may be reused for the next tile."""

    output: int
    slices: tuple[Any, ...]  # a basic index (ints and slices): output[slices] has the reference's shape
    reference: np.ndarray  # float64, not rounded to the output's type
    bound: np.ndarray | None = None  # the spec's bounds value; broadcasts to the reference


class SpecialValueTable(NamedTuple):
    """The spec's "Floating-point behavior" of a unary operator: its result by input. NaN gives NaN."""

    negative_infinity: float
    positive_infinity: float
    negative_zero: float
    positive_zero: float


class Precision:
    """How far a float output may be from the float64 reference."""


@dataclass(frozen=True)
class Exact(Precision):
    """Any NaN matches a NaN, and either zero a zero."""

    may_order_zeros: bool = False  # a comparison may take +0 as greater than -0
    rescaled_rule: BlockScaled | None = None  # also passes, for an operator that may requantize its blocks


@dataclass(frozen=True)
class Ulp(Precision):
    ulp: float
    lower: float | None = None  # toward zero, where that differs
    signed_flush: bool = False  # a subnormal result may be flushed only to the zero of its sign
    declarable_lower: float | None = None  # how far `meta.compliance` may raise `lower`, for Arm's model

    @property
    def toward_zero(self) -> float:
        return self.ulp if self.lower is None else self.lower


@dataclass(frozen=True)
class Conversion(Ulp):
    """CAST between floats: the sign is kept, also by a zero, and the rounded mantissa decides overflow."""

    may_overflow_early: bool = False  # a finite input may give infinity if its interval passes the maximum


@dataclass(frozen=True)
class BlockScaled(Ulp):
    """`tosa_reference_check_scale`: a block of zeros may have any scale, and a NaN block any values."""


@dataclass(frozen=True)
class DotProduct(Precision):
    """The tile's bound is the same operation on absolute values (`output_bnd` in the spec)."""

    ksb: int
    abs_bound: float
    variance_bound: float
    test_set: int | None = None  # None: the data is not one of the spec's sets


@dataclass(frozen=True)
class AbsError(Precision):
    """`calcAbsErrorBound`, with the tile's bound as `bounds_value`. Fields as in `abs_error_info`."""

    lower_bound: float = 0.0
    normal_divisor: float = 1.0
    bound_as_magnitude: bool = False
    max_compare: float = 0.0
    base_bound: float = 0.0


@dataclass(frozen=True)
class ReduceProduct(Precision):
    """From 1.1 on, the tile's bound is the product of max(|x|, 1)."""

    n: int


@dataclass(frozen=True)
class MaxRelative(Precision):
    max: float
    scale: float
    ulp_bound: float = 0.0


@dataclass(frozen=True)
class Precomputed(Precision):
    """The tile's bound is the allowed error itself."""


@dataclass(frozen=True)
class RescaleInexact(Precision):
    """For an integer output: the tile's reference is the real value, its bound the allowed error."""

    unsigned: bool = False


@dataclass(frozen=True)
class FpSpecial(Precision):
    """Special values through a dot product: NaN-ness, finiteness and sign must agree."""


@dataclass(frozen=True)
class FromBlock(Precision):
    """A cast from a block-scaled type. The tile's bound is each element's scale."""
