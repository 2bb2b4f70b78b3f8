"""desc.json: a test's files, what it expects, and what it needs."""

import re
from difflib import get_close_matches
from typing import Annotated, Any, Literal

import msgspec

from workers.errors import Malformed
from workers.result import Outcome

DESCRIPTION = "desc.json"
RETURN_CODES = {0: Outcome.VALID, 1: Outcome.UNPREDICTABLE, 2: Outcome.ERROR}
EXIT_CODES = {outcome: code for code, outcome in RETURN_CODES.items()}

PROFILES = ("PRO-INT", "PRO-FP")
# Those of 1.0 and of the 1.1 draft, under the names that the draft and Arm's generators have used.
_EXTENSION_NAMES = """
    ARGMIN AVGPOOL2D-V2 BF16 CONTROLFLOW DOUBLEROUND DYNAMIC FFT FP8E4M3 FP8E4M3FN FP8E5M2 INEXACTROUND INT16
    INT4 INT64 MATMUL-T MAXPOOL2D-V2 MX-COMMON MX-FP4E2M1 MX-FP4E2M1FN MX-FP6E2M3 MX-FP6E2M3FN MX-FP6E3M2
    MX-FP6E3M2FN MX-FP8E4M3 MX-FP8E4M3FN MX-FP8E5M2 MX-INT8 MXFP MXFP-CONV SHAPE VARIABLE
"""
EXTENSIONS = tuple(f"EXT-{name}" for name in _EXTENSION_NAMES.split())

_OLD_PROFILES = {"BI": "PRO-INT", "MI": "PRO-FP", "MT": "PRO-FP"}
_UNUSED_KEYS = {"version", "tag", "expected_failure_desc", "bounds_file_required"}
_ERROR_NAME = re.compile(r"ERRORIF_([A-Za-z0-9]+)")

FileName = Annotated[str, msgspec.Meta(min_length=1, max_length=4096)]


class TensorTable(msgspec.Struct, frozen=True):
    tensors: dict[str, dict[str, Any]] = {}


class Meta(msgspec.Struct, frozen=True):
    data_gen: TensorTable = TensorTable()
    compliance: TensorTable = TensorTable()


class Requirements(msgspec.Struct, frozen=True):
    profiles_supported: tuple[str, ...] | None = None
    extensions_required: tuple[str, ...] = ()


class Details(msgspec.Struct, frozen=True):
    error_name: str | None = msgspec.field(name="ERRORIF", default=None)


class Description(msgspec.Struct, frozen=True):
    tosa_file: FileName
    ifm_name: tuple[str, ...] = ()
    ifm_file: tuple[FileName, ...] = ()
    ofm_name: tuple[str, ...] = ()
    ofm_file: tuple[FileName, ...] = ()
    expected_result_file: tuple[FileName, ...] = ()
    variable_name: tuple[str, ...] = ()
    variable_file: tuple[FileName, ...] = ()
    expected_failure: bool | None = None
    expected_return_code: Literal[0, 1, 2] | None = None
    profile: tuple[str, ...] | None = None
    test_requirements: Requirements | None = None
    test_details: Details = Details()
    meta: Meta = Meta()

    @property
    def expected(self) -> Outcome:
        """Where the two keys disagree, `expected_failure` takes precedence, as in Arm's runners."""
        if self.expected_failure:
            return Outcome.ERROR
        by_code = RETURN_CODES[self.expected_return_code or 0]
        return Outcome.VALID if self.expected_failure is False and by_code is Outcome.ERROR else by_code

    @property
    def profiles(self) -> tuple[str, ...] | None:
        names = (self.test_requirements and self.test_requirements.profiles_supported) or self.profile
        return _normalize_names("profile", names, PROFILES) if names else None

    @property
    def extensions(self) -> tuple[str, ...] | None:
        requirements = self.test_requirements
        if requirements is None:
            return None
        return _normalize_names("extension", requirements.extensions_required, EXTENSIONS)


def parse_description(raw: dict[str, Any]) -> Description:
    try:
        description = msgspec.convert(raw, Description)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Malformed(f"{DESCRIPTION}: {error}") from None
    _check_key_spelling(raw, Description)
    _check_key_spelling(raw.get("test_requirements") or {}, Requirements)
    _check_files(description.ifm_name, description.ifm_file, "ifm_name", "ifm_file")
    _check_files(description.ofm_name, description.ofm_file, "ofm_name", "ofm_file")
    _check_files(description.variable_name, description.variable_file, "variable_name", "variable_file")
    if description.expected_result_file:
        _check_files(
            description.ofm_name, description.expected_result_file, "ofm_name", "expected_result_file"
        )
    _check_files(("",), (description.tosa_file,), "", "tosa_file")
    return description


def find_error_name(test_name: str) -> str | None:
    match = _ERROR_NAME.search(test_name)
    return match[1] if match else None


def _check_files(names: tuple[str, ...], files: tuple[str, ...], names_key: str, files_key: str) -> None:
    if len(names) != len(files):
        raise Malformed(
            f"{DESCRIPTION}: {names_key} has {len(names)} entries, but {files_key} has {len(files)}"
        )
    for file in files:
        if re.search(r"[\0\ud800-\udfff]", file) or file.rpartition("/")[2] in ("", ".", ".."):
            raise Malformed(f"{DESCRIPTION}: {files_key} holds {file!a}, which is not a file name")


def _check_key_spelling(table: dict[str, Any], struct: type[msgspec.Struct]) -> None:
    """Unknown keys are ignored, but a misspelled one would silently skip a check."""
    keys = struct.__struct_encode_fields__
    for key in table.keys() - keys - _UNUSED_KEYS:
        if matches := get_close_matches(key.lower(), set(keys) - table.keys(), n=1, cutoff=0.9):
            raise Malformed(f'{DESCRIPTION}: unknown key "{key}"; did you mean "{matches[0]}"?')


def _normalize_names(kind: str, names: tuple[str, ...], known: tuple[str, ...]) -> tuple[str, ...]:
    """A misspelled name would put the test out of every target's scope."""
    normalized = []
    for name in names:
        upper = name.upper().removeprefix("TOSA-")
        normalized.append(_OLD_PROFILES.get(upper, upper))
        if normalized[-1] not in known:
            (closest,) = get_close_matches(upper, known, n=1, cutoff=0)
            raise Malformed(f'{DESCRIPTION}: unknown {kind} "{name}"; did you mean "tosa-{closest.lower()}"?')
    return tuple(dict.fromkeys(normalized))
