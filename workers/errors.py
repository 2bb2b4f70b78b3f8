"""The exceptions that end a test. `workers.runner.verify` turns each into a row."""

from typing import NamedTuple


class Malformed(Exception):
    """The test's files cannot be read, or exceed a limit. The message names the file, position and cause."""


class Unsupported(Exception):
    """The test needs a feature or package that is not available."""

    def __init__(self, message: str, rule: str | None = None) -> None:
        super().__init__(message)
        self.rule = rule


class Unpredictable(Exception):
    """A REQUIRE or LEVEL_CHECK does not hold."""

    def __init__(self, rule: str, message: str) -> None:
        super().__init__(message)
        self.rule = rule


class Violation(NamedTuple):
    """One violated ERROR_IF."""

    rule: str
    location: str
    message: str
    op: str = ""

    def __str__(self) -> str:
        return f"{self.location}: {self.rule}: {self.message}"


class Illegal(Exception):
    """The graph violates ERROR_IF rules."""

    def __init__(self, violations: list[Violation]) -> None:
        super().__init__("; ".join(map(str, violations)))
        self.violations = violations
