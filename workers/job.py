"""What the driver sends to workers: the cases to run, and frozen settings for all of them."""

from typing import Any, Literal

import msgspec

type ExitMeaning = Literal["valid", "unpredictable", "error", "unsupported"]

GRAPH_SUFFIXES = (".tosa", ".mlir", ".mlirbc")  # of a file that is a test without desc.json


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base of the structs that a config file fills in."""


class Target(Settings, frozen=True):
    """What an implementation claims. None means all."""

    profiles: tuple[str, ...] | None = None
    extensions: tuple[str, ...] | None = None
    level: Literal["8K", "none"] = "8K"


class Filters(Settings, frozen=True):
    """Which tests run. An empty filter selects every test."""

    operators: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # globs on the test id
    versions: tuple[str, ...] = ()  # "0.80" or "1.0.2"
    kind: Literal["positive", "negative"] | None = None


class Tolerance(Settings, frozen=True):
    """If set, it decides on float outputs that follow an inexact operator, in place of the per-node rules."""

    absolute: float = 1e-5
    relative: float = 1e-3
    ulp: float = 4.0  # for FP16 and BF16 outputs, where one ulp exceeds `relative`


class Slot(Settings, frozen=True):
    name: str
    host: str | None = None

    def is_usable_on(self, hostname: str, ip_address: str) -> bool:
        names = hostname, hostname.partition(".")[0], ip_address
        return self.host is None or self.host.lower() in map(str.lower, names)


class ImplementationSettings(Settings, frozen=True):
    """The implementation under test. Exactly one of the first four is set."""

    results: str | None = None
    command: str | None = None
    callable: str | None = None  # "module:function"
    pickled_callable: bytes | None = None  # the function itself, if it cannot be imported by that name
    sut_module: str | None = None
    sut_args: tuple[str, ...] = ()
    name: str | None = None
    build: str | None = None
    # Default: binary for a command, and the test's own format for a module of Arm's runner.
    graph_format: Literal["binary", "text", "mlir"] | None = None
    environment: dict[str, str] = {}  # of a command, in addition to the worker's
    exit_codes: dict[int, ExitMeaning] = {}  # in addition to 0, 1 and 2
    error_pattern: str | None = None  # must be in stderr for an error to count
    keep_outputs: str | None = None  # a directory, written in the `results` layout
    keep_failures: str | None = None  # a directory for the scratch directories of failing tests
    slots: tuple[Slot, ...] = ()


class Job(Settings, frozen=True):
    target: Target = Target()
    filters: Filters = Filters()
    tolerance: Tolerance | None = None
    implementation: ImplementationSettings | None = None  # None: the tree itself is verified
    timeout: float = 300.0


class TreeCase(msgspec.Struct, frozen=True, tag=True):
    test_id: str
    path: str  # a test directory, or a lone .tosa file
    root: str  # of its tree, which no path in the test may leave
    digest: str | None = None  # the expected digest of its outputs, if any


class SweepCase(msgspec.Struct, frozen=True, tag=True):
    test_id: str
    recipe: dict[str, Any]  # read by workers.generation alone
    digest: str | None = None


class ProbeCase(msgspec.Struct, frozen=True, tag=True):
    """A tiny built-in positive test, to check that an implementation produces outputs."""

    test_id: str = "probe"
    digest: None = None


Case = TreeCase | SweepCase | ProbeCase
