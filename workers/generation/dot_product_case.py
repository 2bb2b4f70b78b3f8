"""A test of one dot-product node on a data set of Appendix A."""

from collections.abc import Callable

from workers.data.dot_product_sets import build_dot_product_graph
from workers.error_bounds import DotProduct
from workers.formats.loaded_test import LoadedTest, create_test
from workers.graph import Graph, Node
from workers.interpreter import prepare_last_node, validate_graph
from workers.ops.table import PRO_FP
from workers.values import Value


def create_dot_product_test(
    name: str, source: Graph, node: Node, test_set: int, read_value: Callable[[str], Value] | None = None
) -> LoadedTest:
    """`meta.compliance` names the data set, which makes the statistical limits binding, also in a tree."""
    blocks = (source.main, *source.bodies.values())
    block = next(block for block in blocks if any(each is node for each in block.nodes))
    graph, inputs = build_dot_product_graph(source, node, test_set, block, read_value)
    execution = prepare_last_node(validate_graph(graph, inputs.__getitem__, "none"))
    rule = execution and execution.get_precision()
    assert isinstance(rule, DotProduct)
    info = {
        "s": test_set,
        "ksb": rule.ksb,
        "abs_bound": rule.abs_bound,
        "variance_error_bound": rule.variance_bound,
    }
    compliance = {}
    for output in graph.main.outputs:
        dtype, shape = graph.main.tensors[output].type
        compliance[output] = {
            "mode": "DOT_PRODUCT",
            "data_type": dtype.name,
            "shape": shape,
            "dot_product_info": info,
        }
    return create_test(name, graph, inputs, compliance=compliance, profiles=(PRO_FP,))
