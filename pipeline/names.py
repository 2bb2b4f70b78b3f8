"""Validates the names in a target or a filter. A mistyped name would silently exclude tests."""

import re

from pipeline.typed_yaml import format_suggestion
from workers.formats.description import EXTENSIONS, PROFILES
from workers.ops import OPERATORS


def normalize_names(field: str, names: tuple[str, ...]) -> tuple[str, ...]:
    """Returns `names` in the spec's spelling. `field` is their key in the config. Raises ValueError."""
    if field == "versions":
        for name in names:
            if not re.fullmatch(r"(0\.\d\d|[1-9]\.\d)(\.\d+)?", name):
                raise ValueError(f'"{name}" is not a TOSA version, such as 0.80, 1.0 or 1.0.2')
        return names
    known_names = {"profiles": PROFILES, "extensions": EXTENSIONS, "operators": tuple(OPERATORS)}[field]
    normalized = tuple(name.upper().removeprefix("TOSA-") for name in names)  # Arm's tools say tosa-pro-int
    for name, original in zip(normalized, names, strict=True):
        if name not in known_names:
            raise ValueError(f'unknown name "{original}"{format_suggestion(name, known_names)}')
    return normalized
