"""Tensor files. A file's own type never identifies the TOSA type: that comes from the graph."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from workers.dtypes import BF16, BOOL, F8E5M2, F8UE8M0, I4, I8, I16, I32, MXINT8, U8, U16, DType
from workers.errors import Malformed
from workers.formats.encoding import (
    check_dimensions,
    count_bytes,
    pack_values,
    sign_extend_nibbles,
    split_scaled_type,
    unpack_values,
)
from workers.formats.files import PathGuard, is_present
from workers.formats.json_tensor import read_json_tensor
from workers.formats.npy import read_npy
from workers.formats.npz import NpzMember
from workers.graph import TensorType, Version
from workers.values import Scaled, Value, narrow_to_dtype, widen_value

_STORED_AS_INT32_IN_V0 = (I4, I8, I16, U8, U16)

type TensorFile = Path | NpzMember
type Converter = Callable[[np.ndarray, np.dtype, TensorType, Version, str], np.ndarray]


def read_tensor(
    file: TensorFile, type: TensorType, version: Version, guard: PathGuard | None = None
) -> Value:
    """An input, from any file dtype that holds its values exactly."""
    return _read_value(file, type, version, guard, _convert_input)


def read_tensor_type(
    file: TensorFile, declared_type: TensorType, guard: PathGuard | None = None
) -> TensorType:
    """`declared_type` with the shape of the file's tensor."""
    shape = _read_array(_resolve_file(file), guard)[0].shape
    if _is_packed(declared_type.dtype) and shape:
        last_size = max(declared_type.shape[-1:], default=-1)
        shape = (*shape[:-1], last_size if last_size > 0 else shape[-1] * 8 // declared_type.dtype.bits)
    return declared_type._replace(shape=shape)


def read_output(path: Path, type: TensorType, version: Version) -> Value:
    """An implementation's output, which must have the declared shape and its version's file dtype."""
    return _read_value(path, type, version, None, _convert_output)


def read_expected_result(
    file: TensorFile, type: TensorType, version: Version, guard: PathGuard | None = None
) -> Value:
    """Integers are int64, in range or not. Floats keep a wider dtype if the TOSA type cannot hold them."""
    return _read_value(file, type, version, guard, _convert_expected_result)


def write_tensor(path: Path, value: Value, type: TensorType, version: Version) -> list[Path]:
    """Saves a .npy file as Arm's model of that version expects it. Returns the files written."""
    dtype = type.dtype.element or type.dtype
    if isinstance(value, Scaled):
        scales = TensorType(F8UE8M0, value.scales.shape)
        written = write_tensor(path, value.values, TensorType(dtype, type.shape), version)
        return written + write_tensor(get_scale_path(path), value.scales, scales, version)
    array, standard_dtype = narrow_to_dtype(np.asarray(value), dtype), _get_file_dtype(dtype, version)
    if _is_packed(dtype):
        packed = pack_values(array, dtype)
        array = np.zeros(_get_file_shape(TensorType(dtype, array.shape)), np.uint8)
        array.reshape(-1)[: packed.size] = packed
    elif standard_dtype.itemsize > array.itemsize:
        array = array.astype(standard_dtype)
    elif standard_dtype.kind != "V":  # numpy saves the other narrow floats as the void that Arm expects
        array = array.view(standard_dtype)
    with path.open("wb") as file:
        np.save(file, np.asarray(array, order="C"), allow_pickle=False)
    return [path]


def is_bit_pattern(array_dtype: np.dtype, dtype: DType, version: Version) -> bool:
    """Integers are signless, so RESCALE's and CAST's unsigned operands may be saved as unsigned arrays."""
    return version >= (0, 80, 1) and dtype in (I8, I16, I32) and array_dtype == f"u{dtype.storage.itemsize}"


def get_scale_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}_scale{path.suffix}")


def list_tensor_file_names(path: str) -> tuple[str, ...]:
    """The file as named and, for a .npy, the same stem with .json."""
    return (path, f"{path.removesuffix('.npy')}.json") if path.endswith(".npy") else (path,)


def find_tensor_file(path: Path) -> Path | None:
    """The first of `list_tensor_file_names` that is present."""
    if is_present(path):
        return path
    return next(map(Path, filter(is_present, list_tensor_file_names(str(path))[1:])), None)


