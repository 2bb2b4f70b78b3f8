"""The result of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

MAX_WORST_ELEMENTS = 5


class Element(NamedTuple):
    output: str
    index: tuple[int, ...]  # type: ignore[assignment]  # hides tuple.index
    value: float
    reference: float
    bound: float  # the allowed error

    def __str__(self) -> str:
        value = f"{self.value:.9g}" if isinstance(self.value, float) else self.value
        reference = f"{self.reference:.11g}" if isinstance(self.reference, float) else self.reference
        allowed = f", allowed error {self.bound:.3g}" if self.bound else ""
        return f"[{','.join(map(str, self.index))}]: got {value}, reference {reference}{allowed}"


@dataclass(frozen=True)
class Verdict:
    ok: bool
    rule: str  # "exact", "ulp", "dot_product_bias"...
    message: str | None = None  # why it failed; on a pass, what the user must know of the rule
    mismatches: int | None = None
    worst_index: tuple[int, ...] | None = None
    error_share: float | None = None  # None for exact integers; infinite where no error is allowed
    exact: bool = False  # the spec allows one result alone
    worst: tuple[Element, ...] = ()  # on a pass, the element nearest to its bound
    requirement: str = ""  # the rule in words: "0.5 ulp"
    is_identical: bool = False  # the outputs have the same bits as the reference
    unconstrained: int = 0  # the number of elements for which the spec allows any value
    is_suspect: bool = False  # not `ok`, although no bound of the spec is violated
    needs_statistics: bool = False  # of a dot product on data other than that of Appendix A
    uses_tolerance: bool = False  # the config's tolerance was applied to some output


def add_note(verdict: Verdict, note: str) -> Verdict:
    return replace(verdict, message=f"{verdict.message} ({note})" if verdict.message else note)


def combine_verdicts(verdicts: Sequence[Verdict]) -> Verdict:
    """One verdict for all outputs of a graph, led by the output with the largest error share."""
    if len(verdicts) == 1:
        return verdicts[0]
    failed = [verdict for verdict in verdicts if not verdict.ok]
    ranked = sorted(failed or verdicts, key=lambda verdict: -(verdict.error_share or 0))
    shares = [verdict.error_share for verdict in verdicts if verdict.error_share is not None]
    # A pass that rests on the config's tolerance anywhere must not read as one by the spec.
    by_tolerance = not failed and any(verdict.rule == "tolerance" for verdict in verdicts)
    counts = [verdict.mismatches for verdict in ranked if verdict.mismatches is not None]
    return Verdict(
        ok=not failed,
        rule="tolerance" if by_tolerance else ranked[0].rule,
        message="; ".join(dict.fromkeys(verdict.message for verdict in ranked if verdict.message)) or None,
        mismatches=sum(counts) if counts else None,
        worst_index=ranked[0].worst_index,
        error_share=max(shares, default=None),
        exact=all(verdict.exact for verdict in verdicts),
        worst=tuple(element for verdict in ranked for element in verdict.worst)[:MAX_WORST_ELEMENTS],
        requirement="; ".join(dict.fromkeys(verdict.requirement for verdict in verdicts)),
        is_identical=all(verdict.is_identical for verdict in verdicts),
        unconstrained=sum(verdict.unconstrained for verdict in verdicts),
        is_suspect=bool(failed) and all(verdict.is_suspect for verdict in failed),
        needs_statistics=any(verdict.needs_statistics for verdict in verdicts),
        uses_tolerance=any(verdict.uses_tolerance for verdict in verdicts),
    )
