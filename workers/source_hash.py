"""A hash of tosa-sweep's own source files."""

import os
from pathlib import Path

import xxhash

SOURCE_ROOT = Path(__file__).parents[1]


def hash_sources(*packages: str) -> str:
    """Equal for a wheel and a checkout of the same commit, with either line ending."""
    names = (  # as strings: with pathlib, this takes 18 ms of every command instead of 6
        f"{directory.removeprefix(f'{SOURCE_ROOT}/')}/{name}"
        for package in packages
        for directory, _, files in os.walk(SOURCE_ROOT / package)
        for name in files
        if name.endswith(".py") and not name.startswith(".")
    )
    hasher = xxhash.xxh3_64()
    for name in sorted(names):
        with open(f"{SOURCE_ROOT}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            hasher.update(name.encode() + b"\0" + file.read().replace(b"\r\n", b"\n"))
    return hasher.hexdigest()
