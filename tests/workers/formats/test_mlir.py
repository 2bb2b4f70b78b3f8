import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from peer.arm_model import get_arm_file
from tests.support import parse_type, verify_single_test
from tests.workers.formats.samples import get_exact_contents, make_add_document
from workers.builder import bind_shapes
from workers.data.digest import compute_digest
from workers.data.seeded import SeededRandom
from workers.dtypes import BLOCK_SCALED, DTYPES, SHAPE
from workers.errors import Malformed, Unsupported
from workers.formats.arm_package import find_arm_package
from workers.formats.embedding import embed_constants
from workers.formats.graph_file import GraphFile, parse_graph, serialize_graph
from workers.formats.locations import format_location, parse_location
from workers.formats.lowering import lower_document
from workers.formats.mlir import tool
from workers.formats.reader import load_test
from workers.formats.schema import DTYPE
from workers.graph import Block, Graph, Node, Tensor, TensorType, Version
from workers.interpreter import execute_graph
from workers.result import NEEDS_ARM_EXTRA, Outcome

needs_tosa_tools = pytest.mark.skipif(find_arm_package() is None, reason="needs the arm extra")

CLAMP_TYPE = "(tensor<2xf32>) -> tensor<2xf32>"


def make_module(*lines, arguments="%x: tensor<2xf32>", result="tensor<2xf32>"):
    """The first of `lines` is line 2, and the last defines %y."""
    return "\n".join([f"func.func @main({arguments}) -> {result} {{", *lines, f"return %y : {result}", "}"])


def parse_module(text):
    return parse_graph(GraphFile("model.mlir", text if isinstance(text, bytes) else text.encode()))


def run_tool(name, contents, *arguments):
    command = [get_arm_file(f"bin/{name}"), *arguments]
    return subprocess.run(command, input=contents, capture_output=True, check=True).stdout


def verify_module(tmp_path, text):
    (tmp_path / "model.mlir").write_text(text)
    return verify_single_test(tmp_path)


@needs_tosa_tools
@pytest.mark.parametrize(
    "operation",
    [
        "tosa.clamp %x min_val(0.0 : f32) max_val(6.0 : f32) nan_mode<IGNORE>",
        "tosa.clamp %x {max_val = 6.0 : f32, min_val = 0.0 : f32, nan_mode = IGNORE}",
        'tosa.clamp %x\n  {max_val = 6.0 : f32, min_val = 0.0 : f32, nan_mode = "IGNORE"}',
        '"tosa.clamp"(%x) <{max_val = 6.0 : f32, min_val = 0.0 : f32, nan_mode = #tosa.nan_mode<IGNORE>}>',
    ],
)
def test_every_syntax_gives_the_same_node(operation):
    text = make_module('// tosa.abs %x {"', f"%y = {operation} : {CLAMP_TYPE}")
    (node,) = parse_module(text).main.nodes
    assert (node.op, node.attrs) == ("CLAMP", {"min_val": 0, "max_val": 6, "nan_mode": "IGNORE"})
    assert node.location == "model.mlir:3"


@needs_tosa_tools
@pytest.mark.parametrize("mode", ["mode<NEAREST_NEIGHBOR>", "{mode = NEAREST_NEIGHBOR}"])
def test_nearest_resize_round_trips(mode):
    graph = parse_module(
        make_module(
            f"%y = tosa.resize %x, %x, %x, %x {mode} : ({', '.join(['tensor<2xf32>'] * 4)}) -> tensor<2xf32>"
        )
    )
    assert graph.main.nodes[0].attrs == {"mode": "NEAREST"}
    assert parse_module(serialize_graph(graph, "mlir")) == graph


@needs_tosa_tools
def test_redirected_output_of_tosa_translate():
    text = run_tool("tosa-translate", serialize_graph(lower_document(make_add_document())), "--deserialize")
    assert execute_graph(parse_module(text), {"x": np.int32([10, 20])})["y"].tolist() == [11, 18]


