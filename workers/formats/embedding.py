"""Makes a test self-contained: Arm's lazy tests declare their constants as inputs, without a payload."""

from dataclasses import replace
from functools import partial

import numpy as np

from workers.dtypes import BLOCK_SIZE, F8UE8M0
from workers.errors import Malformed
from workers.formats.loaded_test import LoadedTest
from workers.graph import TensorType
from workers.graph.limits import MAX_TENSOR_ELEMENTS
from workers.result import Outcome
from workers.values import Scaled, Value


def embed_constants(test: LoadedTest) -> LoadedTest:
    """The same test, in which every CONST has a payload and is no input."""
    main = test.graph.main
    constants = {name for node in main.nodes if node.is_constant for name in node.outputs}
    embedded = {
        name: replace(main.tensors[name], payload=partial(read_input_or_zeros, test, name))
        for name in constants.intersection(main.inputs)
        if name in main.tensors and main.tensors[name].payload is None
    }
    if not embedded:
        return test
    inputs = tuple(name for name in main.inputs if name not in embedded)
    return replace(
        test,
        graph=replace(test.graph, main=replace(main, tensors={**main.tensors, **embedded}, inputs=inputs)),
        input_files={name: file for name, file in test.input_files.items() if name not in embedded},
    )


def read_input_or_zeros(test: LoadedTest, name: str) -> Value:
    try:
        return test.read_input(name)
    except Malformed:
        if test.expected is not Outcome.ERROR:
            raise
    # A negative test may declare an input that its data does not fit, or that no data could.
    return make_zeros(test.graph.main.tensors[name].type)


def make_zeros(type: TensorType) -> Value:
    shape = tuple(max(size, 1) for size in type.shape)
    if TensorType(type.dtype, shape).size > MAX_TENSOR_ELEMENTS:
        shape = (1,) * type.rank
    values = np.zeros(shape, type.dtype.storage)
    if not type.dtype.element:
        return values
    blocks = (*shape[:-1], *(-(-size // BLOCK_SIZE) for size in shape[-1:]))
    return Scaled(values, np.ones(blocks, F8UE8M0.storage))
