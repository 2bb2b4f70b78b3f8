"""Creates the check that applies a precision rule."""

from workers import error_bounds as rules
from workers.comparison.bounds import get_error_bound
from workers.comparison.check import Check, Output
from workers.comparison.dot_product import DotProductCheck, SpecialValuesCheck
from workers.comparison.exact import RescaleCheck
from workers.comparison.interval import IntervalCheck
from workers.comparison.reduce_product import ProductCheck
from workers.graph import Version


def create_check(output: Output, rule: rules.Precision, version: Version) -> Check:
    match rule:
        case rules.DotProduct():
            return DotProductCheck(output, rule)
        case rules.FpSpecial():
            return SpecialValuesCheck(output)
        case rules.RescaleInexact():
            return RescaleCheck(output, rule.unsigned)
        case rules.ReduceProduct() if version >= (1, 1):
            return ProductCheck(output, rule.n)
        case rules.Exact():
            rule = rules.Ulp(0)
    error_bound = get_error_bound(rule, output.dtype)
    return IntervalCheck(output, error_bound._replace(loose_underflow=version < (1, 0)))
