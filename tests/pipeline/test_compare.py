import signal

import numpy as np
import pytest

from pipeline.cli import main
from tests.support import parse_type
from workers.builder import GraphBuilder
from workers.dtypes import F16, F32, I32
from workers.formats.graph_file import write_graph


def build_network(dtype=F32, pad=(1, 0, 1, 0), limit=6.0, has_explicit_padding=False, prefix=""):
    random, builder = np.random.default_rng(0), GraphBuilder()
    x = builder.add_input(parse_type(f"{dtype.short}[1,6,6,4]"), "x")
    for index, layer_pad in enumerate([(0, 1, 0, 1), pad, (0, 1, 0, 1)]):
        weights, bias = (
            builder.add_constant(dtype, random.normal(0, 0.2, shape)) for shape in ((4, 2, 2, 4), (4,))
        )
        if has_explicit_padding:
            x, layer_pad = builder.add_node("PAD", x, [0, 0, *layer_pad, 0, 0], [0]), (0, 0, 0, 0)
        x = builder.add_node("CONV2D", x, weights, bias, [0], [0], pad=layer_pad, name=f"{prefix}conv{index}")
        x = builder.add_node("CLAMP", x, min_val=0.0, max_val=limit, name=f"{prefix}relu{index}")
    return builder.build()


def build_integer_graph(*operators):
    builder = GraphBuilder()
    x = builder.add_input(parse_type("i32[64]"), "x")
    for op, constant, attributes in operators:
        x = builder.add_node(op, x, builder.add_constant(I32, [constant]), **attributes)
    return builder.build()


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(before, after, *flags):
        write_graph(before, tmp_path / "before.tosa")
        write_graph(after, tmp_path / "after.tosa")
        return main(["compare", "before.tosa", "after.tosa", *flags]), "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("dtype", [F32, F16])
def test_a_correct_rewrite_passes(compare, tmp_path, dtype):
    exit_code, output = compare(build_network(dtype, has_explicit_padding=True), build_network(dtype))
    assert (exit_code, "8 sets" in output, (tmp_path / "reports").exists()) == (0, True, False)


@pytest.mark.parametrize("dtype", [F32, F16])
def test_a_wrong_padding_is_located_although_the_names_changed(compare, dtype):
    exit_code, output = compare(build_network(dtype), build_network(dtype, (0, 1, 1, 0), prefix="new_"))
    assert exit_code == 1
    assert 'first tensor that differs: CONV2D "conv1"' in output


def test_a_difference_that_needs_large_inputs_is_found_and_saved(compare, capsys):
    exit_code, output = compare(build_network(), build_network(limit=7.0), "--out", "saved")
    assert (exit_code, '"relu0"' in output) == (1, True)
    assert main(["compare", "saved", "after.tosa"]) == 1
    assert main(["compare", "saved", "before.tosa"]) == 0


def test_a_division_is_no_shift_for_negative_values(compare, tmp_path):
    division = build_integer_graph(("INTDIV", 4, {}))
    shift = build_integer_graph(("ARITHMETIC_RIGHT_SHIFT", 2, {"round": False}))
    assert compare(division, shift)[0] == 1
    np.savez(tmp_path / "positive.npz", np.arange(64, dtype=np.int32))
    assert compare(division, shift, "--inputs", "positive.npz")[0] == 0
    (tmp_path / "positive.npz").rename(tmp_path / "inputs.npz")
    exit_code, output = compare(division, shift)
    assert (exit_code, "the given inputs" in output) == (0, True)


def test_a_rewrite_that_overflows_fails(compare):
    detour = build_integer_graph(("ADD", 2**31 - 1, {}), ("SUB", 2**31 - 1, {}))
    exit_code, output = compare(build_integer_graph(("ADD", 0, {})), detour)
    assert (exit_code, "unpredictable" in output) == (1, True)


def test_graphs_with_other_inputs_differ(compare):
    exit_code, output = compare(build_network(), build_network(F16))
    assert (exit_code, "f16[1,6,6,4]" in output) == (1, True)


def test_a_first_graph_without_a_defined_result_is_a_usage_error(compare):
    graph = build_integer_graph(("INTDIV", 0, {}))
    exit_code, output = compare(graph, graph)
    assert (exit_code, "no defined result" in output) == (2, True)


def test_an_unreadable_file_is_a_usage_error(tmp_path, capsys):
    (path := tmp_path / "damaged.tosa").write_bytes(b"not a graph")
    assert main(["compare", str(path), str(path)]) == 2
    assert "damaged.tosa" in capsys.readouterr().err


def build_loop(step):
    builder, type = GraphBuilder(), parse_type("i32[1]")
    condition, body = builder.create_body("condition"), builder.create_body("body")
    condition.add_node("GREATER", [10], condition.add_input(type))
    body.add_node("ADD", body.add_input(type), [step])
    start = builder.add_constant(I32, [0])
    builder.add_node("WHILE_LOOP", start, cond_graph=condition.build_body(), body_graph=body.build_body())
    return builder.build()


def test_a_rewrite_that_makes_a_loop_endless_stops_at_the_timeout(compare):
    exit_code, output = compare(build_loop(1), build_loop(0), "--timeout", "0.2")
    assert (exit_code, "--timeout of 0.2 s" in output) == (1, True)
    assert compare(build_loop(1), build_loop(2))[0] == 0
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


@pytest.mark.parametrize("timeout", ["0", "nan", "inf"])
def test_an_invalid_timeout_is_a_usage_error(compare, timeout):
    assert compare(build_loop(1), build_loop(1), "--timeout", timeout)[0] == 2
