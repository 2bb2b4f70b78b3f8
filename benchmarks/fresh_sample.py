"""A sample of a 1.0.2 suite that Arm's generator makes from a seed other than the official one.

python -m benchmarks.fresh_sample OUT [--seed N] [--every N]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from workers.formats.arm_package import PACKAGE_FILES, find_arm_package

DEFAULT_INTERVAL = 12


def generate_sample(out: Path, seed: int = 2027, every: int = DEFAULT_INTERVAL) -> None:
    paths = [
        f"{flag}={find_arm_package()}/{file}" for flag, file in PACKAGE_FILES.items() if "verify" not in flag
    ]
    command = [sys.executable, "-m", "tosa_tools.conformance.tosa_verif_conformance_generator", *paths, "-j2"]
    command += [
        "--tosa-version=1.0.2",
        "--extension=all",
        "--lazy-data-generation",
        "--output-directory=suite",
    ]
    environment = os.environ | {"PATH": str(Path(sys.executable).parent)}  # it starts its own scripts by name
    # Negative tests are chosen by name, so they exist only for the official seed.
    for flags in (["--test-type=positive", f"--seed={seed}"], ["--test-type=negative"]):
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run(
                [*command, *flags], cwd=scratch, env=environment, check=True, stdout=subprocess.DEVNULL
            )
            suite = Path(scratch, "suite")
            for description in sorted(suite.rglob("desc.json"))[::every]:
                shutil.copytree(description.parent, out / description.parent.relative_to(suite))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--every", type=int, default=DEFAULT_INTERVAL, help="keep one test in this many")
    generate_sample(**vars(parser.parse_args()))