@needs_tosa_tools
def test_encodings_and_bytecode_give_the_same_graph():
    text = make_module(f'%y = tosa.abs %x : {CLAMP_TYPE} loc(fused["größe/abs", "f.py":3:4])')
    expected = parse_module(text)
    bytecode = run_tool("tosa-opt", text.encode(), "--emit-bytecode")
    for contents in (text.replace("\n", "\r\n"), text.encode("utf-8-sig"), text.encode("utf-16"), bytecode):
        graph = parse_module(contents)
        assert (graph, graph.main.nodes[0].location) == (expected, "größe/abs")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("loc(unknown)", None),
        ('loc("f.py":3:4)', "f.py:3"),
        ('loc(callsite("conv"("f.py":3:4) at "g.py":1:1))', "conv"),
        ('loc(fused["a", "b", "a"])', "a, b"),
        (format_location('a "\\é\n'), 'a "\\é\n'),
        ("layer 7", "layer 7"),
    ],
)
def test_locations(text, expected):
    assert parse_location(text) == expected


@needs_tosa_tools
@pytest.mark.parametrize(
    ("operation", "name"),
    [
        ("arith.addf %x, %x : tensor<2xf32>", "arith.addf"),
        (f'"tfl.relu"(%x) : {CLAMP_TYPE} loc("relu")', "tfl.relu"),
        (f"tosa.gelu %x : {CLAMP_TYPE}", "tosa.gelu"),
        (f"call @main(%x) : {CLAMP_TYPE}", "func.call"),
    ],
)
def test_foreign_operation_is_unsupported_by_name_and_line(operation, name):
    with pytest.raises(Unsupported, match=f"model.mlir: line 3: {name} is not an operator of TOSA"):
        parse_module(make_module(f"// {name}", f"%y = {operation}"))


@needs_tosa_tools
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"%y = tosa.abs %z : {CLAMP_TYPE}", "line 2: use of undeclared SSA value"),
        (f'%y = "tosa.clamp"(%x) : {CLAMP_TYPE}', "line 2: tosa.clamp: the attribute `min_val` is missing"),
        (
            "%y = tosa.const {values = dense_resource<__elided__> : tensor<2xf32>} : () -> tensor<2xf32>",
            "not in",
        ),
        (
            "%c = tosa.const {values = dense<0> : tensor<65536x65536xi8>} : () -> tensor<65536x65536xi8>\n"
            f"%y = tosa.abs %x : {CLAMP_TYPE}",
            "past the limit",
        ),
    ],
)
def test_malformed_text_names_the_cause(line, cause):
    with pytest.raises(Malformed, match=cause):
        parse_module(make_module(line))


@needs_tosa_tools
def test_illegal_graph_violates_a_rule_of_the_spec(tmp_path):
    row = verify_module(tmp_path, make_module(f"%y = tosa.reverse %x {{axis = 5 : i32}} : {CLAMP_TYPE}"))
    assert (row.status, row.outcome, row.rule) == ("fail", "error", "axis_larger_rank")
    assert "REVERSE (node 0) at model.mlir:2" in row.message


@needs_tosa_tools
def test_reshape_to_a_scalar(tmp_path):
    text = make_module(
        "%s = tosa.const_shape {values = dense<> : tensor<0xindex>} : () -> !tosa.shape<0>",
        "%y = tosa.reshape %x, %s : (tensor<1xi32>, !tosa.shape<0>) -> tensor<i32>",
        arguments="%x: tensor<1xi32>",
        result="tensor<i32>",
    )
    assert verify_module(tmp_path, text).status == "computed"


@needs_tosa_tools
def test_resource_constants_and_another_function_name():
    line = '%y = "tosa.const"() <{values = dense_resource<w> : tensor<2xf32>}> : () -> tensor<2xf32>'
    resources = '{-# dialect_resources: { builtin: { w: "0x040000000000803F00000040" } } #-}'
    graph = parse_module(f"{make_module(line).replace('main', 'forward')}\n{resources}")
    assert graph.main.tensors[graph.main.outputs[0]].payload().tolist() == [1, 2]


