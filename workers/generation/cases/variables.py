"""Cases of the variable operators. VARIABLE has none of its own: in files it is the mark on a tensor."""

from dataclasses import replace

from workers.builder.single_node import Input, SingleNodeGraph
from workers.data.seeded import SeededRandom
from workers.generation.registry import CaseRequest, case_generator, error_case_generator
from workers.graph import Graph, Node, Tensor, TensorType


class VariableReadGraph(SingleNodeGraph):
    """The first input is the variable's initial value."""

    def build_graph(self) -> Graph:
        graph = super().build_graph()
        main = graph.main
        tensors = {**main.tensors, "const-0": replace(main.tensors["const-0"], variable="state")}
        return replace(graph, main=replace(main, nodes=main.nodes[1:], tensors=tensors))


class VariableWriteGraph(SingleNodeGraph):
    """The first output is the variable, which the graph reads back."""

    def build_graph(self) -> Graph:
        graph, type = super().build_graph(), self.outputs[0]
        main = graph.main
        variable = Tensor(type, lambda: SeededRandom(self.seed).draw_tensor(type), "state")
        main = replace(
            main,
            nodes=(*main.nodes, Node("VARIABLE_READ", ("result-0",), ("read",), {})),
            tensors={**main.tensors, "result-0": variable, "read": Tensor(type)},
            outputs=("read", *main.outputs[1:]),
        )
        return replace(graph, main=main)


@case_generator("VARIABLE_READ")
def generate_variable_read_case(request: CaseRequest) -> SingleNodeGraph:
    type = TensorType(request.types["in_out"], request.draw_shape())
    return VariableReadGraph(request.op, [Input(type, constant=True)], [type])


@case_generator("VARIABLE_WRITE")
def generate_variable_write_case(request: CaseRequest) -> SingleNodeGraph:
    type = TensorType(request.types["in_out"], request.draw_shape())
    return VariableWriteGraph(request.op, [Input(type)], [type])


@error_case_generator("variable_shape_mismatch")
def violate_variable_shape_mismatch(case: SingleNodeGraph) -> None:
    case.change_output(shape=(*case.outputs[0].shape, 2))
