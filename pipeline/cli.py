"""The command line. Only the module of the requested command is imported."""

import argparse
import io
import sys
from collections.abc import Sequence

from pipeline import PROGRAM
from pipeline.errors import RunStopped, UsageError
from pipeline.startup import import_command_module
from pipeline.url_arguments import resolve_url_arguments

COMMANDS = {
    "run": "verify test trees or an implementation (the default command)",
    "diff": "list what changed between two runs",
    "report": "summarise, group or merge runs",
    "history": "show pass rates and new, persistent, fixed and flaky tests over many runs",
    "explain": "run one test without a cluster and show how it is verified",
    "compare": "check that one graph is a valid implementation of another",
    "reduce": "shrink a failing test to a small one that fails in the same way",
    "generate": "write the sweeps of a config as a test tree",
    "suite": "generate Arm's official conformance suite",
    "export": "write graphs and inputs for an implementation that runs elsewhere",
}
INTERRUPTED_EXIT_CODE = 130


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # test ids need not fit the terminal's encoding
    arguments = list(sys.argv[1:] if argv is None else argv)
    name = arguments.pop(0) if arguments and arguments[0] in COMMANDS else "run"
    command = import_command_module(f"pipeline.commands.{name}")
    listing = "\n".join(f"  {other:9} {summary}" for other, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog=PROGRAM if name == "run" else f"{PROGRAM} {name}",
        description=f"tosa-sweep: {COMMANDS[name]}",
        epilog=f"commands, each with its own --help:\n{listing}" if name == "run" else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.add_arguments(parser)
    if name == "run" and arguments and not arguments[0].startswith("-"):
        parser.error(f"{arguments[0]} is neither a flag nor a command ({', '.join(COMMANDS)})")
    args = parser.parse_args(arguments)
    try:
        with resolve_url_arguments(args, name):
            return int(command.run(args))
    except (UsageError, RunStopped, OSError) as error:
        print(f"error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 1 if isinstance(error, RunStopped) else 2
    except KeyboardInterrupt as interruption:
        print("interrupted", *getattr(interruption, "__notes__", ()), sep="\n", file=sys.stderr)
        return INTERRUPTED_EXIT_CODE
