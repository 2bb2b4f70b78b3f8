"""Expands a command template. It is split first, so a value never becomes several arguments."""

import re
import shlex
from collections.abc import Mapping
from functools import cache

from workers.formats.arm_package import find_arm_package

_split_words = cache(shlex.split)


def expand_command(template: str, placeholders: Mapping[str, str]) -> list[str]:
    """Braces around an unknown name are left unchanged."""
    values = {**placeholders, "tosa_tools": str(find_arm_package())} if find_arm_package() else placeholders
    return [re.sub(r"\{(\w+)\}", lambda m: values.get(m[1], m[0]), word) for word in _split_words(template)]
