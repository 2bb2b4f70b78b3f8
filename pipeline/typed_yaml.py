"""Reads a YAML file into a struct, with errors that name the file, line and key.

The expected type decides how a scalar is parsed: `0.80` and `no` stay strings in a string field, and `1e-5`
is a number in a numeric field.
"""

import difflib
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import inspect

from pipeline.errors import UsageError
from workers.lazy_imports import import_lazily

if TYPE_CHECKING:
    import yaml
else:
    yaml = import_lazily("yaml")

NULL_TAG = "tag:yaml.org,2002:null"
MAX_LISTED_CHOICES = 25


def read_yaml[T](path: Path, struct_type: type[T], internal_keys: Collection[str] = ()) -> T:
    """`internal_keys` are dotted keys that the file cannot set."""
    try:
        loader = yaml.SafeLoader(path.read_bytes())
        document = loader.get_single_node()
        if document is None:
            raise UsageError(f"{path}: the file is empty")
        data = _NodeParser(path, loader, internal_keys).parse_node(
            document, inspect.type_info(struct_type), ""
        )
        return msgspec.convert(data, struct_type)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = f":{mark.line + 1}" if mark else ""
        hint = _describe_invisible_character(mark.buffer or "") if mark else ""
        raise UsageError(f"{path}{line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{path}: not UTF-8 text, at position {error.position}: {error.reason}") from None
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {format_validation_error(error)}") from None
    except RecursionError:
        raise UsageError(f"{path}: nested too deeply, or an alias refers to itself") from None


def format_validation_error(error: msgspec.ValidationError) -> str:
    return str(error).replace("`$.", "`")


def format_suggestion(name: str, choices: Iterable[str], *, list_choices: bool = True) -> str:
    """The suffix of a message about an unknown name: the closest match, or else all the choices."""
    by_folded_name = {choice.casefold(): choice for choice in choices}
    if matches := difflib.get_close_matches(name.casefold(), by_folded_name, n=1):
        return f'; did you mean "{by_folded_name[matches[0]]}"?'
    if list_choices and 0 < len(by_folded_name) <= MAX_LISTED_CHOICES:
        return f"; choose from {', '.join(by_folded_name.values())}"
    return ""


def _describe_invisible_character(text: str) -> str:
    """These look like spaces, but YAML does not accept them as indentation or after a colon."""
    for number, line in enumerate(text.splitlines(), 1):
        if match := re.search(r"(?:^ *|:)([\t\xa0])", line):
            name = "tab" if match[1] == "\t" else "no-break space"
            return f"; replace the {name} in line {number} with spaces"
    return ""


