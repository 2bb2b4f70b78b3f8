"""Our verdicts beside those of Arm's verifier."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from peer.arm_model import get_arm_file
from peer.damage import iter_verdict_pairs
from workers.comparison.check import Output
from workers.comparison.check_factory import create_check
from workers.comparison.compliance import parse_declared_rule
from workers.dtypes import BF16, F8E4M3, F8E5M2, F16, F32
from workers.graph import Version
from workers.values import narrow_to_dtype, view_bits

verifier = pytest.importorskip("tosa_tools.checker.verifier")

WIDE = (F32, F16, BF16)
ALL = (*WIDE, F8E4M3, F8E5M2)
SIN = {"bound_as_magnitude": True, "normal_divisor": 2, "base_bound": 2, "max_compare": 1e-4}
DOT_PRODUCT = {"s": 3, "ksb": 2, "abs_bound": 4, "variance_error_bound": 9.7}
RULES = [
    ("EXACT", {}, ALL),
    ("ULP", {"ulp_info": {"ulp": 2}}, ALL),
    ("ULP", {"ulp_info": {"ulp": 0.5, "ulp_lower": 1}}, ALL),
    ("ABS_ERROR", {"abs_error_info": {"base_bound": 3}}, WIDE),
    ("ABS_ERROR", {"abs_error_info": SIN}, WIDE),
    ("MAX_RELATIVE", {"max_relative_info": {"max": 3, "scale": 0.006, "ulp_bound": 20}}, ALL),
    ("REDUCE_PRODUCT", {"reduce_product_info": {"n": 5}}, WIDE),
    ("PRECOMPUTED", {}, WIDE),
    ("FROM_BLOCK", {}, ALL),
    ("FP_SPECIAL", {}, ALL),
    ("DOT_PRODUCT", {"dot_product_info": DOT_PRODUCT}, ALL),
]


@pytest.fixture(scope="module")
def arm_passes():
    library = verifier.VerifierLibrary(get_arm_file("tosa_reference_model/libtosa_reference_verify_lib.so"))

    def verify_element(entry, dtype, actual, reference, bound):
        config = {"version": "1.0", "tensors": {"out": {**entry, "data_type": dtype.name}}}
        container = {BF16: "V2", F8E4M3: "V1", F8E5M2: "u1"}.get(dtype, actual.dtype)
        tensors = [
            None if array is None else library._get_tensor_data("out", array, dtype.name)
            for array in (reference, bound, actual.view(container))
        ]
        return library.tvf_verify_data(*tensors, json.dumps(config).encode())

    return verify_element


def iter_edge_elements(mode, dtype, random):
    """References near the type's edges, with values a few bit patterns from them, or special."""
    edges = [0, dtype.normal_min / 8, dtype.normal_min, 1, 3, dtype.max / 2, dtype.max, math.inf, math.nan]
    if mode in ("DOT_PRODUCT", "MAX_RELATIVE") and dtype.bits == 8:
        edges.remove(math.inf)  # FP8E4M3 inputs have none, and docs/precision.md lists FP8E5M2
    for _ in range(150):
        reference = (
            random.choice(edges) * random.choice([1, -1]) * random.choice([1, random.uniform(0.9, 1.1)])
        )
        actual = narrow_to_dtype(np.array([reference]), dtype)
        if mode == "EXACT":
            reference = float(actual[0])
        view_bits(actual)[0] = (int(view_bits(actual)[0]) + int(random.integers(-3, 4))) % 2**dtype.bits
        if random.random() < 0.25:
            actual = narrow_to_dtype(np.array([random.choice([0, math.inf, -math.inf, math.nan])]), dtype)
        size = 1 if math.isnan(reference) else abs(reference)
        bound = {
            "FROM_BLOCK": 2.0 ** random.integers(-20, 20),
            "DOT_PRODUCT": size * random.choice([1, 3]),
            "PRECOMPUTED": size * 2.0 ** (random.uniform(-1, 2) - dtype.fraction_bits),
            "REDUCE_PRODUCT": reference
            if math.isnan(reference)
            else max(size, 1) * 2 ** random.uniform(0, 30),
            "FP_SPECIAL": random.choice([1, math.nan]),
        }.get(mode, random.uniform(0, 3))
        yield actual, np.array([reference]), np.array([bound])


@pytest.mark.parametrize("version", [Version(1, 0), Version(1, 1)], ids=str)
@pytest.mark.parametrize(("mode", "info", "dtypes"), RULES, ids=[rule[0] for rule in RULES])
def test_single_elements_get_the_verdict_of_arms_library(arm_passes, version, mode, info, dtypes):
    entry, seen = {"mode": mode, **info}, set()
    rule = parse_declared_rule({"out": entry}, Output("out", F32, np.zeros(1)), None).rule
    random = np.random.default_rng(version)
    for dtype in dtypes:
        for actual, reference, bound in iter_edge_elements(mode, dtype, random):
            if mode == "REDUCE_PRODUCT" and version < (1, 1):
                bound = None
            with np.errstate(all="ignore"):
                check = create_check(Output("out", dtype, actual), rule, version)
                is_passing = check.compare_tensor(reference, bound).get_verdict().ok
            assert is_passing == arm_passes(entry, dtype, actual, reference, bound), (
                dtype,
                actual,
                reference,
                bound,
            )
            seen.add(is_passing)
    assert seen == {True, False}


SLICE = {
    "tosa-1.0": ["add", "exp", "pow", "cast", "rescale", "reduce_product", "reduce_sum", "matmul"],
    "tosa-1.1": ["cast_to_block_scaled", "cast_from_block_scaled", "reverse", "tile"],
}


@pytest.mark.parametrize(("name", "op"), [(name, op) for name, ops in SLICE.items() for op in ops])
def test_damaged_outputs_of_arms_model_get_the_verdict_of_tosa_verify(corpus, name, op):
    tree = corpus(name)
    test_directories = [
        test_directory
        for test_directory in tree.glob(f"operators/*/{op}/*")
        if "ERRORIF" not in test_directory.name
    ]
    results = list(iter_verdict_pairs(min(test_directories, key=count_elements), tree))
    assert [pair for pair in results if not pair.is_expected] == []
    assert {pair.verdict.ok for pair in results} == {True, False}


def count_elements(test_directory: Path):
    tensors = json.loads((test_directory / "desc.json").read_text())["meta"]["compliance"]["tensors"]
    return sum(math.prod(tensor["shape"]) for tensor in tensors.values()), test_directory
