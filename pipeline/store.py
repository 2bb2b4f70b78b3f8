"""A stored run: the Parquet schema, the run's metadata, and reading and writing both.

A complete run is `results.parquet`. Until then it is `parts/*.parquet`, each written atomically.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import inspect

from pipeline.errors import UsageError
from pipeline.masking import mask_settings
from pipeline.storage.local_copies import fetch_run, get_origin
from workers.job import Filters, ImplementationSettings, Target
from workers.redaction import redact_arguments, redact_command, redact_text
from workers.result import Result

# Incremented when an older reader would misread a file, as with a new status. A new column needs none.
FORMAT_VERSION = 2
RESULTS = "results.parquet"
PARTS = "parts"
METADATA_KEY = b"tosa_sweep"
ROWS_PER_GROUP = 32768

_SCALAR_TYPES = {
    inspect.StrType: pa.string(),
    inspect.EnumType: pa.string(),
    inspect.IntType: pa.int64(),
    inspect.FloatType: pa.float64(),
    inspect.BoolType: pa.bool_(),
}


def _to_arrow_type(field_type: inspect.Type) -> pa.DataType:
    match field_type:
        case inspect.UnionType():
            return _to_arrow_type(field_type.types[0])
        case inspect.ListType() | inspect.VarTupleType():
            return pa.list_(_to_arrow_type(field_type.item_type))
        case inspect.StructType():
            return pa.struct(
                pa.field(field.name, _to_arrow_type(field.type), isinstance(field.type, inspect.UnionType))
                for field in field_type.fields
            )
    return _SCALAR_TYPES[type(field_type)]


SCHEMA = pa.schema(_to_arrow_type(inspect.type_info(Result)))
# The value of each column in a file that predates it.
_COLUMN_DEFAULTS = {
    field.name: field.default for field in msgspec.structs.fields(Result) if not field.required
}


class SystemUnderTest(msgspec.Struct, frozen=True, kw_only=True):
    """What a run verifies: a test tree, or an implementation."""

    kind: Literal["tree", "implementation"] = "tree"
    name: str = ""
    build: str = ""  # empty if unknown

    def __str__(self) -> str:
        return f"{self.kind} {self.name}" + (f", build {self.build}" if self.build else "")


class RunInfo(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    subject: SystemUnderTest = SystemUnderTest()
    config: dict[str, Any] = {}  # the settings that affect verdicts, with potential secrets masked
    target: Target = Target()
    filters: Filters = Filters()
    shard: tuple[int, int] | None = None  # I of N, from 1
    failed_in: str | None = None  # the run whose failing tests were selected
    baseline: str | None = None  # the path of the baseline that the `baseline` column refers to
    suite_fingerprint: str = ""  # of the whole suite, regardless of filters; empty until discovery ends
    suite_size: int = 0  # the number of tests discovered so far
    suite_stamp: str = ""  # of those tests and their stored results; `--resume` compares it
    code_fingerprint: str = ""
    packages: dict[str, str] = {}
    started: datetime | None = None
    finished: datetime | None = None
    elapsed_seconds: float = 0.0  # summed over the sessions of a resumed run; 0 if unknown
    complete: bool = False


@dataclass(frozen=True)
class Run:
    info: RunInfo
    table: pa.Table
    folder: Path  # for a URL, a local copy


def build_table(rows: Sequence[Result]) -> pa.Table:
    values = list(chain.from_iterable(map(msgspec.structs.astuple, rows)))
    arrays = [_build_array(values[index :: len(SCHEMA)], field) for index, field in enumerate(SCHEMA)]
    return pa.Table.from_arrays(arrays, schema=SCHEMA)


def _build_array(values: list[Any], field: pa.Field) -> pa.Array:
    if values[:1] == [None] and values.count(None) == len(values):  # as half of the columns are
        return pa.nulls(len(values), field.type)
    has_structs = pa.types.is_list(field.type) and pa.types.is_struct(field.type.value_type)
    return pa.array(msgspec.to_builtins(values) if has_structs else values, field.type)


def load_run(path: str | Path, columns: Sequence[str] | None = None) -> Run:
    """`path`, which may be a URL, is a run directory or its Parquet file. The run may be incomplete."""
    path = fetch_run(path)
    files = list_run_files(path)
    if not files:
        raise UsageError(
            f"{get_origin(path)}: " + (f"not a run: it has no {RESULTS}" if path.exists() else "no such run")
        )
    info = read_info(files[-1])
    table = pa.concat_tables(read_rows(file, columns) for file in files)
    if info.format_version == 1:
        table = _redact_format_1_rows(table, info)
    return Run(info, table, path if path.is_dir() else path.parent)


def _redact_format_1_rows(table: pa.Table, info: RunInfo) -> pa.Table:
    """Format 1 stored the secrets of a command, which every new report would repeat."""
    stored = info.config.get("implementation") or {}
    settings = ImplementationSettings(
        command=stored.get("command"), sut_args=tuple(stored.get("sut_args") or ())
    )
    command, arguments = settings.command or "", list(settings.sut_args)
    if redact_command(command) == command and redact_arguments(arguments) == arguments:
        return table
    for name in {"message", "reproduce"}.intersection(table.column_names):
        texts = [text and redact_text(text, settings) for text in table[name].to_pylist()]
        table = table.set_column(
            table.column_names.index(name), table.field(name), pa.array(texts, pa.string())
        )
    return table


def save_run(run: Run, path: str | Path | None = None) -> Path:
    """Writes the run as one file: `path`, or else results.parquet in its directory."""
    path = run.folder / RESULTS if path is None else Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # The metadata of a format 1 run is unmasked, and the rows may have been merged with newer ones.
    info = msgspec.structs.replace(
        run.info, format_version=FORMAT_VERSION, config=mask_settings(run.info.config)
    )
    write_rows(path, info, [run.table])
    return path


def list_run_files(path: Path) -> list[Path]:
    """The files that hold a run's rows. The last has the newest metadata."""
    if path.is_file():
        return [path]
    if (path / RESULTS).is_file():
        return [path / RESULTS]
    return sorted((path / PARTS).glob("*.parquet"))