class _NodeParser:
    def __init__(self, path: Path, loader: yaml.SafeLoader, internal_keys: Collection[str]) -> None:
        self.path, self.loader, self.internal_keys = path, loader, internal_keys

    def parse_node(self, node: yaml.Node, expected: inspect.Type, key: str) -> Any:
        match expected:
            case inspect.Metadata():
                return self.parse_node(node, expected.type, key)
            case inspect.UnionType():
                options = [option for option in expected.types if not isinstance(option, inspect.NoneType)]
                # A section whose keys are all commented out is present and empty, not absent.
                is_empty_section = node.value == "" and isinstance(options[0], inspect.StructType)
                if node.tag == NULL_TAG and expected.includes_none and not is_empty_section:
                    return None
                if len(options) == 1:
                    return self.parse_node(node, options[0], key)
            case inspect.StructType():
                return self.parse_struct(node, expected, key)
            case inspect.DictType():
                return {
                    self.parse_node(name, expected.key_type, key): self.parse_node(
                        item, expected.value_type, f"{key}.{name.value}"
                    )
                    for name, item in self.get_mapping_items(node, key)
                }
            case inspect.VarTupleType() | inspect.ListType():
                items = node.value if isinstance(node, yaml.SequenceNode) else [node] * (node.tag != NULL_TAG)
                return [
                    self.parse_node(item, expected.item_type, f"{key}[{i}]") for i, item in enumerate(items)
                ]
            case inspect.StrType():
                return self.parse_string(node, key, "a string")
            case inspect.LiteralType():
                return self.parse_choice(node, key, expected.values)
            case inspect.EnumType():
                return self.parse_choice(node, key, [member.value for member in expected.cls])
            case inspect.IntType():
                return self.parse_number(node, key, int, "an integer")
            case inspect.FloatType():
                return self.parse_number(node, key, float, "a number")
        return self.loader.construct_object(node, deep=True)

    def parse_struct(self, node: yaml.Node, expected: inspect.StructType, key: str) -> dict[str, Any]:
        prefix = f"{key}." if key else ""
        fields = {
            field.name: field for field in expected.fields if prefix + field.name not in self.internal_keys
        }
        required = [name for name, field in fields.items() if field.required]
        if key and len(required) == 1 and isinstance(node, yaml.ScalarNode):  # `- x` for `- path: x`
            return {required[0]: self.parse_node(node, fields[required[0]].type, key)}
        data = {}
        for name_node, item in self.get_mapping_items(node, key):
            name = name_node.value
            if name not in fields:
                raise self.create_error(
                    name_node, key, f'unknown key "{name}"{format_suggestion(name, fields)}'
                )
            data[name] = self.parse_node(item, fields[name].type, prefix + name)
        if missing := [name for name in required if name not in data]:
            raise self.create_error(node, key, f'the key "{missing[0]}" is missing')
        return data

    def get_mapping_items(self, node: yaml.Node, key: str) -> list[tuple[yaml.Node, yaml.Node]]:
        if node.tag == NULL_TAG:
            return []
        if not isinstance(node, yaml.MappingNode):
            raise self.create_type_error(node, key, "a mapping")
        seen = set()
        for name, _ in node.value:
            if self.parse_string(name, key, "a key") in seen:
                raise self.create_error(name, key, f'the key "{name.value}" is given twice')
            seen.add(name.value)
        merged = yaml.MappingNode(node.tag, list(node.value))  # a copy, because an alias may be parsed again
        self.loader.flatten_mapping(merged)
        return list(merged.value)

    def parse_string(self, node: yaml.Node, key: str, expected: str) -> str:
        if not isinstance(node, yaml.ScalarNode) or node.tag == NULL_TAG:
            raise self.create_type_error(node, key, expected)
        return str(node.value)

    def parse_choice(self, node: yaml.Node, key: str, choices: Iterable[Any]) -> Any:
        by_folded_name = {str(choice).casefold(): choice for choice in choices}
        name = self.parse_string(node, key, "a string")
        if name.casefold() not in by_folded_name:
            hint = format_suggestion(name, map(str, by_folded_name.values()))
            raise self.create_error(node, key, f'unknown value "{name}"{hint}')
        return by_folded_name[name.casefold()]

    def parse_number[T: (int, float)](
        self, node: yaml.Node, key: str, number_type: type[T], expected: str
    ) -> T:
        try:
            return number_type(self.parse_string(node, key, expected))
        except ValueError:
            raise self.create_type_error(node, key, expected) from None

    def create_type_error(self, node: yaml.Node, key: str, expected: str) -> UsageError:
        if not isinstance(node, yaml.ScalarNode):
            actual = "a list" if isinstance(node, yaml.SequenceNode) else "a mapping"
        elif node.tag == NULL_TAG:
            actual = "no value"
        else:  # `environment: TOKEN=...` must not be quoted in a log
            actual = "a string" if expected == "a mapping" else f'"{node.value}"'
        return self.create_error(node, key, f"expected {expected}, but got {actual}")

    def create_error(self, node: yaml.Node, key: str, problem: str) -> UsageError:
        return UsageError(f"{self.path}:{node.start_mark.line + 1}: {key + ': ' if key else ''}{problem}")
