"""The control graph. A broken implementation rejects every graph, so a rejection alone proves nothing."""

from functools import cache

import numpy as np

from workers.dtypes import I32
from workers.formats.loaded_test import LoadedTest, create_test
from workers.graph import Block, Graph, Node, Tensor, TensorType, Version
from workers.implementations.execution import ExecutionFailure, ExecutionResult
from workers.job import ProbeCase
from workers.result import UNCONFIRMED_REJECTION, Status


@cache
def create_control_test() -> LoadedTest:
    """An ADD of INT32, which both profiles include."""
    inputs = {"input-0": np.array([1, -2, 300, 0], np.int32), "input-1": np.array([5, 7, -9, 0], np.int32)}
    node = Node("ADD", tuple(inputs), ("result-0",))
    tensors = dict.fromkeys((*node.inputs, *node.outputs), Tensor(TensorType(I32, (4,))))
    main = Block("main", (node,), tensors, node.inputs, node.outputs)
    return create_test(ProbeCase().test_id, Graph(Version(1, 0), main, {}), inputs)


def create_unconfirmed_failure(rejection: ExecutionResult, cause: str) -> ExecutionFailure:
    quoted = f"\nthe rejection was:{rejection.diagnostics}" if rejection.diagnostics else ""
    message = f"the implementation's rejection does not count, because {cause}{quoted}"
    return ExecutionFailure(Status.CRASHED, UNCONFIRMED_REJECTION, message)
