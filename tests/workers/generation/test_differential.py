from dataclasses import replace

import pytest

pytest.importorskip("tosa_tools")

from peer.differential import compare_with_arm
from workers.ops import OPERATORS


def test_integer_operators_agree_with_arms_model_bit_for_bit():
    rows = compare_with_arm(cases=1000, seed=7)
    assert [problem for row in rows for problem in row.disagreements] == []
    assert {"CONV2D", "RESCALE", "RESIZE", "TABLE", "WHILE_LOOP"} < {row.op for row in rows}


def test_a_wrong_kernel_is_found(monkeypatch):
    monkeypatch.setitem(
        OPERATORS, "BITWISE_OR", replace(OPERATORS["BITWISE_OR"], kernel=lambda _, a, b: a ^ b)
    )
    assert [row.op for row in compare_with_arm(cases=150, seed=7) if row.disagreements] == ["BITWISE_OR"]
