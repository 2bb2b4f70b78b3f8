"""The names of TOSA's types and enums in MLIR, and the upgrade of text that earlier LLVM versions print."""

import re
from collections.abc import Iterator

from workers import dtypes
from workers.formats.files import Contents
from workers.formats.locations import STRING
from workers.formats.schema import ATTRIBUTE_FIELDS

ELEMENT_TYPES = {
    **{
        dtype: dtype.short for dtype in (dtypes.I4, dtypes.I8, dtypes.I16, dtypes.I32, dtypes.I48, dtypes.I64)
    },
    **{dtype: dtype.short for dtype in (dtypes.F16, dtypes.BF16, dtypes.F32)},
    dtypes.BOOL: "i1",
    dtypes.SHAPE: "index",
    dtypes.F8E4M3: "f8E4M3FN",
    dtypes.F8E5M2: "f8E5M2",
    dtypes.F6E2M3: "f6E2M3FN",
    dtypes.F6E3M2: "f6E3M2FN",
    dtypes.F4E2M1: "f4E2M1FN",
    dtypes.F8UE8M0: "f8E8M0FNU",
    dtypes.MXINT8: "!tosa.mxint8",
}
# Attribute name -> the mnemonic of its enum.
ENUM_ATTRIBUTES = {name: name for name in ("nan_mode", "rounding_mode", "block_size")} | {
    "mode": "resize_mode"
}

ENUM_RENAMES = {"NEAREST": "NEAREST_NEIGHBOR"}  # the spec's name -> MLIR's

_ENUM_VALUES = "|".join(
    ENUM_RENAMES.get(value, value)
    for name in ENUM_ATTRIBUTES
    for value in (ATTRIBUTE_FIELDS[name].enum or {}).values()
)
# Strings and comments are matched so that they are skipped.
_OLD_SYNTAX = re.compile(
    rf"""{STRING} | //[^\n]*
    | (?<![\w.$\#!@%])(?P<op>tosa\.(?!cond_if|while_loop|variable|yield)\w+)
        (?P<operands>(?:[\s,]*+%[\w$.\#-]++)*+)(?=\s*+\{{)
    | (?<![\w.$])(?P<enum>{"|".join(ENUM_ATTRIBUTES)})[ ]*=[ ]*
        (?P<quote>"?)(?P<value>{_ENUM_VALUES})\b(?P=quote)
    | (?P<warning>WARNING:[ ]Different[ ]TOSA[ ]spec[^\n]*)  # which tosa-translate prints to stdout
    | (?P<cond_if>tosa\.cond_if[ ]+%[\w$.\#-]++)(?=[ ]*->)
    """.encode(),
    re.VERBOSE,
)


def get_optional_attributes(op: str) -> dict[str, object]:
    """The attributes that MLIR may omit, with their values then."""
    return {"nan_mode": "PROPAGATE", "local_bound": False} | (
        {"input_unsigned": False} if op == "CAST" else {}
    )


def iter_upgraded_text(text: Contents) -> Iterator[bytes | memoryview]:
    """The text in chunks, with every line kept at its number.

    `tosa.op %a {attributes}` becomes the generic `"tosa.op"(%a) {attributes}`, bare and quoted enum values
    become attributes, and COND_IF's condition gets its type. MLIR's parser does the rest.
    """
    # Loads the dialect and its dependencies. Else a quantized type in a signature is parsed as an opaque one.
    yield b"!tosa_sweep_unused = !tosa.shape<1> "
    view, offset = memoryview(text), 0
    for match in _OLD_SYNTAX.finditer(text):
        if match.lastgroup is None:
            continue
        yield view[offset : match.start()]
        if match["op"]:
            yield b'"%b"(%b)' % (match["op"], match["operands"])
        elif name := match["enum"]:
            yield b"%b = #tosa.%b<%b>" % (name, ENUM_ATTRIBUTES[name.decode()].encode(), match["value"])
        elif match["cond_if"]:
            yield match["cond_if"] + b" : tensor<i1>"
        offset = match.end()
    yield view[offset:]
