"""Converts a document of any version to a Graph."""

from typing import Any

import msgspec

from workers.errors import Malformed, Unsupported
from workers.formats.locations import parse_location
from workers.formats.lowering import v0
from workers.formats.lowering.attributes import lower_attributes
from workers.formats.lowering.captures import CONTROL_FLOW, remove_captures
from workers.formats.lowering.declarations import lower_declarations
from workers.formats.lowering.entries import BlockEntry, DocumentEntry, RegionEntry
from workers.formats.lowering.versions import infer_version, parse_version
from workers.formats.schema import ATTRIBUTES, ENCODED_AS_IDENTITY, Document, get_attribute_table_name
from workers.graph import NO_BODIES, Block, Graph, Node, Version
from workers.graph.limits import MAX_GRAPH_NESTING

_BY_IDENTITY_TAG: dict[str | int, str] = {get_attribute_table_name(op): op for op in ENCODED_AS_IDENTITY}


def lower_document(document: Document, source: str = "descriptor") -> Graph:
    """No payload is decoded, and what an ERROR_IF covers is left for the rules. Messages name `source`."""
    try:
        version = parse_version(document, source)
        root = msgspec.convert(document, DocumentEntry)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Malformed(f"{source}: {error}") from None
    version = version or infer_version(root)
    regions = [region for region in (*root.regions, RegionEntry("main", root.blocks)) if region.blocks]
    if not regions:
        raise Malformed(f"{source}: the graph has no block")
    region = regions[_find_main_index([region.name for region in regions])]
    main = _lower_block(
        region.blocks[_find_main_index([block.name for block in region.blocks])], version, source
    )
    if not main.called_bodies:
        return Graph(version, main, NO_BODIES)
    bodies = _BodyCollector(regions, version, source)
    bodies.collect_bodies(main, region, depth=0)
    graph = Graph(version, main, bodies.lowered)
    return graph if version < (1, 0) else remove_captures(graph, source)


def find_main_block(document: Document) -> dict[str, Any]:
    """The entry of a document that `lower_document` has accepted."""
    regions: list[Any] = [*document.get("regions", ()), {"name": "main", "blocks": document.get("blocks")}]
    regions = [region for region in regions if region.get("blocks")]
    blocks: list[dict[str, Any]] = regions[_find_main_index([each.get("name") for each in regions])]["blocks"]
    return blocks[_find_main_index([block.get("name") for block in blocks])]


def _find_main_index(names: list[str | None]) -> int:
    return names.index("main") if "main" in names else 0


def _lower_block(entry: BlockEntry, version: Version, source: str) -> Block:
    tensors = lower_declarations(entry, version, source)
    is_old = version < (1, 0)
    nodes: list[Node] = []
    constants: list[Node] = []
    for index, operator in enumerate(entry.operators):
        op = str(operator.op)
        if op == "IDENTITY":
            op = _BY_IDENTITY_TAG.get(operator.attribute_type, op)
        if op not in (v0.OPERATORS if is_old else ATTRIBUTES):
            raise Unsupported(
                f"{source}: node {index}: unknown operator {op} in TOSA {version}", "unknown_operator"
            )
        location = f"{source}: {op} (node {index} of {entry.name})"
        if is_old:
            node, new_constants = v0.lower_old_node(op, operator, index, tensors, version, location)
            constants += new_constants
        else:
            attrs = lower_attributes(op, operator, tensors, version, location)
            layer_name = parse_location(operator.location.text) if operator.location else None
            node = Node(op, operator.inputs, operator.outputs, attrs, layer_name)
        nodes.append(node)
    # Constants come last, so that nodes keep their indices.
    return Block(entry.name, (*nodes, *constants), tensors, entry.inputs, entry.outputs)


class _BodyCollector:
    """Lowers the blocks that control flow reaches, each once."""

    def __init__(self, regions: list[RegionEntry], version: Version, source: str) -> None:
        self.regions, self.version, self.source = regions, version, source
        self.lowered: dict[str, Block] = {}
        self.entries: dict[str, BlockEntry] = {}
        self.heights: dict[str, int] = {}

    def collect_bodies(self, block: Block, region: RegionEntry, depth: int) -> int:
        """Returns the nesting depth of the bodies under `block`."""
        height = 0
        for node in block.nodes:
            for name in node.attrs.values() if node.op in CONTROL_FLOW else ():
                entry, body_region = self.find_body(name, region, node.op)
                if self.entries.setdefault(name, entry) is not entry:
                    raise Malformed(f'{self.source}: two blocks that control flow uses are named "{name}"')
                if name in self.lowered and name not in self.heights:
                    raise Malformed(f'{self.source}: "{name}" calls itself through {node.op}')
                if name not in self.lowered and depth < MAX_GRAPH_NESTING:
                    self.lowered[name] = _lower_block(entry, self.version, self.source)
                    self.heights[name] = self.collect_bodies(self.lowered[name], body_region, depth + 1)
                height = max(height, 1 + self.heights.get(name, 0))
                if depth + height > MAX_GRAPH_NESTING:
                    raise Malformed(
                        f"{self.source}: control flow nests past the limit of {MAX_GRAPH_NESTING} levels"
                    )
        return height

    def find_body(self, name: str, caller_region: RegionEntry, op: str) -> tuple[BlockEntry, RegionEntry]:
        for region in self.regions:
            if region.name == name:
                return region.blocks[0], region
        for block in caller_region.blocks:
            if block.name == name:
                return block, caller_region
        raise Malformed(f'{self.source}: {op} names the graph "{name}", which the file does not hold')
