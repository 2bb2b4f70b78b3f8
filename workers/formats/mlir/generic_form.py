"""Splits a module into operations. It reads only the generic form as an `opt` tool prints it."""

import binascii
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from workers.formats.locations import STRING, parse_location, unquote_string
from workers.formats.mlir.literals import parse_dictionary, split_top_level

_OPERATION = re.compile(
    rf"(?:(?P<results>%[^=\"]*?) = )?(?P<name>{STRING})\((?P<operands>[^)]*)\) ?(?P<rest>.*)"
)
_HEX_CONSTANT = re.compile(rb'dense<("0x([0-9A-F]*+)")>')
_RESOURCE = re.compile(rb'\s*+([\w$.-]++|"[^"]*+"): "0x[0-9A-F]{8}([0-9A-F]*+)"')  # after its alignment
_LOCATION_ALIAS = re.compile(rf"{STRING}|(#loc\d*)")
_MAX_ALIAS_DEPTH = 6
_MAX_LOCATION_LENGTH = 4096


@dataclass
class Region:
    arguments: dict[str, str] = field(default_factory=dict)  # value -> type
    operations: list[Operation] = field(default_factory=list)


@dataclass
class Operation:
    """Attributes, types and the location are text."""

    name: str
    operands: list[str]
    results: list[str]
    attributes: dict[str, str] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)
    result_types: list[str] = field(default_factory=list)
    location: str = ""


@dataclass
class GenericModule:
    root: Region = field(default_factory=Region)
    blobs: dict[str, bytes] = field(default_factory=dict)  # the data of resources and hexadecimal constants
    aliases: dict[str, str] = field(default_factory=dict)

    def resolve_location(self, operation: Operation) -> str | None:
        location = operation.location
        for _ in range(_MAX_ALIAS_DEPTH):
            if "#loc" in location:
                location = _LOCATION_ALIAS.sub(
                    lambda match: self.aliases.get(match[1], match[0]), location[:_MAX_LOCATION_LENGTH]
                )
        return parse_location(f"loc{location}")


def read_generic_form(lines: Iterable[bytes]) -> GenericModule:
    module = GenericModule()
    stack = [Operation("", [], [], regions=[module.root])]
    for raw_line in lines:
        line = _extract_blobs(raw_line, module.blobs).decode(errors="replace").strip()
        region = stack[-1].regions[-1]
        if match := _OPERATION.fullmatch(line):
            operands = split_top_level(match["operands"], ", ")
            operation = Operation(
                unquote_string(match["name"]), operands, _expand_results(match["results"] or "")
            )
            region.operations.append(operation)
            _read_trailer(operation, match["rest"].removesuffix("({"))
            if line.endswith("({"):
                operation.regions.append(Region())
                stack.append(operation)
        elif line == "}, {":
            stack[-1].regions.append(Region())
        elif line.startswith("})") and len(stack) > 1:
            _read_trailer(stack.pop(), line[2:])
        elif line.startswith("^"):
            if region.operations:
                raise ValueError(f"a region of {stack[-1].name} has more than one block")
            for argument in split_top_level(line.partition("(")[2].rpartition("):")[0], ", "):
                name, _, type = split_top_level(argument, " loc")[0].partition(": ")
                region.arguments[name] = type
        elif line.startswith("#loc"):
            name, _, location = line.partition(" = ")
            module.aliases[name] = location
    return module


def _extract_blobs(line: bytes, blobs: dict[str, bytes]) -> bytes:
    """Decodes hexadecimal data without copying its text, and leaves its key in the line."""

    def decode(match: re.Match[bytes]) -> bytes:
        return binascii.a2b_hex(memoryview(line)[match.start(2) : match.end(2)])

    def replace_constant(match: re.Match[bytes]) -> bytes:
        blobs[key := f"#{len(blobs)}"] = decode(match)
        return f"dense<{key}>".encode()

    if match := _RESOURCE.match(line):
        blobs[match[1].decode(errors="replace")] = decode(match)
        return b""
    return _HEX_CONSTANT.sub(replace_constant, line)


def _expand_results(text: str) -> list[str]:
    """`%1:2` defines `%1#0` and `%1#1`."""
    groups = (group.partition(":") for group in split_top_level(text, ", "))
    return [
        f"{name}#{index}" if count else name for name, _, count in groups for index in range(int(count or 1))
    ]


def _read_trailer(operation: Operation, text: str) -> None:
    """`<{properties}> {attributes} : (types) -> types loc(...)`, where any part may be absent."""
    text, *location = split_top_level(f" {text}", " loc")
    dictionaries, *signature = split_top_level(text, " : ")
    # The two dictionaries, as one.
    for dictionary in split_top_level(dictionaries.strip().replace("}> {", "}>, {"), ", "):
        operation.attributes |= parse_dictionary(dictionary.removeprefix("<").removesuffix(">")[1:-1])
    if signature:
        results = split_top_level(signature[0], " -> ")[-1]
        operation.result_types = split_top_level(results[1:-1], ", ") if results[0] == "(" else [results]
    operation.location = "".join(location)
