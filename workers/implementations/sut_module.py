"""Adapter for a `TosaSUTRunner` class that was written for Arm's runner."""

import argparse
import importlib
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from workers.errors import Unsupported
from workers.formats.arm_package import INSTALL_HINT, PACKAGE_FILES, find_arm_package
from workers.formats.description import RETURN_CODES
from workers.formats.loaded_test import LoadedTest
from workers.implementations.execution import (
    IMPLEMENTATION_CRASHED,
    ExecutionFailure,
    ExecutionRequest,
    ExecutionResult,
    create_crash_failure,
    create_launch_failure,
    create_result,
    quote_streams,
    read_outputs,
)
from workers.implementations.scratch import write_scratch_copy
from workers.job import Target
from workers.processes import contain_descendants
from workers.result import Outcome, Status

MODULE_PREFIX = re.compile(r"[^\W\d][\w.]*:")


def execute_request(request: ExecutionRequest) -> ExecutionResult:
    settings, name = request.settings, str(request.settings.sut_module)
    try:
        runner_class = importlib.import_module(name).TosaSUTRunner
        args = _parse_arguments(name, settings.sut_args, request.target, settings.graph_format == "binary")
    except (Exception, SystemExit) as error:
        hint = "" if find_arm_package() else f"; {INSTALL_HINT}"
        raise create_launch_failure(request, f"cannot load {name}: {error!r}{hint}") from None
    request = replace(request, test=_adapt_description(request.test))
    with write_scratch_copy(request, settings.graph_format) as graph_path:
        graph_result, text = _call_runner(request, runner_class, args, graph_path.parent)
        if not isinstance(graph_result, int) or graph_result not in RETURN_CODES:
            message = f"{name} reports {graph_result!r}{quote_streams(request, text)}"
            raise ExecutionFailure(Status.CRASHED, IMPLEMENTATION_CRASHED, message)
        result = create_result(request, RETURN_CODES[graph_result], text)
        return read_outputs(result, graph_path.parent, request.test)


def _call_runner(
    request: ExecutionRequest, runner_class: Any, args: argparse.Namespace, directory: Path
) -> tuple[Any, str]:
    """The calls of `workerThread` in Arm's tosa_verif_run_tests.py, up to the comparison."""
    name, prefix = args.sut_module[0], f"{args.sut_module[0]}:"
    own_arguments = [word.removeprefix(prefix) for word in args.sut_module_args if word.startswith(prefix)]
    try:
        with contain_descendants(keep_python_workers=True):
            runner = runner_class(args, own_arguments, directory)
            is_skipped, text = runner.skipTest()
            if not is_skipped:
                runner.readyDataFiles()
                graph_result, text = runner.runTestGraph()
                return graph_result, str(text or "")
    except importlib.import_module("tosa_tools.runner.tosa_test_runner").TosaTestInvalid as error:
        cause = quote_streams(request, str(error).partition("\n")[0])
        raise Unsupported(f"Arm's runner class refuses the test's desc.json{cause}") from None
    except (Exception, SystemExit) as error:
        raise create_crash_failure(request, name, error) from None
    message = f"{name} skips the test{quote_streams(request, str(text or ''))}"
    raise ExecutionFailure(Status.NOT_RUN, "skipped_by_implementation", message)


def _adapt_description(test: LoadedTest) -> LoadedTest:
    """Arm's class requires `expected_failure`, and its schema forbids `expected_return_code`."""
    description = {key: value for key, value in test.description.items() if key != "expected_return_code"}
    return replace(test, description=description | {"expected_failure": test.expected is Outcome.ERROR})


@cache
def _parse_arguments(
    name: str, sut_args: tuple[str, ...], target: Target, binary: bool
) -> argparse.Namespace:
    """Uses Arm's parser, so that the class finds every attribute that Arm's runner sets."""
    runner = importlib.import_module("tosa_tools.runner.tosa_verif_run_tests")
    words = [f"{flag}={find_arm_package()}/{file}" for flag, file in PACKAGE_FILES.items()]
    words += [
        "--test=.",
        f"--sut-module={name}",
        f"--tosa_level={'EIGHTK' if target.level == '8K' else 'NONE'}",
    ]
    for flag, claimed in (("--profile", target.profiles), ("--extension", target.extensions)):
        if claimed is not None:
            arm_names = (f"tosa-{item.lower()}" for item in claimed)
            words += [flag, *(item for item in arm_names if item in runner.TosaProfiles.all())]
    args: argparse.Namespace = runner.parseArgs([*words, "--no-color", *["--binary"] * binary])
    args.sut_module_args = [word if MODULE_PREFIX.match(word) else f"{name}:{word}" for word in sut_args]
    return args
