"""A command that transforms the graph, which the reference then executes."""

import shlex
import sys

import numpy as np
import pytest

from tests.support import parse_type, verify_single_test, verify_tree
from workers.builder import GraphBuilder
from workers.dtypes import F16, F32, I8, I32
from workers.formats.loaded_test import create_test
from workers.formats.writer import write_test
from workers.job import ImplementationSettings

RESCALE = {"scale32": True, "per_channel": False, "input_unsigned": False, "output_unsigned": False}


def create_integer_network(random):
    builder = GraphBuilder()
    x = builder.add_input(parse_type("i8[1,12,12,4]"), "x")
    weight = builder.add_constant(I8, random.integers(-3, 4, (4, 3, 3, 4)))
    y = builder.add_node("CONV2D", x, weight, [0, 9, -9, 5], [3], [0], pad=[2, 0, 1, 1])
    multiplier, zero = builder.add_constant(I32, [1518500250]), builder.add_constant(I32, [0])
    y = builder.add_node(
        "RESCALE", y, multiplier, [32], zero, zero, output_dtype=I32, rounding_mode="DOUBLE_ROUND", **RESCALE
    )
    y = builder.add_node("ARITHMETIC_RIGHT_SHIFT", y, builder.add_constant(I32, [[[[1]]]]), round=True)
    transposed = builder.add_node("TRANSPOSE", y, perms=[0, 2, 1, 3])
    y = builder.add_node(
        "MAXIMUM", builder.add_node("SUB", y, transposed), builder.add_node("REVERSE", y, axis=1)
    )
    y = builder.add_node("CLAMP", builder.add_node("CAST", y, output_dtype=I8), min_val=-100, max_val=100)
    y = builder.add_node("BITWISE_OR", y, x)
    return builder.build(y), {"x": random.integers(-128, 128, (1, 12, 12, 4), np.int8)}


def create_float_network(random):
    builder = GraphBuilder()
    x = builder.add_input(parse_type("f32[1,12,12,4]"), "x")
    weight = builder.add_constant(F32, random.normal(0, 0.2, (4, 3, 3, 4)))
    y = builder.add_node("CONV2D", x, weight, [0.5, 0, -0.5, 1], [0], [0], pad=[2, 0, 1, 1])
    y = builder.add_node("CLAMP", y, min_val=-2.0, max_val=2.0)
    y = builder.add_node("SUB", builder.add_node("EXP", y), builder.add_node("FLOOR", x))
    y = builder.add_node("ADD", builder.add_node("SIGMOID", y), builder.add_constant(F32, [[[[1.0]]]]))
    y = builder.add_node(
        "AVG_POOL2D", builder.add_node("RSQRT", y), [0], [0], kernel=[2, 2], pad=[1, 0, 0, 1]
    )
    half = builder.add_node("CAST", builder.add_node("REDUCE_MAX", y, axis=3), output_dtype=F16)
    return builder.build(y, half), {"x": random.normal(size=(1, 12, 12, 4)).astype(np.float32)}


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    tree = tmp_path_factory.mktemp("networks")
    for name, create_network in (("integer", create_integer_network), ("float", create_float_network)):
        write_test(create_test(name, *create_network(np.random.default_rng(0))), tree / name)
    return tree


def create_rewrite(pattern, replacement):
    script = (
        "import pathlib, re, sys; _, source, target, pattern, replacement = sys.argv;"
        "pathlib.Path(target).write_text(re.sub(pattern, replacement, pathlib.Path(source).read_text()))"
    )
    words = [sys.executable, "-Sc", script, "{graph}", "{output_graph}", pattern, replacement]
    return ImplementationSettings(command=shlex.join(words))


@pytest.mark.parametrize(
    ("network", "pattern", "replacement"),
    [
        ("integer", "pad = array<i64: 2, 0", "pad = array<i64: 1, 1"),
        ("integer", r"dense<\[3\]> : tensor<1xi8>", "dense<[0]> : tensor<1xi8>"),  # drops the zero point
        ("integer", "DOUBLE_ROUND", "SINGLE_ROUND"),
        ("integer", "1518500250", "1518000000"),
        ("integer", "round = true", "round = false"),
        ("integer", "array<i32: 0, 2, 1, 3>", "array<i32: 0, 1, 2, 3>"),
        ("integer", r'"tosa.sub"\((\S+), (\S+)\)', r'"tosa.sub"(\2, \1)'),
        ("integer", "axis = 1", "axis = 2"),
        ("integer", "max_val = 100", "max_val = 101"),
        ("integer", "bitwise_or", "bitwise_xor"),
        ("float", "pad = array<i64: 2, 0", "pad = array<i64: 1, 1"),
        ("float", "0000003f00000000000000bf", "0001003f00000000000000bf"),  # a bias changes by 2^-16
        ("float", "max_val = 0x40000000", "max_val = 0x40c00000"),
        ("float", r'"tosa.sub"\((\S+), (\S+)\)', r'"tosa.sub"(\2, \1)'),
        ("float", "tosa.floor", "tosa.ceil"),
        ("float", "tosa.sigmoid", "tosa.tanh"),
        ("float", "tosa.rsqrt", "tosa.reciprocal"),
        ("float", "pad = array<i64: 1, 0, 0, 1", "pad = array<i64: 0, 1, 0, 1"),
        ("float", "tosa.reduce_max", "tosa.reduce_min"),
        (  # EXP in FP16
            "float",
            r'(\S+) = "tosa.exp"\((\S+)\) : \((tensor<\S+)f32>\).*',
            r'%a = "tosa.cast"(\2) : (\3f32>) -> \3f16>\n%b = "tosa.exp"(%a) : (\3f16>) -> \3f16>\n'
            r'\1 = "tosa.cast"(%b) : (\3f16>) -> \3f32>',
        ),
    ],
)
def test_wrong_rewrite_fails_on_its_values(networks, network, pattern, replacement):
    pytest.importorskip("tosa_tools")
    row = verify_single_test(networks / network, implementation=create_rewrite(pattern, replacement))
    assert row.status == "fail" and row.mismatches, row.message


def test_canonicalization_passes(networks, negative):
    pytest.importorskip("tosa_tools")
    program = pytest.importorskip("iree.compiler.tools.binaries").find_tool("iree-opt")
    settings = ImplementationSettings(command=f"{program} --canonicalize --cse {{graph}} -o {{output_graph}}")
    rows = [
        *verify_tree(networks, implementation=settings),
        verify_single_test(negative, implementation=settings),
    ]
    assert [row.status for row in rows] == ["pass"] * 3, [row.message for row in rows]


@pytest.mark.parametrize(
    ("script", "statuses", "cause"),
    [
        ('cp "$0" "$1"', ["pass", "pass"], ""),
        ("true", ["fail", "fail"], "transformed.json"),
        ('echo "{" > "$1"', ["fail", "fail"], "transformed.json"),
        ('sed s/INT32/INT16/ "$0" > "$1"', ["fail", "crashed"], "is i16[3], but i32[3] in the original"),
        ('sed s/BITWISE_NOT/LOGICAL_NOT/ "$0" > "$1"', ["fail", "pass"], "the transformed graph is illegal"),
        ("exit 1", ["fail", "crashed"], "reports an error"),
    ],
)
@pytest.mark.usefixtures("negative")
def test_transformed_graph_determines_outcome(positive, script, statuses, cause):
    command = shlex.join(["sh", "-c", script, "{graph}", "{output_graph}"])
    rows = verify_tree(
        positive.parent, implementation=ImplementationSettings(command=command, graph_format="text")
    )
    assert [row.status for row in rows] == statuses
    assert cause in (rows[0].message or "")
