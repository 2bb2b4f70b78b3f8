"""Shorthand for tests of operators."""

import re
from fnmatch import fnmatchcase

import numpy as np

from pipeline.discovery import walk_tree
from workers.builder.single_node import Input, SingleNodeGraph
from workers.dtypes import BY_SHORT_NAME, DTYPES, SHAPE
from workers.errors import Illegal, Unpredictable
from workers.formats.loaded_test import create_test
from workers.formats.writer import write_test
from workers.graph import TensorType, Version
from workers.interpreter import execute_plan, prepare_last_node, validate_graph
from workers.job import Job
from workers.result import Outcome
from workers.runner.verify import verify_test
from workers.values import narrow_to_dtype

VERSIONS = [Version(*v) for v in ((0, 40), (0, 50), (0, 60), (0, 70), (0, 80, 0), (0, 80, 1), (1, 0), (1, 1))]


def parse_type(text):
    """parse_type("i32[2,3]")"""
    name, sizes = re.fullmatch(r"(.+)\[(.*)\]", text).groups()
    return TensorType(BY_SHORT_NAME[name], tuple(int(size) for size in sizes.split(",") if size))


def values(name, numbers):
    """values("bf16", [1.5, 2]) is a constant operand; "s" makes a shape."""
    dtype = BY_SHORT_NAME[name]
    array = narrow_to_dtype(np.asarray(numbers, np.float64 if dtype.is_float else np.int64), dtype)
    return Input(TensorType(dtype, array.shape), array, constant=True)


def _create_operand(operand):
    if isinstance(operand, Input):
        return operand
    if isinstance(operand, str):
        return Input(parse_type(operand), constant=parse_type(operand).dtype is SHAPE)
    dtype = next(d for d in DTYPES.values() if d.storage == operand.dtype and d.bits == 8 * operand.itemsize)
    return Input(TensorType(dtype, operand.shape), operand)


def build_single_node_graph(op, *operands, out, version=(1, 0), **attrs):
    """Operands are types such as "i8[2,3]" (with seeded values), numpy arrays, or Inputs."""
    outputs = [parse_type(text) for text in ([out] if isinstance(out, str) else out)]
    return SingleNodeGraph(
        op, [_create_operand(operand) for operand in operands], outputs, attrs, Version(*version)
    )


def create_plan(case, level="8K"):
    return validate_graph(case.build_graph(), case.read_input, level)


def prepare_execution(case):
    return prepare_last_node(create_plan(case))


def get_violated_rules(case, level="8K"):
    """The names of the violated ERROR_IFs, or else of the first violated REQUIRE on declarations."""
    try:
        create_plan(case, level)
    except Illegal as illegal:
        return {violation.rule for violation in illegal.violations}
    except Unpredictable as unpredictable:
        return {unpredictable.rule}
    return set()


def evaluate_graph(case, level="8K"):
    """The output, or a list if there are several."""
    outputs = list(execute_plan(create_plan(case, level)).outputs.values())
    return outputs[0] if len(outputs) == 1 else outputs


def write_single_node_test(case, directory, expected=Outcome.VALID, error_name=None):
    """A test directory as Arm's tools would make it, without an expected result."""
    write_test(
        create_test(directory.name, case.build_graph(), case.get_input_values(), expected, error_name),
        directory,
    )
    return directory


def verify_tree(tree, glob="*", **job):
    """The rows of the tests in a tree whose names match."""
    cases = (test.case for test in walk_tree(str(tree)))
    return [
        verify_test(case, Job(**job)) for case in cases if fnmatchcase(case.test_id.rpartition("/")[2], glob)
    ]


def verify_single_test(directory, **job):
    (row,) = verify_tree(directory, **job)
    return row
