"""The flags that commands share, and the conversion of a config back to a command line."""

import argparse
import os
import re
import shlex
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from pipeline.config import (
    OVERRIDES,
    Config,
    get_config_value,
    get_module_directories,
    load_config,
    make_importable,
    read_config,
)
from pipeline.storage.local_copies import get_origin
from workers.job import Case, TreeCase
from workers.redaction import redact_arguments, redact_command, redact_url

REPEATED: dict[str, Any] = {"action": "append"}


def _split_names(text: str) -> list[str]:
    return text.replace(",", " ").split()


LIST: dict[str, Any] = {"action": "extend", "type": _split_names}

# By override name: the flag, its metavar, its help text, and further arguments for argparse.
type Flags = dict[str, tuple[str, str, str, dict[str, Any]]]
SOURCES: Flags = {
    "trees": (
        "--tree",
        "DIR",
        "a test tree, archive or URL, instead of the config's sources; may be repeated",
        REPEATED,
    ),
}
TARGET: Flags = {
    "profiles": ("--profile", "NAMES", "the profiles that are claimed, such as PRO-INT (default: all)", LIST),
    "extensions": (
        "--extension",
        "NAMES",
        "the extensions that are claimed; '' for none (default: all)",
        LIST,
    ),
    "level": ("--level", "LEVEL", "8K (default) or none", {"choices": ["8K", "none"]}),
}
FILTERS: Flags = {
    "operators": ("--op", "NAMES", "run only these operators, such as CONV2D,ADD", LIST),
    "names": ("--name", "GLOB", "run only tests whose id matches; may be repeated", REPEATED),
    "versions": ("--tosa-version", "VERSIONS", "run only tests of these versions, such as 0.80,1.0", LIST),
    "kind": ("--kind", "KIND", "run only positive or negative tests", {"choices": ["positive", "negative"]}),
}
IMPLEMENTATION: Flags = {
    "results": ("--results", "DIR", "verify the outputs in DIR/<test_id>/", {}),
    "command": ("--command", "TEMPLATE", "run this command once per test, without a shell", {}),
    "callable": ("--callable", "MODULE:FUNCTION", "call this Python function once per test", {}),
    "sut_module": ("--sut-module", "MODULE", "use a module written for Arm's runner", {}),
    "sut_args": ("--sut-module-args", "ARG", "its arguments", {"action": "extend", "nargs": "+"}),
    "slots": (
        "--slot",
        "NAME",
        "a board or licence, which runs one test at a time; may be repeated",
        REPEATED,
    ),
    "implementation_graph_format": (
        "--graph-format",
        "FORMAT",
        "of the graph file that it receives: binary, text or mlir",
        {"choices": ["binary", "text", "mlir"]},
    ),
    "keep_outputs": ("--keep-outputs", "DIR", "keep its outputs, for a later --results DIR", {}),
    "keep_failures": (
        "--keep-failures",
        "DIR",
        "keep the files, command and stderr of each failing test",
        {},
    ),
    "implementation_name": ("--implementation-name", "NAME", "its name in reports", {}),
    "build": ("--build", "ID", "its version or commit", {}),
    "timeout": ("--timeout", "SECONDS", "the timeout for one test (default: 300)", {"type": float}),
}


def add_flags(parser: argparse.ArgumentParser, title: str, flags: Flags) -> argparse._ArgumentGroup:
    group = parser.add_argument_group(title)
    for name, (flag, metavar, help_text, options) in flags.items():
        group.add_argument(flag, dest=name, metavar=metavar, help=help_text, **options)
    return group


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """--config and --tree."""
    group = add_flags(parser, "tests", SOURCES)
    group.add_argument(
        "--config", metavar="FILE", help="a YAML config: a path, or a shipped one such as full.yaml"
    )


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "target", TARGET)


def add_filter_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "filters", FILTERS)


def add_implementation_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "implementation (default: none, and the tree itself is verified)", IMPLEMENTATION)


def load_config_from_args(args: argparse.Namespace) -> Config:
    """The config that the flags describe, for whichever of them the command has."""
    config = load_config(args.config, **{name: getattr(args, name, None) for name in OVERRIDES})
    make_importable(config)
    return config


class Reproducer:
    """Formats the `explain` command that runs one test of a config again."""

    def __init__(self, config: Config) -> None:
        has_copies = any(get_origin(tree.path) != tree.path for tree in config.trees)
        self._names_tests_by_path = not config.sweeps and not has_copies
        self._program = _format_program(config)
        self._flags = shlex.join(_iter_flags(config))
        self._is_nameable = not get_config_value(config, "implementation.pickled_callable")

    def format_command(self, case: Case) -> str | None:
        """Secrets are redacted. None for a function that no command line can name."""
        if not self._is_nameable:
            return None
        test = case.path if isinstance(case, TreeCase) and self._names_tests_by_path else case.test_id
        command = f"{self._program} explain {shlex.quote(test)} {self._flags}".rstrip()
        return command if command.isascii() else os.fsencode(command).decode(errors="backslashreplace")


def _format_program(config: Config) -> str:
    """`python -m pipeline`, spelled so that it runs in any directory and with no environment activated."""
    settings, variables = config.implementation, []
    import_path = [str(Path(path).absolute()) for path in os.getenv("PYTHONPATH", "").split(":") if path]
    if (root := str(Path(__file__).parents[1])) not in sys.path[1:]:  # a checkout that is not installed
        import_path.insert(0, root)
    module = (settings.callable or settings.sut_module or "") if settings else ""
    for directory in get_module_directories(config) if module else ():
        is_installed = Path(directory).is_relative_to(sys.prefix)
        if not is_installed and PathFinder.find_spec(re.split("[.:]", module)[0], [directory]):
            import_path.append(directory)
    if import_path:
        variables.append(f"PYTHONPATH={shlex.quote(os.pathsep.join(dict.fromkeys(import_path)))}")
    scripts = str(Path(sys.executable).parent)
    if settings and settings.command and sys.prefix != sys.base_prefix and scripts in os.get_exec_path():
        variables.append(f'PATH={shlex.quote(scripts)}:"$PATH"')
    return " ".join([*["env"] * bool(variables), *variables, shlex.quote(sys.executable), "-m pipeline"])


def _iter_flags(config: Config) -> Iterator[str]:
    """The flags that turn the config's file, or the defaults, into `config`."""
    file_config = read_config(config.file) if config.file else Config()
    if config.file:
        yield from ("--config", config.file)
    for name, (flag, *_) in (SOURCES | TARGET | IMPLEMENTATION).items():
        values = _format_values(config, name)
        if values != _format_values(file_config, name) and not name.startswith("keep_"):
            if name == "command":
                values = list(map(redact_command, values))
            for value in redact_arguments(values) if name == "sut_args" else values:
                yield from [f"{flag}={value}"] if value.startswith("-") else [flag, value]


def _format_values(config: Config, name: str) -> list[str]:
    """One value for each occurrence of the override's flag."""
    value = get_config_value(config, OVERRIDES[name])
    match name, value:
        case _, None:
            return []
        case "trees", trees:
            return [redact_url(get_origin(tree.path)).rstrip("/") for tree in trees]
        case "results", results:
            return [redact_url(get_origin(results)).rstrip("/")]
        case "slots", slots:
            return [slot.name for slot in slots]
        case (("profiles" | "extensions"), names):
            return [",".join(names)]
    return list(value) if isinstance(value, tuple) else [str(value)]
