"""Builds graphs and infers their tensor types."""

from workers.builder.graph_builder import GraphBuilder
from workers.builder.shape_binding import bind_shapes, has_dynamic_shapes
from workers.ops.inference import InferenceError

__all__ = ["GraphBuilder", "InferenceError", "bind_shapes", "has_dynamic_shapes"]
