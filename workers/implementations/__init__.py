"""Adapters for the implementation under test. The driver imports this package, so it imports no numpy.

`dispatch` selects `stored`, `command`, `transformation`, `function` or `sut_module`;
each has `execute_request`.
"""


class IllegalGraph(Exception):
    """Raised by a Python implementation for a graph that violates an ERROR_IF."""


class UnsupportedGraph(Exception):
    """Raised by a Python implementation for a graph that uses an operator or type that it lacks."""
