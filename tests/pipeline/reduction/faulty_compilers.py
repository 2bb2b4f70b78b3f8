"""Implementations with one defect each. They append a line to $CALL_LOG for each call."""

import os
import signal
from pathlib import Path

from workers.implementations import IllegalGraph
from workers.interpreter import execute_graph


def log_call():
    with Path(os.environ["CALL_LOG"]).open("a+") as log:
        log.write("call\n")
        log.seek(0)
        return len(log.readlines())


def find_consumers(graph, producer_op, consumer_op):
    """Exposing the intermediate tensor disables the fusion."""
    main = graph.main
    fused = {node.outputs[0] for node in main.nodes if node.op == producer_op} - set(main.outputs)
    return [node for node in main.nodes if node.op == consumer_op and fused & set(node.inputs)]


def run_with_wrong_fusion(graph, inputs):
    log_call()
    outputs = execute_graph(graph, inputs)
    if find_consumers(graph, "ABS", "CLZ"):
        return {name: value ^ 1 for name, value in outputs.items()}
    return outputs


def run_with_two_crashes(graph, inputs):
    """The second crash is easier to reach, and a reduction must not switch to it."""
    log_call()
    if nodes := find_consumers(graph, "ABS", "CLZ"):
        raise RuntimeError(f"cannot fuse {graph.main.tensors[nodes[0].inputs[0]].type}")
    if any(node.op == "CLZ" for node in graph.main.nodes):
        raise RuntimeError("no lowering for a lone CLZ")
    return execute_graph(graph, inputs)


def run_with_rejection(graph, inputs):
    log_call()
    if find_consumers(graph, "ABS", "CLZ"):
        raise IllegalGraph("error: failed to legalize")
    return execute_graph(graph, inputs)


def run_with_one_crash(graph, inputs):
    if log_call() == 1:
        raise RuntimeError("lost the device")
    return execute_graph(graph, inputs)


def run_and_interrupt(graph, inputs):
    """Sends SIGINT to the `reduce` process of the test, once the graph has been cut."""
    if sum(not node.is_constant for node in graph.main.nodes) == 2:
        os.kill(int(Path(os.environ["CALL_LOG"]).with_suffix(".pid").read_text()), signal.SIGINT)
        signal.pause()
    return run_with_rejection(graph, inputs)
