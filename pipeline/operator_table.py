"""Renders the table of docs/operators.md from the operator declarations.

python -m pipeline.operator_table > docs/operators.md
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from workers.generation.names import format_signature
from workers.ops import OPERATORS
from workers.ops.table import Operator, TypeSignature, applies_to_version

VERSIONS = {
    "0.40": (0, 40, 0),
    "0.50": (0, 50, 0),
    "0.60": (0, 60, 0),
    "0.70": (0, 70, 0),
    "0.80": (0, 80, 1),
    "1.0": (1, 0, 2),
    "1.1": (1, 1, 0),
}
HEADER = """# Operators

The types that each operator takes in each TOSA version. "1.1" is the draft of tosa-tools 2026.11.0.
`python -m pipeline.operator_table > docs/operators.md` writes this page, and a test keeps it current.

- `i8 x i4 → i32` lists the inputs and then the outputs. Parameters, such as zero points, are omitted,
  and a type is not repeated where all are the same. `acc` is the accumulator.
- `{a, b}` is a free choice. `bs-f4e2m1` is a block-scaled type: 32 values per E8M0 scale.
- CUSTOM is known but has no meaning in the spec, so a graph with it is `unsupported`.

| Operator | Versions | Types |
|---|---|---|
"""

type Choices = tuple[frozenset[str], ...]


def render_operator_table() -> str:
    return HEADER + "".join(line for name in sorted(OPERATORS) for line in _iter_lines(OPERATORS[name]))


def _iter_lines(operator: Operator) -> Iterator[str]:
    present = [label for label, version in VERSIONS.items() if applies_to_version(operator, version)]
    versions: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for label in present:
        signatures = [
            signature for signature in operator.signatures if applies_to_version(signature, VERSIONS[label])
        ]
        for words in dict.fromkeys(_tokenize_signature(operator, signature) for signature in signatures):
            versions[words].append(label)
    by_span: defaultdict[str, list[tuple[str, ...]]] = defaultdict(list)
    for words, labels in versions.items():
        by_span[_format_versions(labels)].append(words)
    for span, group in sorted(by_span.items()) or [(_format_versions(present), [])]:
        types = "; ".join(map(_format_entry, _merge_entries(group))) or (
            "shapes" if "SHAPE" in operator.name else "any"
        )
        yield f"| {operator.name} | {span} | {types} |\n"


def _tokenize_signature(operator: Operator, signature: TypeSignature) -> tuple[str, ...]:
    inputs, outputs = format_signature(operator.name, signature.types)
    words = inputs[:1] if len(set(inputs)) == 1 else " x ".join(inputs).split()
    if len({*inputs, *outputs}) > 1:
        words += ["→", *" x ".join(outputs).split()]
    words += ["acc", signature.types["acc"].short] if "acc" in signature.types else []
    return tuple(word.replace("bs32-f8ue8m0-", "bs-") for word in words)


def _format_versions(labels: list[str]) -> str:
    names = list(VERSIONS)
    is_run = len(labels) > 2 and names.index(labels[-1]) - names.index(labels[0]) == len(labels) - 1
    return f"{labels[0]} to {labels[-1]}" if is_run else ", ".join(labels)


def _merge_entries(group: Iterable[tuple[str, ...]]) -> list[Choices]:
    """Merges entries that differ at exactly one position, for each position in turn."""
    entries = [tuple(frozenset([word]) for word in words) for words in group]
    for position in range(max(map(len, entries), default=0)):
        merged: dict[tuple[Choices, Choices], frozenset[str]] = {}
        for entry in entries:
            key = (entry[:position], entry[position + 1 :])
            if position >= len(entry):
                merged[entry, (frozenset(),)] = frozenset()
            else:
                merged[key] = merged.get(key, frozenset()) | entry[position]
        entries = [(*before, words, *after) if words else before for (before, after), words in merged.items()]
    return entries


def _format_entry(entry: Choices) -> str:
    if len(entry) == 1:
        return "; ".join(sorted(entry[0]))
    return " ".join(
        f"{{{', '.join(sorted(words))}}}" if len(words) > 1 else min(words, default="") for words in entry
    )


if __name__ == "__main__":
    print(render_operator_table(), end="")
