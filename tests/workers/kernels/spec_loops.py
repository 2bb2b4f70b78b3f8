"""The spec's loops for the convolutions and matrix products, one term at a time, in Python numbers."""

import itertools

import numpy as np

from workers.dtypes import F32
from workers.values import Scaled, widen_value


class Overflow(Exception):
    pass


def get_operands(case):
    """Input, weights and bias as float64, which holds every one of their values, and the zero points."""
    values = [case.get_value(position) for position in range(len(case.inputs))]
    if case.op.endswith("BLOCK_SCALED"):
        values = [Scaled(*values[:2]), Scaled(*values[2:4]), *values[4:5], np.zeros(1), np.zeros(1)]
    if "MATMUL" in case.op:
        values.insert(2, np.zeros(1))
    x, w, bias, x_zp, w_zp = map(widen_value, values)
    return x - x_zp, w - w_zp, bias


def _get_setting(case, name):
    return case.attrs[name] if name in case.attrs else case[name].value.tolist()


def _iter_matmul_terms(case, x, w, output):
    *batch, row, column = output
    a, b = (np.broadcast_to(m, (*case.outputs[0].shape[:-2], *m.shape[-2:]))[tuple(batch)] for m in (x, w))
    return zip(a[row], b[:, column] if case.op == "MATMUL" else b[column], strict=True)


def _get_input_position(case, size, axis, output, tap):
    stride = _get_setting(case, "stride")[axis]
    if case.op == "TRANSPOSE_CONV2D":
        input_position = output - case.attrs["out_pad"][2 * axis] - tap
        return (
            input_position // stride
            if 0 <= input_position < size * stride and input_position % stride == 0
            else None
        )
    input_position = (
        output * stride - _get_setting(case, "pad")[2 * axis] + tap * _get_setting(case, "dilation")[axis]
    )
    return input_position if 0 <= input_position < size else None


def _iter_convolution_terms(case, x, w, output):
    """Padding is None."""
    item, *position, channel = output
    if case.op == "DEPTHWISE_CONV2D":
        group, multiple = divmod(channel, w.shape[3])
        x, weights = x[..., group : group + 1], w[:, :, group, multiple, None]
    else:
        weights = w[channel]
    for taps in itertools.product(*map(range, weights.shape[:-1])):
        input_position = [
            _get_input_position(case, x.shape[1 + i], i, position[i], tap) for i, tap in enumerate(taps)
        ]
        for index, weight in enumerate(weights[taps]):
            yield None if None in input_position else x[(item, *input_position, index)], weight


def compute_reference(case, operands=None, extra_multiplies=False):
    x, w, bias = operands or get_operands(case)
    dtype, shape = case.outputs[0]
    terms = _iter_matmul_terms if "MATMUL" in case.op else _iter_convolution_terms
    number = float if dtype.is_float else int

    def add_term(total, term):
        if not dtype.is_float and not dtype.min <= total + term <= dtype.max:
            raise Overflow
        return total + term

    result = np.empty(shape, number)
    for output in np.ndindex(shape):
        total = number(0)
        for value, weight in terms(case, x, w, output):
            if value is not None or extra_multiplies:
                total = add_term(total, number(0 if value is None else value) * number(weight))
        result[output] = add_term(total, number(bias[output[-1] % len(bias)]))
    return result


def compute_bound(case):
    """`output_bnd` of `tosa_reference_check_dotproduct`."""
    has_scales = case.op.endswith("BLOCK_SCALED")
    dtypes = [
        F32 if has_scales or given.type.dtype.element else given.type.dtype for given in case.inputs[:2]
    ]
    dtypes.append(case.outputs[0].dtype)
    min_magnitudes = [dtype.normal_min if case.version >= (1, 0) else 0 for dtype in dtypes]
    x, w, bias = (
        np.maximum(abs(v), floor) for v, floor in zip(get_operands(case), min_magnitudes, strict=True)
    )
    if not case.attrs.get("local_bound", True):
        x = np.full_like(x, x.max())
    return compute_reference(case, (x, w, 0 * bias if "MATMUL" in case.op else bias), extra_multiplies=True)
