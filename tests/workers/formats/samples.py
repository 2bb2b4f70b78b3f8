"""Small documents and test directories."""

import json

import numpy as np

from workers.values import Scaled


def make_tensor(name, type, shape, **fields):
    return {"name": name, "shape": list(shape), "type": type, **fields}


def make_operator(op, inputs, outputs, table="NONE", **attribute):
    entry = {"op": op, "attribute_type": table, "inputs": list(inputs), "outputs": list(outputs)}
    return entry if table == "NONE" else entry | {"attribute": attribute}


def make_block(name, operators, tensors, inputs, outputs):
    lists = {"operators": operators, "tensors": tensors, "inputs": list(inputs), "outputs": list(outputs)}
    return {"name": name, **lists}


def make_document(*blocks, version=(1, 0, 0), draft=False):
    head = {"version": dict(zip(("_major", "_minor", "_patch", "_draft"), (*version, draft), strict=True))}
    if version < (0, 60):
        return head | {"blocks": list(blocks)}
    if version < (1, 0):
        return head | {"regions": [{"name": "main", "blocks": list(blocks)}]}
    return head | {"regions": [{"name": each["name"], "blocks": [each]} for each in blocks]}


def make_add_document(version=(1, 0, 0), draft=False):
    """y = x + [1, -2]"""
    operators = [make_operator("CONST", "", "c"), make_operator("ADD", "xc", "y")]
    constant = make_tensor("c", "INT32", [2], data=[1, 0, 0, 0, 254, 255, 255, 255])
    tensors = [make_tensor("x", "INT32", [2]), constant, make_tensor("y", "INT32", [2])]
    return make_document(make_block("main", operators, tensors, "x", "y"), version=version, draft=draft)


def get_main_block(document):
    return (document.get("blocks") or document["regions"][0]["blocks"])[0]


def write_add_test(directory, graph=None, **description):
    directory.mkdir(parents=True)
    (directory / "test.json").write_text(json.dumps(graph or make_add_document(), indent=2))
    (directory / "x.json").write_text('{"type": "int32", "data": [10, 20]}')
    np.save(directory / "Conformance-y.npy", np.int32([11, 18]))
    defaults = {
        "tosa_file": "test.json",
        "ifm_name": ["x"],
        "ifm_file": ["x.npy"],
        "ofm_name": ["y"],
        "ofm_file": ["y.npy"],
        "expected_result_file": ["Conformance-y.npy"],
    }
    (directory / "desc.json").write_text(json.dumps(defaults | description, indent=2))
    return directory


def get_exact_contents(value):
    """A value in a form that compares bit for bit."""
    if isinstance(value, Scaled):
        return get_exact_contents(value.values), get_exact_contents(value.scales)
    return value.dtype, value.shape, value.tobytes()


def get_graph_contents(graph):
    """A graph in a form that compares by content. NaN bounds compare as text."""
    blocks = {"": graph.main, **graph.bodies}
    return graph.version, {
        key: (
            repr(each.nodes),
            each.inputs,
            each.outputs,
            {
                n: (t.type, t.variable, t.payload and get_exact_contents(t.payload()))
                for n, t in each.tensors.items()
            },
        )
        for key, each in blocks.items()
    }
