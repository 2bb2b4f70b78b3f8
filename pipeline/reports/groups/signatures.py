"""Reduces a message to a signature that is equal for failures with one cause, whichever test they hit."""

import functools
import re
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from pipeline.reports.rows import encode_labels
from pipeline.text import truncate_text

MAX_MESSAGE_LENGTH = 4000
MAX_ERROR_LINES = 3
ERROR_LINE_PATTERN = re.compile(
    r"error|assert|fatal|fault|abort|exception|panic|fail|unsupported|invalid|illegal|cannot|\bnot\b", re.I
)
# Group 1 identifies a cause although it has digits: a source location, an exit code or an error code.
VARIABLE_TEXT_REGEX = (
    r"(?:[^\s\"']*/)?([\w-]+\.(?:c|cc|cpp|cu|h|hpp|rs|py|sv|v):\d+"
    r"|(?:exited with|code|signal) \d+|\b[A-Z]{1,4}-?\d{3,5}\b)"
    r"|[^\s\"']*/[^\s\"']*|-?\b\w*\d[\w.]*"
)
PLACEHOLDER_RUN_PATTERN = re.compile(r"_(?:[\s,x]*_)+")


def encode_signatures(messages: Iterable[pa.Array], operators: Collection[str]) -> np.ndarray:
    """Returns a hash of each message. Paths, numbers and the names of `operators` do not affect it."""
    names = "|".join(map(re.escape, sorted(operators, key=len, reverse=True))) or "_"
    operator_pattern = re.compile(rf"\b(?:{names})\b", re.I)

    @functools.lru_cache(2**12)
    def encode(template: str) -> int:
        headline, _, output = template.partition("\n")
        lines = [re.sub(r'"[^"]*"', "_", headline), *_select_error_lines(output)]
        signature = (PLACEHOLDER_RUN_PATTERN.sub("_", operator_pattern.sub("_", line)) for line in lines)
        return xxhash.xxh3_64_intdigest("\n".join(signature).encode())

    codes = [np.zeros(0, np.uint64)]
    for chunk in filter(len, messages):
        texts = pc.utf8_slice_codeunits(chunk, 0, MAX_MESSAGE_LENGTH)
        templates, indices = encode_labels(pc.replace_substring_regex(texts, VARIABLE_TEXT_REGEX, r"\1_"))
        codes.append(np.array([encode(template) for template in templates], np.uint64)[indices])
    return np.concatenate(codes)


def get_error_line(message: str | None) -> str:
    """Returns the most telling line: of the implementation's output if `message` has any, else its first."""
    headline, _, output = (message or "no message").partition("\n")
    lines = _select_error_lines(output) or [headline]
    return truncate_text(lines[-1] if "Traceback" in output else lines[0], 120)


def _select_error_lines(output: str) -> list[str]:
    """Progress messages differ from test to test, so they count only if nothing reads as an error."""
    lines = list(dict.fromkeys(filter(None, map(str.strip, output.split("\n")))))
    return [line for line in lines if ERROR_LINE_PATTERN.search(re.sub(r"(?<!\S)\S*/\S*", "", line))][
        -MAX_ERROR_LINES:
    ] or lines[-1:]
