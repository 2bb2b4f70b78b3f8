import itertools

import numpy as np
import pytest

from tests.support import (
    build_single_node_graph,
    evaluate_graph,
    get_violated_rules,
    prepare_execution,
    values,
)
from tests.workers.ops.special_values import assemble_reference, draw_edge_values, format_type
from workers.error_bounds import Exact, MaxRelative
from workers.kernels import resize as resizing
from workers.values import view_bits, widen_value


@pytest.fixture(params=["whole", "in_bands"], autouse=True)
def bands(request, monkeypatch):
    if request.param == "in_bands":
        monkeypatch.setattr(resizing, "TILE_ELEMENTS", 1)
        monkeypatch.setattr(resizing, "CACHED_BYTES", 1)


def draw_axis(random):
    while True:
        size, n, d = (
            int(random.choice(options)) for options in ([1, 2, 9], [1, 2, 5, 2048], [1, 2, 3, 7, 1500])
        )
        offset, border = int(random.integers(-n, 2 * n)), int(random.integers(-n, n))
        border -= ((size - 1) * n - offset + border) % d
        outputs = ((size - 1) * n - offset + border) // d + 1
        if d < 16 * n and n <= 256 * d and border >= -16 * n and 1 <= outputs < 20:
            return size, n, d, offset, border, outputs


def build_resize(x, out, mode, scale=(2, 1, 2, 1), offset=(0, 0), border=(0, 0), version=(1, 1)):
    parameters = [values("s", numbers) for numbers in (scale, offset, border)]
    return build_single_node_graph("RESIZE", x, *parameters, out=out, mode=mode, version=version)


def iter_cases(name, out, mode):
    random = np.random.default_rng(1)
    for _ in range(15):
        sizes, n, d, offset, border, outputs = zip(draw_axis(random), draw_axis(random), strict=True)
        x = draw_edge_values(random, name, (2, *sizes, 3), 0.1)
        case = build_resize(
            x, format_type(out, (2, *outputs, 3)), mode, (n[0], d[0], n[1], d[1]), offset, border
        )
        positions = [[divmod(o * d[i] + offset[i], n[i]) for o in range(outputs[i])] for i in (0, 1)]
        taps = [
            [((max(at, 0), n[i] - rest), (min(at + 1, sizes[i] - 1), rest)) for at, rest in positions[i]]
            for i in (0, 1)
        ]
        yield case, x, taps, n[0] * n[1]


def interpolate_bilinear(x, taps):
    with np.errstate(invalid="ignore"):
        rows = [
            [
                sum(x[:, iy, ix] * wy * wx for (iy, wy), (ix, wx) in itertools.product(ys, xs))
                for xs in taps[1]
            ]
            for ys in taps[0]
        ]
    return np.moveaxis(np.array(rows), 2, 0)


@pytest.mark.parametrize("name", ["i8", "i16", "bf16", "f32", "f8e5m2"])
def test_nearest_copies_the_closer_input_and_the_later_one_at_a_tie(name):
    for case, x, taps, _ in iter_cases(name, name, "NEAREST"):
        ys, xs = ([b[0] if b[1] >= a[1] else a[0] for a, b in axis] for axis in taps)
        np.testing.assert_array_equal(view_bits(evaluate_graph(case)), view_bits(x)[:, ys][:, :, xs])


@pytest.mark.parametrize(("name", "out"), [("i8", "i32"), ("i16", "i48")])
def test_integer_bilinear_is_left_scaled_by_the_numerators(name, out):
    for case, x, taps, _ in iter_cases(name, out, "BILINEAR"):
        np.testing.assert_array_equal(evaluate_graph(case), interpolate_bilinear(x.astype(np.int64), taps))


def test_float_bilinear_multiplies_special_values_by_zero_weights_too():
    for case, x, taps, unit in iter_cases("f16", "f16", "BILINEAR"):
        execution = prepare_execution(case)
        (reference,), _ = assemble_reference(execution)
        np.testing.assert_allclose(reference, interpolate_bilinear(widen_value(x), taps) / unit, atol=1e-10)
        np.testing.assert_array_equal(execution.compute_results()[0], reference)


@pytest.mark.parametrize(
    ("mode", "version", "expected"),
    [
        ("BILINEAR", (1, 1), MaxRelative(3, 0.006, 20)),
        ("NEAREST", (1, 1), Exact()),
        ("NEAREST", (1, 0), MaxRelative(3, 0.006, 20)),
        ("BILINEAR", (0, 80, 1), MaxRelative(3, 0.006)),
    ],
)
@pytest.mark.parametrize("numbers", [[1, -3, 2, 0], [3, -1, 2, 0], [-1, -3, -2, -1]])
def test_the_allowed_error_follows_the_largest_input(numbers, mode, version, expected):
    x = values("bf16", np.reshape(numbers, (1, 2, 2, 1)))
    assert (
        prepare_execution(build_resize(x, "bf16[1,3,3,1]", mode, version=version)).get_precision() == expected
    )


@pytest.mark.parametrize(
    ("height", "change", "rules"),
    [
        (39, {}, set()),
        (40, {}, {"resize_output_shape_mismatch"}),
        (39, {"mode": "BILINEAR"}, {"wrong_resize_mode"}),
        (39, {"mode": "UNKNOWN"}, {"wrong_resize_mode"}),
        (39, {"scale": (2, 0, 2, 1)}, {"scale_smaller_equal_zero"}),
        (13, {"scale": (2, 3, 2, 1)}, {"resize_output_shape_non_integer"}),
        (20, {"scale": (2048, 2048, 2, 1)}, set()),
        (20, {"scale": (2049, 2049, 2, 1)}, {"scale_n_larger_max"}),
        (2, {"scale": (1, 16, 2, 1), "offset": (3, 0)}, {"scale_d_larger_max"}),
        (42, {"offset": (-2, 0), "border": (1, 0)}, set()),
        (44, {"offset": (-3, 0), "border": (2, 0)}, {"offset_smaller_min", "border_larger_equal_max"}),
        (8, {"offset": (31, 0)}, set()),
        (7, {"offset": (32, 0)}, {"offset_larger_equal_max"}),
        (7, {"border": (-32, 0)}, set()),
        (6, {"border": (-33, 0)}, {"border_smaller_min"}),
        (1236, {"scale": (65, 1, 2, 1), "version": (0, 70)}, {"scale_larger_than_level"}),
        (1236, {"scale": (65, 1, 2, 1), "version": (0, 80)}, set()),
    ],
)
def test_reports_violated_rule(height, change, rules):
    assert (
        get_violated_rules(
            build_resize("i8[1,20,1,1]", f"i8[1,{height},1,1]", **{"mode": "NEAREST"} | change)
        )
        == rules
    )
