"""The text that an implementation prints: its excerpt for a row, and the crashes that it reports."""

import re

from workers.job import ImplementationSettings
from workers.redaction import redact_text

EXCERPT_LENGTH = 2000
REDACTED_LENGTH = 8 * EXCERPT_LENGTH  # so that the excerpt does not start inside a secret

_SIGNAL_DESCRIPTION = (
    "Aborted|Abort trap|Bus error|Floating point exception|Illegal instruction|Killed|Terminated"
    "|Trace/breakpoint trap|Bad system call|CPU time limit exceeded|File size limit exceeded"
)
# Unlike ValueError or TypeError, these are not raised to reject a graph.
_PYTHON_FAULT = (
    "Attribute|BrokenPipe|Connection\\w*|FileNotFound|Import|Index|Key|Memory|ModuleNotFound|Name|OS"
    "|Permission|Recursion|Syntax|Timeout|UnboundLocal|ZeroDivision"
)
# A wrapper such as make exits with 2 however its child ended, so only the text shows a crash.
_CRASH_REPORT = "|".join(
    (
        r"(?i:segmentation (?:fault|violation)|segfault|core dumped|dumped core)",
        r"\bSIG(?:SEGV|ABRT|BUS|FPE|ILL|KILL|TERM|TRAP|SYS|XCPU)\b",
        r"(?i:\b(?:killed|terminated|died|fatal) (?:by |with |from )?signal:? \d+)",
        r"(?i:\b(?:caught|received) signal:? (?:4|7|8|11)\b)",  # Arm's model prints 6 when it rejects
        rf"(?:^|\] |: +\d+ )(?:{_SIGNAL_DESCRIPTION})(?:: \d+)?(?:\r?$| \(|  )",  # a shell, or make
        r"\*\*\* .*Error (?:12[4-9]|1[3-5]\d)\b",  # make: a timeout, a failed launch or a signal
        r"make\S*: \*\*\* \[.*\] (?:\S+ (?:12[4-9]|1[3-5]\d)|[^\d\n]+)$",  # the same in any language
        # A wrapper prints its child's exit code: minus a fatal signal's number, or 128 more than it.
        r"(?i:(?:\bexit(?:ed)?(?: with)?(?:[ _]?(?:code|status))?|\breturncode|\[code)[ :=]+"
        r"(?:-(?:[46789]|11)|13[245679])\b)",
        r"double free or corruption|^\w*(?:free|alloc|chunk)\(\): |\*\*\* [a-z ]+ detected \*",  # glibc
        rf"^  .*\n(?:{_PYTHON_FAULT})Error\b(?!.*\n\n(?:During handling|The above exception))",
        r'^Exception in thread ".*" java\.lang\.(?:\w+Error|(?:NullPointer|\w+OutOfBounds)Exception)',
        r"^panic: ",  # Go, which then exits with 2
        r"Assertion [`'].*' failed\.|^terminate called |^Fatal Python error: |^Stack dump:",
        r"(?:ERROR|SUMMARY): \w+Sanitizer|^thread '.*'.* panicked at",
    )
)


def format_diagnostics(text: str, settings: ImplementationSettings | None) -> str:
    """The end of `text` without secrets, after a line break so that it can be appended to a message."""
    text = text.strip()
    return f"\n{redact_text(text[-REDACTED_LENGTH:], settings)[-EXCERPT_LENGTH:]}" if text else ""


def find_crash_report(text: str) -> str | None:
    match = re.search(_CRASH_REPORT, text, re.MULTILINE)
    return re.split(r"\n|\] ", match[0])[-1].strip("]:( \r") if match else None
