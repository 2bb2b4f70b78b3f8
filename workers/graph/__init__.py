"""The immutable graph that every format and version is read into, and the functions on it."""

from workers.graph.model import (
    BODY_ATTRIBUTES,
    DYNAMIC,
    NO_ATTRIBUTES,
    NO_BODIES,
    UNRANKED,
    Block,
    Graph,
    Node,
    Tensor,
    TensorType,
    Version,
)

__all__ = [
    "BODY_ATTRIBUTES",
    "DYNAMIC",
    "NO_ATTRIBUTES",
    "NO_BODIES",
    "UNRANKED",
    "Block",
    "Graph",
    "Node",
    "Tensor",
    "TensorType",
    "Version",
]
