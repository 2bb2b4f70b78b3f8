"""The result row of a test. The Parquet schema is derived from it."""

from enum import StrEnum, auto

import msgspec


class Status(StrEnum):
    PASS = auto()  # compared with something independent, and agrees
    COMPUTED = auto()  # ran, with nothing to compare with
    ERRATUM = auto()  # the expected result departs from the spec exactly as a listed erratum predicts
    OUT_OF_SCOPE = auto()
    NOT_RUN = auto()
    FAIL = auto()
    SUSPECT = auto()  # far less accurate than a conforming implementation, but no bound of the spec proves it
    UNSUPPORTED = auto()
    MALFORMED = auto()
    CRASHED = auto()
    TIMEOUT = auto()


FAILING_STATUSES = frozenset(
    {Status.FAIL, Status.SUSPECT, Status.UNSUPPORTED, Status.MALFORMED, Status.CRASHED, Status.TIMEOUT}
)

MULTIPLE_OPERATORS = "GRAPH"  # a value of `op`

# Values of `rule` that the driver acts on.
DISK_FULL = "disk_full"
LAUNCH_FAILURE = "launch_failure"
UNCONFIRMED_REJECTION = "unconfirmed_rejection"
IMPLEMENTATION_UNSUPPORTED = "implementation_unsupported"
NEEDS_ARM_EXTRA = "needs_arm_extra"


class Outcome(StrEnum):
    """What a graph does when it runs."""

    VALID = auto()
    UNPREDICTABLE = auto()
    ERROR = auto()


class NodeError(msgspec.Struct, frozen=True):
    node: str  # the name of its output tensor
    op: str | None
    error_share: float | None  # None for an integer that is correct


class Result(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    test_id: str
    status: Status
    outcome: Outcome | None = None  # by our reference
    expected: Outcome | None = None
    oracle: str | None = None  # what the test was compared with
    op: str | None = None
    tosa_version: str | None = None
    rule: str | None = None
    message: str | None = None
    digest: str | None = None
    implementation_outcome: Outcome | None = None
    implementation_digest: str | None = None  # set whenever all its outputs could be read
    types: str | None = None  # "i8xi4->i32"
    shapes: str | None = None  # "1x8x8x3,4x3x3x3->1x6x6x4"
    attributes: str | None = None  # "dilation=1,1 pad=0,0,0,0"
    profiles: list[str] | None = None  # any one of them suffices
    extensions: list[str] | None = None  # all of them are needed
    triples: list[str] | None = None  # the edges of a multi-operator graph: "PAD>CONV2D:i8"
    mismatches: int | None = None
    worst_index: list[int] | None = None
    error_share: float | None = None  # of the allowed error; above 1 fails
    seconds: float | None = None
    read_seconds: float | None = None
    reference_seconds: float | None = None
    implementation_seconds: float | None = None
    judge_seconds: float | None = None
    worker: str | None = None
    attempts: int = 1
    flaky: bool = False
    baseline: str | None = None  # how the test relates to the run's baseline; set when the run completes
    reproduce: str | None = None
    test_fingerprint: str | None = None  # a hash of everything that the test reads
    node: str | None = None  # the output tensor of the first node that fails
    checked_nodes: int | None = None  # those that were compared on their own operands
    total_nodes: int | None = None
    unconstrained_elements: int | None = None  # for which the spec allows any value
    worst_error: float | None = None  # |value - reference| at `worst_index`
    node_errors: list[NodeError] | None = None  # of a graph with several nodes, in execution order