def _read_value(
    file: TensorFile, type: TensorType, version: Version, guard: PathGuard | None, convert: Converter
) -> Value:
    def read_array(file: TensorFile, type: TensorType) -> np.ndarray:
        file = _resolve_file(file)
        array = read_and_convert(file, type)
        # Arm's runner leaves a .npy beside each JSON tensor, which an edit of the JSON does not reach.
        json_path = _find_newer_json(file) if guard and isinstance(file, Path) else None
        if json_path and not _are_equal(array, read_and_convert(json_path, type)):
            raise Malformed(f"{file.name} and {json_path.name} hold different values; remove the stale one")
        return array

    def read_and_convert(file: TensorFile, type: TensorType) -> np.ndarray:
        array, file_dtype = _read_array(file, guard)
        if is_bit_pattern(file_dtype, type.dtype, version):
            array = _cast_to_file_dtype(array, file_dtype, file.name).view(type.dtype.storage)
            file_dtype = array.dtype
        return convert(array, file_dtype, type, version, file.name)

    check_dimensions(type, file.name)
    if not type.dtype.element:
        return read_array(file, type)
    values, scales = split_scaled_type(type, file.name)
    scale_file = get_scale_path(file) if isinstance(file, Path) else file._replace(key=f"{file.key}_scale")
    return Scaled(read_array(file, values), read_array(scale_file, scales))


def _resolve_file(file: TensorFile) -> TensorFile:
    if (existing_file := find_tensor_file(file) if isinstance(file, Path) else file) is None:
        raise Malformed(f"{file.name}: the file is missing")
    return existing_file


def _read_array(file: TensorFile, guard: PathGuard | None) -> tuple[np.ndarray, np.dtype]:
    """The numbers, and the dtype that the file states."""
    if isinstance(file, Path) and guard:
        guard.check_path(file)
    if isinstance(file, Path) and file.suffix.lower() == ".json":
        return read_json_tensor(file)
    array = read_npy(file) if isinstance(file, Path) else file.read_array()
    return array, array.dtype


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    if first.dtype.kind not in "biu":  # JSON keeps no bits of a NaN
        first, second = widen_value(first), widen_value(second)
    return np.array_equal(first, second, equal_nan=True)


def _find_newer_json(path: Path) -> Path | None:
    with suppress(OSError):
        if (json_path := path.with_suffix(".json")).stat().st_mtime_ns > path.stat().st_mtime_ns:
            return json_path
    return None


def _convert_input(
    array: np.ndarray, file_dtype: np.dtype, type: TensorType, version: Version, source: str
) -> np.ndarray:
    array = _cast_to_file_dtype(_reshape_to_declared(array, type, source), file_dtype, source)
    return _cast_to_storage(array, type, source)


def _convert_output(
    array: np.ndarray, file_dtype: np.dtype, type: TensorType, version: Version, source: str
) -> np.ndarray:
    dtype, standard_dtype = type.dtype, _get_file_dtype(type.dtype, version)
    accepted = [standard_dtype, dtype.storage]
    if version < (1, 0):
        accepted += [_get_file_dtype(dtype, Version(0, 40)), _get_file_dtype(dtype, Version(1, 0))]
    if file_dtype not in accepted:
        raise Malformed(f"{source}: holds {file_dtype}, but {dtype.name} is saved as {standard_dtype}")
    if array.shape != _get_file_shape(type) and (type.shape, array.shape) != ((), (1,)):
        raise _make_shape_error(array, type, source)
    return _cast_to_storage(
        _cast_to_file_dtype(array.reshape(_get_file_shape(type)), file_dtype, source), type, source
    )


def _convert_expected_result(
    array: np.ndarray, file_dtype: np.dtype, type: TensorType, version: Version, source: str
) -> np.ndarray:
    dtype = type.dtype
    array = _reshape_to_declared(array, type, source)
    if dtype.kind in ("int", "shape") and file_dtype.kind in "iu" and file_dtype != np.uint64:
        wide = array.astype(np.int64, copy=False)
        return (
            np.where((wide > 7) & (wide < 16), wide - 16, wide)
            if dtype is I4 and file_dtype == np.int8
            else wide
        )
    if dtype is BOOL and file_dtype.kind == "b" and array.dtype.kind == "i" and (array >> 1).any():
        return array
    array = _cast_to_file_dtype(array, file_dtype, source)
    if (
        dtype.is_float
        and file_dtype in (np.float32, np.float64)
        and _find_inexact_element(array, dtype) is not None
    ):
        return array
    return _cast_to_storage(array, type, source)


def _get_file_dtype(dtype: DType, version: Version) -> np.dtype:
    if dtype in _STORED_AS_INT32_IN_V0 and version < (0, 80, 1):
        return np.dtype(np.int32)
    if dtype is BF16 and version < (1, 0):
        return np.dtype(np.float32)
    if dtype in (F8E5M2, MXINT8) or _is_packed(dtype):
        return np.dtype(np.uint8)
    return np.dtype(f"V{dtype.storage.itemsize}") if dtype.storage.kind == "V" else dtype.storage