@needs_tosa_tools
@pytest.mark.parametrize("type", ["tensor<2xf64>", "tensor<2xf8E4M3>", "tensor<2xi2>", "memref<2xf32>"])
def test_other_types_are_unsupported(type):
    with pytest.raises(Unsupported, match=r"line 1: .* is not a type of TOSA"):
        parse_module(
            make_module(f"%y = tosa.abs %x : ({type}) -> {type}", arguments=f"%x: {type}", result=type)
        )


@needs_tosa_tools
@pytest.mark.parametrize("condition_type", ["", ": tensor<i1>"])
def test_branches_may_use_outer_values(condition_type):
    text = make_module(
        "%k = tosa.const {values = dense<[1.0, 0xFF800000]> : tensor<2xf32>} : () -> tensor<2xf32>",
        f"%y = tosa.cond_if %c {condition_type} -> (tensor<2xf32>) {{",
        "  %s = tosa.add %x, %k : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>",
        "  tosa.yield %s : tensor<2xf32>",
        "} else {",
        "  tosa.yield %x : tensor<2xf32>",
        "}",
        arguments="%c: tensor<i1>, %x: tensor<2xf32>",
    )
    graph = parse_module(text)
    for condition, expected in [(True, [4, -np.inf]), (False, [3, 3])]:
        (output,) = execute_graph(graph, {"arg0": np.array(condition), "arg1": np.float32([3, 3])}).values()
        assert output.tolist() == expected


@needs_tosa_tools
def test_main_is_selected_among_functions():
    other = make_module(f"%y = tosa.exp %x : {CLAMP_TYPE}").replace("main", "helper")
    graph = parse_module(f"{other}\n{make_module(f'%y = tosa.abs %x : {CLAMP_TYPE}')}")
    assert [node.op for node in graph.main.nodes] == ["ABS"]
    with pytest.raises(Malformed, match="helper, second"):
        parse_module(f"{other}\n{other.replace('helper', 'second')}")


@needs_tosa_tools
@pytest.mark.parametrize("input_type", ["ui8", "!quant.uniform<u8:f32, 0.5:128>"])
def test_unsigned_types_need_their_flag(tmp_path, input_type):
    constants = [
        f'%{name} = "tosa.const"() <{{values = dense<{value}> : tensor<1x{type}>}}> : () -> tensor<1x{type}>'
        for name, value, type in [("m", 2**30, "i32"), ("s", 30, "i8"), ("i", -128, "i8"), ("o", 0, "i8")]
    ]
    rescale = (
        "%y = tosa.rescale %x, %m, %s, %i, %o {input_unsigned = true, output_unsigned = false, "
        "per_channel = false, rounding_mode = SINGLE_ROUND, scale32 = true} : "
        f"(tensor<2x{input_type}>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<2xi8>"
    )
    signature = {"arguments": f"%x: tensor<2x{input_type}>", "result": "tensor<2xi8>"}
    np.savez(tmp_path / "inputs.npz", np.uint8([0, 200]))
    np.savez(tmp_path / "expected.npz", np.int8([-128, 72]))
    assert verify_module(tmp_path, make_module(*constants, rescale, **signature)).status == "pass"
    cast = f"%y = tosa.cast %x : (tensor<2x{input_type}>) -> tensor<2xi8>"
    with pytest.raises(Unsupported, match=r"line 2: tosa\.cast uses an unsigned type"):
        parse_module(make_module(cast, **signature))


@needs_tosa_tools
def test_unranked_tensors_and_signature_names(tmp_path):
    text = make_module(
        "%s = tosa.const_shape {values = dense<[-1]> : tensor<1xindex>} : () -> !tosa.shape<1>",
        "%y = tosa.reshape %x, %s : (tensor<*xi32>, !tosa.shape<1>) -> tensor<*xi32>",
        arguments='%x: tensor<*xi32> {tf_saved_model.index_path = ["image"]}',
        result="tensor<*xi32>",
    )
    assert verify_module(tmp_path, text).rule == "unknown_shape"
    np.save(tmp_path / "image.npy", np.int32([[1, 2], [3, 4]]))
    np.savez(tmp_path / "expected.npz", np.int32([1, 2, 3, 4]))
    assert verify_module(tmp_path, text).status == "pass"


