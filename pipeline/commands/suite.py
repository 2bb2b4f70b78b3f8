"""`suite`: generate Arm's official conformance suite with the generator of tosa-tools."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import xxhash
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from pipeline import flags
from pipeline.config import load_config
from pipeline.errors import RunStopped, UsageError
from pipeline.host_limits import count_usable_cores
from pipeline.paths import resolve_path
from pipeline.text import format_count
from pipeline.typed_yaml import format_suggestion
from workers.formats.arm_package import INSTALL_HINT, PACKAGE_FILES, find_arm_package
from workers.job import Target

GENERATOR_MODULE = "tosa_tools.conformance.tosa_verif_conformance_generator"
GENERATOR_CONFIG = "conformance/cts-config_v1.0.json"
SELECTION_FLAGS: flags.Flags = {
    "profiles": flags.TARGET["profiles"],
    "extensions": flags.TARGET["extensions"],
    "operators": ("--op", "NAMES", "only these operators, such as CONV2D,ADD", flags.LIST),
    "kind": ("--kind", "KIND", "only positive or negative tests", {"choices": ["positive", "negative"]}),
}
QUOTED_ERROR_LENGTH = 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", required=True, help="a new or empty directory")
    parser.add_argument("--tosa-version", default="1.0.2", metavar="VERSION", help="1.0.2 (default) or 1.1")
    flags.add_flags(parser, "selection", SELECTION_FLAGS)


def run(args: argparse.Namespace) -> int:
    if not (package := find_arm_package()):
        raise UsageError(f"suite needs Arm's generator: {INSTALL_HINT}")
    config = load_config(**{name: getattr(args, name) for name in SELECTION_FLAGS})
    arguments = _build_generator_arguments(package, args.tosa_version, config.target, config.filters.kind)
    operators = _select_operators(package, config.filters.operators)
    output_directory = Path(resolve_path("--out", args.out, Path.cwd()))
    # Hidden, so that discovery finds no test in an incomplete suite. The same command continues in it.
    key = xxhash.xxh3_64_hexdigest(json.dumps([arguments, operators]).encode())
    work_directory = output_directory / f".incomplete-{key}"
    if output_directory.exists() and set(output_directory.iterdir()) - {work_directory}:
        raise UsageError(f'--out: "{args.out}" is not a new or empty directory')
    work_directory.mkdir(parents=True, exist_ok=True)
    try:
        _generate_operators(arguments, operators, work_directory)
    except (KeyboardInterrupt, RunStopped, UsageError) as error:
        if any(work_directory.glob("operators/*/*/*")):
            error.add_note("Repeat the command to continue.")
        else:
            shutil.rmtree(work_directory)
        raise
    if test_count := sum(1 for _ in work_directory.glob("operators/**/desc.json")):
        (work_directory / "operators").rename(output_directory / "operators")
    shutil.rmtree(work_directory)
    if not test_count:
        raise UsageError("the suite has no test for this version, target and selection")
    print(f"wrote {format_count(test_count, 'test')} to {output_directory}")
    return 0


def _build_generator_arguments(package: Path, version: str, target: Target, kind: str | None) -> list[str]:
    arguments = [
        f"{flag}={package / file}" for flag, file in PACKAGE_FILES.items() if flag != "--verify-path"
    ]
    arguments += [f"--tosa-version={version}", f"--test-type={kind or 'both'}", "--jobs=1"]
    if target.profiles == ():
        raise UsageError("--profile: the list is empty")
    for flag, names in ("--profile", target.profiles), ("--extension", target.extensions):
        arguments += [
            flag,
            *(["all"] if names is None else [f"tosa-{name.lower()}" for name in names] or ["none"]),
        ]
    return arguments


def _select_operators(package: Path, requested: tuple[str, ...]) -> dict[str, bool]:
    """Whether each operator supports lazy data. In that mode the generator skips the others."""
    entries = json.loads((package / GENERATOR_CONFIG).read_bytes())
    supports_lazy_data = {
        name: "lazy_data_gen" in entry.get("support_for", ())
        for name, entry in entries.items()
        if name != "$comment"
    }
    for name in requested:
        if name.lower() not in supports_lazy_data:
            hint = format_suggestion(name, map(str.upper, supports_lazy_data))
            raise UsageError(f"--op: Arm's suite has no tests of {name}{hint}")
    return {
        name: is_lazy
        for name, is_lazy in supports_lazy_data.items()
        if not requested or name.upper() in requested
    }


def _generate_operators(arguments: list[str], operators: dict[str, bool], work_directory: Path) -> None:
    console, threads = Console(stderr=True), ThreadPoolExecutor(count_usable_cores())
    columns = BarColumn(24), MofNCompleteColumn(), TextColumn("operators"), TimeElapsedColumn()
    try:
        futures = {
            threads.submit(
                _generate_operator, [*arguments, *["--lazy-data-generation"] * is_lazy], name, work_directory
            ): name
            for name, is_lazy in operators.items()
        }
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
            for count, future in enumerate(progress.track(as_completed(futures), len(futures)), 1):
                future.result()
                if not console.is_terminal:
                    console.out(f"{count}/{len(futures)} operators: {futures[future].upper()}")
    finally:
        threads.shutdown(cancel_futures=True)


def _generate_operator(arguments: list[str], operator: str, work_directory: Path) -> None:
    if (done_marker := work_directory / f"{operator}.done").exists():
        return
    # The generator starts other scripts of tosa-tools by name, and the environment may not be active.
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    with tempfile.TemporaryDirectory(dir=work_directory, prefix=".") as build_directory:
        directories = [f"--output-directory={work_directory}", f"--build-directory={build_directory}"]
        process = subprocess.run(
            [sys.executable, "-m", GENERATOR_MODULE, *arguments, *directories, "--operators", operator],
            env=os.environ | {"PATH": search_path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
    if process.returncode:
        error_type = UsageError if process.returncode == 2 else RunStopped
        raise error_type(
            f"Arm's generator failed on {operator.upper()}:\n{process.stderr[-QUOTED_ERROR_LENGTH:]}"
        )
    done_marker.touch()
