"""Runs MLIR's parser as an `opt` tool. It may abort on a corrupt file, so it is a subprocess."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import psutil

from workers.errors import Unsupported
from workers.formats.arm_package import INSTALL_HINT
from workers.result import NEEDS_ARM_EXTRA

# Package -> its tool, in order of preference: the first starts much faster.
_TOOLS = {"tosa_tools": "bin/tosa-opt", "iree": "compiler/_mlir_libs/iree-opt"}
_FLAGS = (
    # The spec's rules decide whether a graph is legal, not the dialect's verifier.
    "--mlir-very-unsafe-disable-verifier-on-parsing",
    "--verify-each=false",
    "--allow-unregistered-dialect",
    "--mlir-disable-threading",
    "--mlir-print-op-on-diagnostic=false",
    "--mlir-print-op-generic",
    "--mlir-print-debuginfo",
)
_ENVIRONMENT = {"LLVM_DISABLE_SYMBOLIZATION": "1", "LLVM_DISABLE_CRASH_REPORT": "1"}
_DIAGNOSTIC = re.compile(r"(?m)^(?:[^\n]*?:(\d+):\d+: )?error: ([^\n]{1,400})")


class Diagnostic(NamedTuple):
    message: str
    line: int = 0  # 0 if unknown


@cache
def find_tools() -> list[Path]:
    packages = ((find_spec(name), file) for name, file in _TOOLS.items())  # locates them without an import
    paths = (
        Path(path, file) for spec, file in packages if spec for path in spec.submodule_search_locations or ()
    )
    return [path for path in paths if path.is_file()]


def print_generic_form(input_path: Path, output_path: Path, is_bytecode: bool) -> Diagnostic | None:
    """The first error, or None on success. Bytecode needs its dialects built in, so each tool is tried."""
    if not (tools := find_tools()):
        message = f"reading MLIR needs the extra `arm` or `iree`: {INSTALL_HINT}"
        raise Unsupported(message, NEEDS_ARM_EXTRA)
    errors = []
    for tool in tools if is_bytecode else tools[:1]:
        errors.append(_run_tool(tool, input_path, output_path))
        if errors[-1] is None:
            return None
    return errors[0]


def _run_tool(tool: Path, input_path: Path, output_path: Path) -> Diagnostic | None:
    log_path = output_path.with_suffix(".log")
    memory_limit = (
        2**31 + 64 * input_path.stat().st_size
    )  # a corrupt count in bytecode is allocated unchecked
    with (
        log_path.open("wb") as log,
        subprocess.Popen(
            [tool, *_FLAGS, input_path.name, "-o", output_path],
            cwd=input_path.parent,
            env=os.environ | _ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        ) as process,
        suppress(psutil.Error),
    ):
        if psutil.LINUX:
            psutil.Process(process.pid).rlimit(psutil.RLIMIT_AS, (memory_limit, memory_limit))
    if process.returncode == 0:
        return None
    with log_path.open(errors="replace") as log_text:
        match = _DIAGNOSTIC.search(log_text.read(2**16))
    if match:
        return Diagnostic(match[2], int(match[1] or 0))
    code = process.returncode
    return Diagnostic(
        f"MLIR's parser stopped on it: {signal.strsignal(-code) if code < 0 else f'exit code {code}'}"
    )
