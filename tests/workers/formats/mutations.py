"""Mutates one file of a test at a time, and verifies it under a memory cap and a timeout.

python -m tests.workers.formats.mutations COUNT TREE... [--format FORMAT]
"""

import argparse
import faulthandler
import json
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from peer.arm_model import get_arm_file
from workers.formats.document_writer import serialize_binary
from workers.formats.embedding import embed_constants
from workers.formats.graph_file import convert_graph_file, parse_document, read_graph_file
from workers.formats.reader import load_test
from workers.formats.schema import DTYPE, OP
from workers.formats.writer import write_test
from workers.job import Job, TreeCase
from workers.result import Outcome, Status
from workers.runner.verify import verify_test

MEMORY_CAP = 4 * 2**30
TIMEOUT_SECONDS = 120
LOOP_CPU_SECONDS = 1
MAX_ELEMENTS = 20_000
NUMBERS = [0, 1, -1, 2, 3, 7, 32, 255, 256, 8193, 65536, 2**31 - 1, -(2**31), 2**31, 2**64, 0.5, float("nan")]
INVALID_VALUES = [None, True, "", "x", [], {}, [[]], [-1], "../x", "\ud800"]


def iter_entries(tree):
    """Every (container, key), with long lists cut short so that payloads do not dominate."""
    keys = list(tree) if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    for key in keys if len(keys) < 20 else keys[:3]:
        yield tree, key
        yield from iter_entries(tree[key])


def mutate_document(tree, generator):
    found = list(iter_entries(tree))
    container, key = generator.choice(found)
    old, choice = container[key], generator.random()
    if choice < 0.12:
        del container[key]
    elif choice < 0.22:
        container[key] = generator.choice(INVALID_VALUES)
    elif isinstance(old, bool):
        container[key] = not old
    elif isinstance(old, int | float):
        container[key] = generator.choice([*NUMBERS, old + 1, old - 1, old * 2])
    elif isinstance(old, str):
        peers = [inside[index] for inside, index in found if isinstance(inside[index], str)]
        names = next((list(enum.values()) for enum in (DTYPE, OP) if old in enum.values()), peers)
        container[key] = generator.choice(names)
    elif isinstance(old, list):
        container[key] = generator.choice([old[1:], old + old[-1:], old[::-1], [1, *old]])
    else:
        container[key] = {}
    return f"{key}: {old!r:.40}"


def mutate_bytes(data, generator):
    index = generator.randrange(min(len(data), generator.choice([128, len(data)])))
    word = (generator.choice(NUMBERS[:14]) % 2**32).to_bytes(4, "little")
    return generator.choice(
        [
            data[:index],
            data[:index] + bytes([data[index] ^ 1 << generator.randrange(8)]) + data[index + 1 :],
            data[:index] + generator.randbytes(1) + data[index + 1 :],
            data[: index & ~3] + word + data[(index & ~3) + 4 :],
            data[:index] + data[index + generator.randint(1, 8) :],
            data[:index] + generator.choice([b"[", b"]", b",", b'"', b"-", b"9999", b"\\"]) + data[index:],
        ]
    )


def mutate_test(directory, generator):
    graph = json.loads((directory / "desc.json").read_text())["tosa_file"]
    others = sorted(p for p in directory.iterdir() if re.fullmatch(r"(?!test\.).*\.(json|npy)", p.name))
    path = directory / graph if generator.random() < 0.6 else generator.choice(others)
    if path.suffix == ".npy" or generator.random() < 0.4:
        path.write_bytes(mutate_bytes(path.read_bytes(), generator))
        return f"bytes of {path.name}"
    tree = json.loads(json.dumps(parse_document(read_graph_file(path)), default=list))
    mutation = mutate_document(tree, generator)
    try:
        path.write_bytes(serialize_binary(tree) if path.suffix == ".tosa" else json.dumps(tree).encode())
    except Exception:  # the binary format cannot hold this mutation
        path.write_bytes(mutate_bytes(path.read_bytes(), generator))
    return f"{path.name} {mutation}"


