"""Every figure of docs/speed.md, each beside its peer. Nothing else should run meanwhile.

python -m benchmarks CORPUS [PART...] [--cache DIR]

CORPUS is a directory with the archives tosa-1.0.tar.xz and tosa-1.1.tar.xz. The parts take about 15 minutes
and 10 GB of scratch space. Making their inputs takes 20 more; --cache keeps those for the next time.
"""

import argparse
import compileall
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.fresh_sample import generate_sample
from workers.cache import ensure_cache_entry
from workers.source_hash import SOURCE_ROOT

FRESH_TREE = "fresh-1.0.2"
CACHE_RETENTION_DAYS = 3650

# The module of each part, and for `suite` its tree and what it measures there.
PARTS = {
    "small": ("suite", "tosa-1.0", "small"),
    "command": ("command_overhead",),
    "growth": ("growth",),
    "driver": ("driver",),
    "page": ("page",),
    "convolutions": ("convolutions",),
    "networks": ("networks",),
    "operators": ("operators",),
    "tosa-1.0": ("suite", "tosa-1.0", "stored"),
    "tosa-1.1": ("suite", "tosa-1.1", "stored"),
    "fresh": ("suite", FRESH_TREE, "stored"),
}


def extract_tree(archive_path: Path, directory: Path) -> None:
    with tarfile.open(archive_path) as archive:
        archive.extractall(directory, filter="data")


def prepare_suite_arguments(corpus: Path, cache: Path, tree_name: str, part: str) -> list[str | Path]:
    populate: Callable[[Path], None] = (
        generate_sample if tree_name == FRESH_TREE else partial(extract_tree, corpus / f"{tree_name}.tar.xz")
    )
    tree = ensure_cache_entry(cache / tree_name, populate, CACHE_RETENTION_DAYS)
    return [tree, "--parts", part, "--results", cache / "outputs" / tree_name]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("parts", nargs="*", choices=list(PARTS), metavar="PART", help=", ".join(PARTS))
    parser.add_argument(
        "--cache", type=Path, metavar="DIR", help="for the trees and the outputs of Arm's model"
    )
    args = parser.parse_args()
    for package in ("pipeline", "workers"):  # as pip does, and has done for Arm's runner
        compileall.compile_dir(SOURCE_ROOT / package, quiet=1)
    failed_parts = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.parts or PARTS:
            print(f"\n== {name}", flush=True)
            start_time, (module, *suite_part) = time.monotonic(), PARTS[name]
            cache = args.cache or Path(scratch)
            arguments = prepare_suite_arguments(args.corpus, cache, *suite_part) if suite_part else []
            if subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *arguments]).returncode:
                failed_parts.append(name)
            print(f"({time.monotonic() - start_time:.0f} s)", flush=True)
    if failed_parts:
        print(f"failed: {', '.join(failed_parts)}", file=sys.stderr)
    return int(bool(failed_parts))


if __name__ == "__main__":
    sys.exit(main())
