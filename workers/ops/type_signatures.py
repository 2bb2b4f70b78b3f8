"""Type signatures whose profile, extension and first version follow from the element type."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from workers import dtypes as t
from workers.dtypes import DType
from workers.ops.table import FIRST, PRO_FP, PRO_INT, TypeSignature, VersionBound

INTEGERS = (t.I8, t.I16, t.I32)
FLOATS = (t.F16, t.BF16, t.F32)
FP8 = (t.F8E4M3, t.F8E5M2)
SCALED = tuple(t.BLOCK_SCALED.values())
MX_ELEMENTS = (t.F6E2M3, t.F6E3M2, t.F4E2M1, t.MXINT8)  # those that occur only with a scale
MX_COMMON = "EXT-MX-COMMON"
MX_EXTENSIONS = {
    t.F8E4M3: "EXT-MX-FP8E4M3",
    t.F8E5M2: "EXT-MX-FP8E5M2",
    t.F6E2M3: "EXT-MX-FP6E2M3",
    t.F6E3M2: "EXT-MX-FP6E3M2",
    t.F4E2M1: "EXT-MX-FP4E2M1",
    t.MXINT8: "EXT-MX-INT8",
}

_SINCE: dict[DType, VersionBound] = {
    **dict.fromkeys((t.F16, t.BF16), (0, 50)),
    **dict.fromkeys(FP8, (1, 0)),
    **dict.fromkeys((t.I64, t.F8UE8M0, *MX_ELEMENTS, *SCALED), (1, 1)),
}
EXTENSIONS: dict[DType, tuple[str, ...]] = {
    t.I4: ("EXT-INT4",),
    t.I48: ("EXT-INT16",),
    t.I64: ("EXT-INT64",),
    t.BF16: ("EXT-BF16",),
    t.F8E4M3: ("EXT-FP8E4M3",),
    t.F8E5M2: ("EXT-FP8E5M2",),
    t.F8UE8M0: (MX_COMMON,),
    **{element: (MX_EXTENSIONS[element],) for element in MX_ELEMENTS},
    **{t.BLOCK_SCALED[element]: (MX_COMMON, extension) for element, extension in MX_EXTENSIONS.items()},
}


def make_type_signature(
    dtype: DType, *extensions: str, since: VersionBound = FIRST, **others: DType
) -> TypeSignature:
    """Binds "t" to `dtype`, which decides the profile."""
    dtypes = (dtype, *others.values())
    return TypeSignature(
        {"t": dtype, **others},
        (PRO_INT, PRO_FP) if dtype in (t.BOOL, t.I64) else (PRO_FP,) if dtype.is_float else (PRO_INT,),
        tuple(sorted({*extensions, *(name for each in dtypes for name in EXTENSIONS.get(each, ()))})),
        max(since, *(_SINCE.get(each, FIRST) for each in dtypes)),
    )


def make_type_signatures(*dtypes: DType, since: VersionBound = FIRST, **others: DType) -> list[TypeSignature]:
    return [make_type_signature(dtype, since=since, **others) for dtype in dtypes]


def extend_to_float_profile(
    originals: Iterable[TypeSignature], since: VersionBound
) -> Iterator[TypeSignature]:
    """The floating-point profile also accepts the integer signatures from version `since` on."""
    for each in originals:
        if each.profiles != (PRO_INT,):
            yield each
            continue
        if each.since < since:
            yield replace(each, before=since)
        yield replace(each, profiles=(PRO_INT, PRO_FP), since=max(since, each.since))
