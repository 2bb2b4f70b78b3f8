"""A hash of what an implementation receives, so that outputs for other inputs are refused."""

from contextlib import suppress

import xxhash

from workers.data.digest import hash_value
from workers.errors import Malformed
from workers.formats.embedding import embed_constants, read_input_or_zeros
from workers.formats.loaded_test import LoadedTest
from workers.implementations.layout import DERIVED_DIRECTORY
from workers.result import Outcome


def hash_test(test: LoadedTest) -> str:
    """Covers the graph and the input values, not their file format. Stored manifests depend on it."""
    return _hash_contents(embed_constants(test))


def matches_test_hash(test: LoadedTest, stored_hash: str) -> bool:
    """Manifests of report format 1 hashed lazy constants as inputs."""
    return stored_hash == hash_test(test) or stored_hash == _hash_contents(test)


def _hash_contents(test: LoadedTest) -> str:
    hasher = xxhash.xxh3_64(str(test.graph.version).encode())
    ignored = [Malformed] if test.expected is Outcome.ERROR else []  # negative tests have invalid payloads
    for block in (test.graph.main, *test.graph.bodies.values()):
        nodes = [(node.op, node.inputs, node.outputs, sorted(node.attrs.items())) for node in block.nodes]
        hasher.update(ascii((block.inputs, block.outputs, nodes)).encode())
        for name, tensor in sorted(block.tensors.items()):
            hasher.update(ascii((name, str(tensor.type))).encode())
            with suppress(*ignored):
                if tensor.payload:
                    hash_value(hasher, tensor.payload(), tensor.type.dtype)
                elif block is test.graph.main and name in test.input_files:
                    hash_value(hasher, read_input_or_zeros(test, name), tensor.type.dtype)
    return hasher.hexdigest()


def make_derived_id(test_id: str, derived_test: LoadedTest) -> str:
    """The path, relative to the results, of a graph that was derived from the test `test_id`."""
    return f"{test_id}/{DERIVED_DIRECTORY}/{hash_test(derived_test)}"
