import numpy as np
import pytest

from tests.support import create_plan
from workers.comparison.graph import compare_outputs
from workers.values import Scaled, narrow_to_dtype


@pytest.fixture
def get_verdict():
    """get_verdict(case, output..., mode="ULP", ulp_info=...) compares numbers as the case's outputs."""

    def verdict(case, *outputs, compliance=None, tolerance=None, **entry):
        main = case.build_graph().main
        actual = {}
        for name, output in zip(main.outputs, outputs, strict=True):
            dtype = main.tensors[name].type.dtype
            if not isinstance(output, np.ndarray | Scaled):
                output = np.array(output, np.float64 if dtype.is_float else np.int64)
            actual[name] = output if isinstance(output, Scaled) else narrow_to_dtype(output, dtype)
        compliance = compliance or (dict.fromkeys(main.outputs, entry) if entry else {})
        return compare_outputs(create_plan(case), actual, compliance, tolerance).summary

    return verdict
