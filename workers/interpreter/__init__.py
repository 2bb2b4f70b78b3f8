"""Validates a graph into an execution plan, and executes the plan."""

from workers.interpreter.execution import Reference, execute_graph, execute_plan, prepare_last_node
from workers.interpreter.plan import ExecutionPlan
from workers.interpreter.validation import validate_graph

__all__ = [
    "ExecutionPlan",
    "Reference",
    "execute_graph",
    "execute_plan",
    "prepare_last_node",
    "validate_graph",
]
