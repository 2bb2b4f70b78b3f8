"""Masks the settings that a run's metadata stores.

A secret need not have a recognisable name, as in `-p hunter2`, so every argument value is masked.
"""

import re
import shlex
from typing import Any

from workers.redaction import REDACTED

# The part of an argument that is kept: a placeholder, an option's name, or a variable's name.
_PUBLIC_PREFIX = re.compile(r"\{\w+\}$|--[\w-]+(=|$)|-\w|[A-Za-z_]\w*=(?=[^=])")


def mask_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` is a config as builtin types. Masking twice gives the same result."""
    if not (implementation := dict(settings.get("implementation") or {})):
        return settings
    if command := implementation.get("command"):
        arguments = shlex.split(command)
        program = [argument for argument in arguments[:1] if "=" not in argument]
        implementation["command"] = " ".join(
            [*map(shlex.quote, program), *map(_mask_argument, arguments[len(program) :])]
        )
    if sut_args := implementation.get("sut_args"):
        implementation["sut_args"] = list(map(_mask_argument, sut_args))
    if environment := implementation.get("environment"):
        implementation["environment"] = dict.fromkeys(environment, REDACTED)
    return settings | {"implementation": implementation}


def _mask_argument(argument: str) -> str:
    prefix = match[0] if (match := _PUBLIC_PREFIX.match(argument)) else ""
    return argument if prefix == argument else prefix + REDACTED
