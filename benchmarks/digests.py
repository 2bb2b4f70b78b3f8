"""Regenerates the digest files that configs name, from the outputs of Arm's model.

python -m benchmarks.digests [CONFIG...]
"""

import argparse
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from peer.arm_model import run_program
from pipeline.config import load_config
from workers.data.digest import compute_digest
from workers.generation.plan import plan_sweep
from workers.generation.recipe import load_case
from workers.generation.settings import Sweep
from workers.interpreter import execute_plan, validate_graph
from workers.result import Outcome


def iter_arm_digests(sweep: Sweep) -> Iterator[tuple[str, str]]:
    """Our reference only says which cases have a unique result."""
    for case, _ in plan_sweep(sweep):
        if "rule" in case.recipe:
            continue
        test = load_case(case)
        if not execute_plan(validate_graph(test.graph, test.read_input)).inexact_outputs:
            answer = run_program(test)
            if answer.outcome is not Outcome.VALID:
                raise SystemExit(f"{case.test_id}: Arm's model gives {answer.outcome}\n{answer.log}")
            yield case.test_id, compute_digest(test.graph, answer.outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=["full.yaml", "quick.yaml"])
    for config in parser.parse_args().configs:
        for sweep in load_config(config).sweeps:
            if sweep.digests:
                lines = [f"{value}  {test_id}\n" for test_id, value in iter_arm_digests(sweep)]
                header = (
                    f"# From the reference model of tosa-tools {version('tosa-tools')}, "
                    "by `python -m benchmarks.digests`.\n"
                )
                Path(sweep.digests).write_text(header + "".join(lines))
                print(f"wrote {len(lines)} digests to {sweep.digests}")


if __name__ == "__main__":
    main()
