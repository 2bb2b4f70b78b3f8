"""Our own time per test through --command, beside merely starting that command.

python -m benchmarks.command_overhead [--tests N]

Each test is a tiny ADD. The command copies a stored output, which is the least that lets a test pass.
"""

import argparse
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.sweep_config import write_sweep_config
from benchmarks.timing import time_pipeline


def measure_overhead(test_count: int, directory: Path) -> None:
    """Start-up is excluded, as the difference between a run and one with a tenth of its tests."""
    tree, results = directory / "tree", directory / "results"
    time_pipeline("generate", "--config", write_sweep_config(directory, test_count), "--out", tree)
    reference = ("--callable", "workers.interpreter:execute_graph")
    time_pipeline("--tree", tree, *reference, "--keep-outputs", results, "--out", directory / "run")
    outputs = sorted(results.rglob("*.npy"))
    small_tree, small_count = directory / "small", test_count // 10
    for output in outputs[:small_count]:
        test_id = output.parent.relative_to(results)
        shutil.copytree(tree / test_id, small_tree / test_id)
    copy = str(shutil.which("cp"))
    command = shlex.join([copy, f"{results}/{{test_id}}/{outputs[0].name}", "{dir}"])
    small_seconds, seconds = (
        time_pipeline("--tree", each, "--command", command, "--workers", "1", "--out", f"{each}-run")
        for each in (small_tree, tree)
    )
    start_time = time.perf_counter()
    for index, output in enumerate(outputs):
        subprocess.run([copy, output, directory / f"{index}.npy"], check=True)
    command_ms = 1e3 * (time.perf_counter() - start_time) / len(outputs)
    test_ms = 1e3 * (seconds - small_seconds) / (len(outputs) - small_count)
    print(
        f"A test through --command: {test_ms:.2f} ms, starting the command {command_ms:.2f} ms, "
        f"{test_ms - command_ms:.2f} ms more"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=1000)
    test_count = parser.parse_args().tests
    with tempfile.TemporaryDirectory() as scratch:
        measure_overhead(test_count, Path(scratch))


if __name__ == "__main__":
    main()
