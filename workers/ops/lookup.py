"""TABLE."""

import numpy as np

from workers.dtypes import I8, I16, I32
from workers.errors import Unpredictable
from workers.ops.context import NodeContext
from workers.ops.pointwise import declare_unary, make_uniform_signatures, replace_output_type
from workers.ops.table import Operand, require
from workers.values import view_bits

TABLE_SIZES = {I8: 256, I16: 513}


@require("wrong_table_size")
def check_table_size(context: NodeContext) -> str | None:
    size = TABLE_SIZES[context.input.dtype]
    if context.get_operand_type("table").size != size:
        return f"table is {context.get_operand_type('table')}, but {context.input.dtype} needs {size} entries"
    return None


def _reorder_by_bit_pattern(entries: np.ndarray, dtype: type) -> np.ndarray:
    """Reordered so that a signed value's bit pattern is its index."""
    half = len(entries) // 2
    return np.concatenate((entries[half:], entries[:half])).astype(dtype)


@declare_unary(
    "TABLE",
    [
        *make_uniform_signatures(I8),
        *replace_output_type(I32, make_uniform_signatures(I16, extensions=("EXT-INT16",))),
    ],
    parameters=[Operand("table", "in", rank=1, parameter=True)],
    checks=[check_table_size],
)
def compute_table(context: NodeContext, x: np.ndarray, table: np.ndarray) -> np.ndarray:
    if context.input.dtype is I8:
        return np.asarray(_reorder_by_bit_pattern(table, np.int8).take(view_bits(x), mode="wrap"))
    entries = table.astype(np.int32)
    index = (view_bits(x) >> 7).astype(np.intp)
    slopes = _reorder_by_bit_pattern(entries[1:] - entries[:-1], np.int32).take(index, mode="wrap")
    # Only the entries that are used count.
    for slope in (slopes.min(), slopes.max()):
        if not I16.min <= slope <= I16.max:
            message = f"the slope between two entries is {slope}, which does not fit i16"
            raise Unpredictable("table_slope_overflow", message)
    slopes *= x & 0x7F
    slopes += _reorder_by_bit_pattern(entries[:-1] << 7, np.int32).take(index, mode="wrap")
    return np.asarray(slopes)
