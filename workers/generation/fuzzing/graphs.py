"""Builds one random graph: its scheduled triples, perhaps a fusion pattern, then random consumers."""

from typing import NamedTuple

from workers.builder import GraphBuilder
from workers.data.dot_product_sets import FFTS
from workers.data.seeded import SeededRandom
from workers.generation.cases.common import require
from workers.generation.fuzzing.blocks import BlockGenerator
from workers.generation.fuzzing.options import FuzzOptions
from workers.generation.fuzzing.patterns import add_pattern
from workers.generation.fuzzing.schedule import get_scheduled_triples
from workers.generation.fuzzing.search_space import (
    CONTROL_FLOW,
    VERSION,
    Port,
    Triple,
    get_search_space,
    intersect_ranks,
)
from workers.generation.fuzzing.shapes import (
    DEFAULT_MAX_SIZE,
    DIMENSIONS,
    POWERS_OF_TWO,
    draw_rank,
    draw_shape,
)
from workers.generation.fuzzing.traced_block import TracedBlock, TracedTensor
from workers.graph import Graph
from workers.values import Value

TRIPLE_ATTEMPTS = 400
INFORMATIVE_ATTEMPTS = 60
SINGLE_ELEMENT_ATTEMPT = 24
GROWTH_ATTEMPTS_PER_NODE = 8
PATTERN_PROBABILITY = 0.4
EXTRA_OUTPUT_PROBABILITY = 0.04  # kept low, because returning a tensor prevents its fusion
# Consumers whose domain excludes zero or negative values.
ZERO_AVOIDING = frozenset({"LOG", "RSQRT", "POW", "RECIPROCAL", "REDUCE_PRODUCT"})


class RandomGraph(NamedTuple):
    graph: Graph
    inputs: dict[str, Value]


def generate_graph(options: FuzzOptions, index: int) -> RandomGraph:
    random = SeededRandom(f"{options.seed}/graph/{index}")
    block = TracedBlock(GraphBuilder(VERSION), options.max_nodes)
    generator = BlockGenerator(block, get_search_space(options.excluded), random)
    triples = get_scheduled_triples(options, index)
    for triple in triples:
        if not _extend_producer(generator, triple):
            _add_triple(generator, triple)
    if random.draw_boolean(PATTERN_PROBABILITY):
        add_pattern(generator, triples[0].dtype)
    target_count = block.count_nodes() + random.draw_integer(0, block.count_nodes() // 2)
    target_count = max(options.min_nodes, min(target_count, options.max_nodes))
    for _ in range(GROWTH_ATTEMPTS_PER_NODE * options.max_nodes):
        operator_count = sum(not node.is_constant for node in block.builder.nodes)
        if block.count_nodes() >= target_count and operator_count >= 2:
            break
        _add_consumer(generator)
    return _finish_graph(block, random)


def _extend_producer(generator: BlockGenerator, triple: Triple) -> bool:
    """Adds the triple's consumer to a producer that the block has already, if one is suitable."""
    block = generator.block
    produced = {name for node in block.builder.nodes if node.op == triple.producer for name in node.outputs}
    for tensor in block.tensors[::-1]:
        if tensor.name in produced and tensor.type.dtype is triple.dtype:
            with block.attempt_nodes():
                generator.add_node(generator.draw_consumer(tensor, [triple.consumer]), tensor)
                return True
    return False


def _add_triple(generator: BlockGenerator, triple: Triple) -> None:
    random, space, block = generator.random, generator.space, generator.block
    outputs = space.producers[triple.dtype][triple.producer]
    inputs = space.consumers[triple.dtype][triple.consumer]
    inputs = [port for port in inputs if intersect_ranks(port.ranks, outputs[0].ranks)]
    for attempt in range(TRIPLE_ATTEMPTS):
        producer, consumer = random.draw_choice(outputs), random.draw_choice(inputs)
        with block.attempt_nodes():
            block.requires_informative_outputs = True
            result = _add_producer(generator, producer, consumer, attempt)
            if attempt >= INFORMATIVE_ATTEMPTS and triple.consumer not in CONTROL_FLOW:
                block.requires_informative_outputs = False  # FLOOR of SIGMOID, for one, is always zero
            generator.add_node(consumer, result)
            break
    block.requires_informative_outputs = True


def _add_producer(generator: BlockGenerator, producer: Port, consumer: Port, attempt: int) -> TracedTensor:
    """Later attempts use smaller tensors, which are more often within the consumer's domain."""
    random = generator.random
    rank = draw_rank(random, intersect_ranks(producer.ranks, consumer.ranks))
    generator.avoids_zero = consumer.op in ZERO_AVOIDING
    try:
        if attempt == 0 and not generator.avoids_zero and (shared := _find_operand(generator, producer)):
            results = generator.add_node(*shared)
        else:
            max_size = max(DEFAULT_MAX_SIZE >> attempt // 2, 1 if attempt > SINGLE_ELEMENT_ATTEMPT else 6)
            dimensions = POWERS_OF_TWO if producer.op in FFTS or consumer.op in FFTS else DIMENSIONS
            shape = draw_shape(random, rank + (producer.op == "ARGMAX"), max_size, dimensions)
            results = generator.add_node(producer, shape)
    finally:
        generator.avoids_zero = False
    result = random.draw_choice(results)
    require(result.type.rank in consumer.ranks, "another rank")
    return result


def _find_operand(generator: BlockGenerator, producer: Port) -> tuple[Port, TracedTensor] | None:
    """A tensor of the block that the producer can read, which connects the triple to the graph."""
    block, consumers = generator.block, generator.space.consumers
    tensors = block.get_unread_tensors() if generator.random.draw_boolean(0.7) else block.tensors
    candidates = [
        (port, tensor)
        for tensor in tensors
        for port in consumers[tensor.type.dtype].get(producer.op, ())
        if port.types is producer.types and tensor.type.rank in port.ranks
    ]
    return generator.random.draw_choice(candidates) if candidates else None


def _add_consumer(generator: BlockGenerator) -> None:
    block, random = generator.block, generator.random
    if tensors := (random.draw_boolean(0.7) and block.get_unread_tensors()) or block.tensors:
        tensor = random.draw_choice(tensors)
        with block.attempt_nodes():
            generator.add_node(generator.draw_consumer(tensor), tensor)


def _finish_graph(block: TracedBlock, random: SeededRandom) -> RandomGraph:
    """Every unread tensor is an output, so that no node is dead code."""
    builder = block.builder
    read_names = {name for node in builder.nodes for name in node.inputs}
    outputs = [
        name
        for node in builder.nodes
        if not node.is_constant and node.op != "VARIABLE_WRITE"
        for name in node.outputs
        if name not in read_names or random.draw_boolean(EXTRA_OUTPUT_PROBABILITY)
    ]
    graph = builder.build(*outputs)
    bodies = {name: graph.bodies[name] for name in block.iter_body_names()}  # without those of undone nodes
    return RandomGraph(Graph(VERSION, graph.main, bodies), dict(block.input_values))
