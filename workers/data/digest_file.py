"""Reads the file of expected digests that a sweep or a tree names."""

import re
from pathlib import Path

from workers.errors import Malformed


def read_digests(path: Path | str) -> dict[str, str]:
    """Lines of `DIGEST  TEST_ID`. Empty lines and those that start with # are skipped."""
    digests = {}
    for number, line in enumerate(Path(path).read_text("utf-8-sig", "replace").splitlines(), start=1):
        if entry := re.fullmatch(r"([0-9a-fA-F]{16})\s+(.+)", line.strip()):
            digests[entry[2]] = entry[1].lower()
        elif line.strip() and not line.lstrip().startswith("#"):
            raise Malformed(f"{path}, line {number}: expected a digest of 16 hex digits and a test id")
    return digests