def read_info(file: Path) -> RunInfo:
    with _translate_read_errors(file):
        metadata = (pq.read_schema(file).metadata or {}).get(METADATA_KEY)
        if metadata is None:
            raise UsageError(f"{file}: this Parquet file does not hold a run of tosa-sweep")
        version = msgspec.json.decode(metadata, type=_FormatHeader).format_version
        if version > FORMAT_VERSION:
            raise UsageError(
                f"{file}: written in report format {version}, but this tosa-sweep reads up to "
                f"format {FORMAT_VERSION}; upgrade it"
            )
        return msgspec.json.decode(metadata, type=RunInfo)


def read_rows(file: Path, columns: Sequence[str] | None = None) -> pa.Table:
    """A column that the file predates is filled with its default in `Result`."""
    schema = SCHEMA if columns is None else pa.schema(map(SCHEMA.field, columns))
    with _translate_read_errors(file), pq.ParquetFile(file) as parquet:
        # One row group at a time needs 20% less memory at its peak.
        groups = [parquet.read_row_group(index, schema.names) for index in range(parquet.num_row_groups)]
        table = pa.concat_tables(groups) if groups else parquet.read(schema.names)
        for name in set(schema.names).difference(table.column_names):
            if name not in _COLUMN_DEFAULTS:
                raise UsageError(f"{file}: has no column {name}")
            default = pa.scalar(_COLUMN_DEFAULTS[name], schema.field(name).type)
            table = table.append_column(schema.field(name), pa.repeat(default, parquet.metadata.num_rows))
        return table.select(schema.names).replace_schema_metadata()


def iter_row_groups(file: Path, columns: Sequence[str]) -> Iterator[tuple[int, Callable[[], pa.Table]]]:
    """For a file in the current format: each group's row count, and a function that reads it."""

    def read_group(index: int) -> pa.Table:
        with _translate_read_errors(file):
            return parquet.read_row_group(index, columns, use_threads=False)

    with _translate_read_errors(file), pq.ParquetFile(file) as parquet:
        for index in range(parquet.num_row_groups):
            yield parquet.metadata.row_group(index).num_rows, partial(read_group, index)


def write_rows(file: Path, info: RunInfo, tables: Iterable[pa.Table]) -> None:
    """Atomic and durable: readers see the whole file or none of it, also after a power failure."""
    schema = SCHEMA.with_metadata({METADATA_KEY: msgspec.json.encode(info)})
    temporary_file = file.with_name(f".{file.name}.partial")
    try:
        with temporary_file.open("wb") as stream:
            with pq.ParquetWriter(stream, schema, compression="zstd") as writer:
                for table in tables:
                    writer.write_table(table, ROWS_PER_GROUP)
            stream.flush()
            os.fsync(stream.fileno())
        temporary_file.replace(file)
    finally:
        temporary_file.unlink(missing_ok=True)


class _FormatHeader(msgspec.Struct):
    format_version: int


@contextmanager
def _translate_read_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{file}: cannot be read as a run: {error}") from error