def mutate_format(source, directory, generator, format_name):
    """Writes a small positive test as a bare graph with .npz data, and mutates its file of that format."""
    test = embed_constants(load_test(source, source))
    main, is_old = test.graph.main, test.graph.version < (1, 0)
    is_small = max(abs(tensor.type.size) for tensor in main.tensors.values()) <= MAX_ELEMENTS // 10
    if test.expected is not Outcome.VALID or not is_small or is_old != (format_name == "v0"):
        return None
    if any(tensor.type.dtype.bits < 8 or tensor.type.dtype.element for tensor in main.tensors.values()):
        return None
    if format_name == "npz" and not main.inputs:
        return None
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    if main.inputs:
        save = generator.choice([np.savez, np.savez_compressed])
        save(directory / "inputs.npz", *map(test.read_input, main.inputs))
    graph_path = directory / f"model.{format_name if 'mlir' in format_name else 'tosa'}"
    contents = convert_graph_file(test.graph_file, test.graph, "mlir" if "mlir" in format_name else "binary")
    if format_name == "mlirbc" or (format_name == "mlir" and generator.random() < 0.5):
        command = [get_arm_file("bin/tosa-opt"), *["--emit-bytecode"] * (format_name == "mlirbc")]
        contents = subprocess.run(command, input=contents, capture_output=True, check=True).stdout
    graph_path.write_bytes(contents)
    path = directory / "inputs.npz" if format_name == "npz" else graph_path
    path.write_bytes(mutate_bytes(path.read_bytes(), generator))
    return graph_path


def copy_test(source, directory, generator):
    """Copies a small test as it is, or with its inputs as .npy."""
    test = load_test(source, source)
    if max((abs(tensor.type.size) for tensor in test.graph.main.tensors.values()), default=0) > MAX_ELEMENTS:
        return False
    if test.expected is Outcome.ERROR and generator.random() < 0.7:  # most mutations of those change nothing
        return False
    shutil.rmtree(directory, ignore_errors=True)
    if generator.random() < 0.2 and "meta" not in test.description:
        write_test(test, directory, "binary")
    else:
        shutil.copytree(source, directory, copy_function=shutil.copyfile)
        directory.chmod(0o700)
    return True


class EndlessLoop(BaseException):
    """A mutated WHILE_LOOP can be a legal graph that never ends. A run stops that at its timeout."""


def stop_loop(*_):
    raise EndlessLoop


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("count", type=int)
    parser.add_argument("trees", nargs="+", type=Path)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first mutation")
    parser.add_argument("--format", choices=["mlir", "mlirbc", "npz", "v0"], help="v0 is a 0.x binary")
    args = parser.parse_args()
    trees = [sorted(path.parent for path in tree.rglob("desc.json")) for tree in args.trees]
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    faulthandler.enable()
    signal.signal(signal.SIGPROF, stop_loop)
    statuses = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(args.first, args.first + args.count):
            generator, directory = random.Random(seed), Path(scratch, "test")
            path = None
            while not path:
                source = generator.choice(generator.choice(trees))
                if args.format:
                    path = mutate_format(source, directory, generator, args.format)
                elif copy_test(source, directory, generator):
                    path = directory
            mutation = f"seed {seed}: {source.name}: {args.format or mutate_test(directory, generator)}"
            if not args.format and generator.random() < 0.1:
                (directory / "desc.json").unlink()
            print(ascii(mutation), file=sys.stderr, flush=True)
            faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
            signal.setitimer(signal.ITIMER_PROF, LOOP_CPU_SECONDS if "while_loop" in source.name else 0)
            try:
                row = verify_test(TreeCase("test", str(path), scratch), Job())
            except EndlessLoop:
                statuses["endless loop"] += 1
                continue
            signal.setitimer(signal.ITIMER_PROF, 0)
            statuses[row.status.value] += 1
            if row.status is Status.CRASHED:
                print(ascii(mutation), ascii(row.message[-300:]), flush=True)
    print(json.dumps(statuses))
    return Status.CRASHED in statuses


if __name__ == "__main__":
    sys.exit(main())