def test_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tosa_tools", None)
    monkeypatch.setitem(sys.modules, "iree", None)
    monkeypatch.setattr(tool, "find_tools", tool.find_tools.__wrapped__)
    with pytest.raises(Unsupported, match=r"pip install.*\[arm\]") as raised:
        parse_module(make_module())
    assert raised.value.rule == NEEDS_ARM_EXTRA


@needs_tosa_tools
@pytest.mark.parametrize(
    "dtype",
    [
        *(DTYPES[name] for name in DTYPE.values() if name not in ("UNKNOWN", SHAPE.name)),
        *BLOCK_SCALED.values(),
    ],
)
def test_constants_round_trip(dtype):
    shapes = [(2, 64)] if dtype.element else [(), (3,), (5, 32)]
    values = {
        f"c{index}": SeededRandom("mlir").draw_tensor(TensorType(dtype, shape))
        for index, shape in enumerate(shapes)
    }
    tensors = {
        name: Tensor(TensorType(dtype, value.shape), lambda value=value: value)
        for name, value in values.items()
    }
    nodes = tuple(Node("CONST", (), (name,)) for name in values)
    graph = Graph(Version(1, 1), Block("main", nodes, tensors, (), tuple(values)), {})
    reloaded = parse_module(serialize_graph(graph, "mlir")).main.tensors
    for name, value in values.items():
        assert get_exact_contents(reloaded[name].payload()) == get_exact_contents(value)


@needs_tosa_tools
def test_variables_round_trip():
    type = parse_type("f32[1]")
    tensors = {name: Tensor(type) for name in "xy"} | {"v": Tensor(type, lambda: np.float32([5]), "state")}
    nodes = (Node("ADD", ("x", "v"), ("v",)), Node("ADD", ("v", "v"), ("y",)))
    graph = Graph(Version(1, 0), Block("main", nodes, tensors, ("x",), ("y",)), {})
    reloaded = parse_module(serialize_graph(graph, "mlir"))
    assert execute_graph(reloaded, {"x": np.float32([2])})["y"].tolist() == [14]


def test_what_mlir_cannot_express_is_unsupported():
    graph = lower_document(make_add_document())
    tensors = {**graph.main.tensors, "y": Tensor(parse_type("i32[-3]"))}
    for other in (
        replace(graph, main=replace(graph.main, tensors=tensors)),
        replace(graph, version=Version(0, 80)),
    ):
        with pytest.raises(Unsupported) as raised:
            serialize_graph(other, "mlir")
        assert raised.value.rule == "not_expressible_in_mlir"


@needs_tosa_tools
def test_official_tests_round_trip(corpus):
    """One small test of each operator: MLIR's verifier accepts our text, and both syntaxes read back."""
    operators = set()
    for path in sorted(corpus("tosa-1.0").rglob("desc.json")):
        operator = path.parent.parent.name
        if operator in operators or "ERRORIF" in path.parent.name:
            continue
        test = embed_constants(load_test(path.parent, path.parent))
        graph = test.graph
        if (
            test.expected is not Outcome.VALID
            or max(t.type.size for t in graph.main.tensors.values()) > 10_000
        ):
            continue
        operators.add(operator)
        inputs = {name: test.read_input(name) for name in graph.main.inputs}
        reloaded = bind_shapes(parse_module(run_tool("tosa-opt", serialize_graph(graph, "mlir"))), {})
        assert reloaded.version == graph.version
        digests = {compute_digest(each, execute_graph(each, inputs)) for each in (graph, reloaded)}
        assert len(digests) == 1, test.name
    assert len(operators) > 60