def _is_packed(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits < 8


def _get_file_shape(type: TensorType) -> tuple[int, ...]:
    if _is_packed(type.dtype) and type.shape:
        return (*type.shape[:-1], count_bytes(type.shape[-1], type.dtype.bits))
    return type.shape


def _reshape_to_declared(array: np.ndarray, type: TensorType, source: str) -> np.ndarray:
    """Axes of size 1 may be added or omitted, as in the files of Arm's old tools."""
    shape = _get_file_shape(type)
    if array.shape != shape and array.squeeze().shape != tuple(size for size in shape if size != 1):
        raise _make_shape_error(array, type, source)
    return array.reshape(shape)


def _make_shape_error(array: np.ndarray, type: TensorType, source: str) -> Malformed:
    packed = f", packed as {list(_get_file_shape(type))}" if _is_packed(type.dtype) else ""
    return Malformed(f"{source}: has the shape {list(array.shape)}, but the graph declares {type}{packed}")


def _cast_to_file_dtype(array: np.ndarray, file_dtype: np.dtype, source: str) -> np.ndarray:
    """Numbers from JSON, in the type that their file states."""
    if array.dtype == file_dtype:
        return array
    if file_dtype.kind in "biu":
        low, high = (0, 1) if file_dtype.kind == "b" else (np.iinfo(file_dtype).min, np.iinfo(file_dtype).max)
        _check_range(array, low, high, str(file_dtype), source)
        return array.astype(file_dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = array.astype(file_dtype)
    overflowed = np.isfinite(array) & ~np.isfinite(rounded)
    if overflowed.any():
        raise Malformed(
            f"{source}: {_describe_element(array, overflowed)}, outside the range of {file_dtype}"
        )
    return rounded


def _cast_to_storage(array: np.ndarray, type: TensorType, source: str) -> np.ndarray:
    dtype, array_dtype = type.dtype, array.dtype
    if dtype.is_float:
        if _is_packed(dtype):
            if array_dtype == np.uint8:
                raw = array.reshape(-1)[: count_bytes(type.size, dtype.bits)]
                return unpack_values(raw, dtype, type.size, dtype.bits).reshape(type.shape)
        elif array_dtype in (dtype.storage, f"V{dtype.storage.itemsize}") or (
            array_dtype == np.uint8 and dtype.bits == 8
        ):
            return array.view(dtype.storage)
        elif array_dtype in (np.float16, np.float32, np.float64):
            if (inexact := _find_inexact_element(array, dtype)) is not None:
                raise Malformed(f"{source}: {inexact}, which {dtype.name} cannot hold exactly")
            return narrow_to_dtype(array, dtype)
    elif array_dtype.kind == "b" and dtype is BOOL:
        _check_range(array.view(np.uint8), 0, 1, dtype.name, source)
        return array
    elif array_dtype == np.int8 and dtype is I4:
        _check_range(array, -8, 15, dtype.name, source)
        return sign_extend_nibbles(array)
    elif array_dtype.kind in "iu":
        if array_dtype != dtype.storage or dtype.bits < 8 * array_dtype.itemsize:
            _check_range(array, -8 if dtype is I4 else int(dtype.min), int(dtype.max), dtype.name, source)
        return array.astype(dtype.storage, copy=False)
    raise Malformed(f"{source}: holds {array_dtype}, but the graph declares {type}")


def _find_inexact_element(array: np.ndarray, dtype: DType) -> str | None:
    if array.dtype == dtype.storage:
        return None
    with np.errstate(invalid="ignore"):
        rounded = widen_value(narrow_to_dtype(array, dtype))
        inexact = (rounded != array) & ~(np.isnan(rounded) & np.isnan(array))
    return _describe_element(array, inexact) if inexact.any() else None


def _check_range(array: np.ndarray, low: int, high: int, name: str, source: str) -> None:
    if array.size and (int(array.min()) < low or int(array.max()) > high):
        numbers = array.view(np.uint8) if array.dtype.kind == "b" else array
        outside = (numbers < low) | (numbers > high)
        raise Malformed(f"{source}: {_describe_element(array, outside)}, outside the range of {name}")


def _describe_element(array: np.ndarray, mask: np.ndarray) -> str:
    index = np.unravel_index(np.argmax(mask), array.shape)
    return f"element [{','.join(map(str, index))}] is {array[index]}"
