import numpy as np
import pytest

from tests.support import build_single_node_graph, get_violated_rules, prepare_execution
from tests.workers.ops.special_values import assemble_reference, format_type
from workers.dtypes import F32

SIDES = [(1, 1), (1, 2), (2, 1), (2, 2), (4, 4), (1, 8), (16, 2), (8, 32), (16, 16), (128, 4), (1, 256)]


def compute_weights(height, width, columns):
    """Cosines and sines of the pseudocode as [OH, OW, H, W], and where RFFT2D skips the sine."""
    oy, ox, iy, ix = np.ogrid[:height, :columns, :height, :width]
    ay, ax = iy * oy % height, ix * ox % width
    angles = 2 * np.pi * (ay / height + ax / width)
    return np.cos(angles), np.sin(angles), (ay % max(height // 2, 1) == 0) & (ax % max(width // 2, 1) == 0)


def compute_dot_product(x, weight, skipped=False):
    with np.errstate(invalid="ignore"):
        return np.where(skipped, 0, x[:, None, None] * weight).sum((3, 4))


def compute_fft_tiles(op, parts, columns, **attrs):
    out = format_type("f32", (*parts[0].shape[:2], columns))
    execution = prepare_execution(build_single_node_graph(op, *parts, out=[out, out], **attrs))
    references, bounds = assemble_reference(execution)
    np.testing.assert_array_equal(execution.compute_results(), references)
    return references, bounds


def compute_magnitudes(x, local_bound):
    absolute = np.maximum(np.abs(x), F32.normal_min).astype(float)
    return absolute if local_bound else np.full(x.shape, absolute.max())


@pytest.mark.parametrize("sides", SIDES)
@pytest.mark.parametrize(("inverse", "local_bound"), [(False, True), (True, False)])
def test_fft2d_and_its_bounds_equal_the_definition(sides, inverse, local_bound):
    real, imaginary = np.random.default_rng(1).uniform(-1, 2, (2, 2, *sides)).astype(np.float32)
    cos, sin, _ = compute_weights(*sides, sides[1])
    sin = -sin if inverse else sin
    references, bounds = compute_fft_tiles(
        "FFT2D", (real, imaginary), sides[1], inverse=inverse, local_bound=local_bound
    )
    expected = (
        compute_dot_product(real, cos) + compute_dot_product(imaginary, sin),
        compute_dot_product(imaginary, cos) - compute_dot_product(real, sin),
    )
    np.testing.assert_allclose(references, expected, atol=1e-11)
    (real, imaginary), cos, sin = (
        compute_magnitudes(np.stack([real, imaginary]), local_bound),
        abs(cos),
        abs(sin),
    )
    expected = (
        compute_dot_product(real, cos) + compute_dot_product(imaginary, sin),
        compute_dot_product(imaginary, cos) + compute_dot_product(real, sin),
    )
    np.testing.assert_allclose(bounds, expected, rtol=1e-7)


@pytest.mark.parametrize("sides", SIDES)
@pytest.mark.parametrize("local_bound", [False, True])
def test_rfft2d_and_its_bounds_equal_the_definition(sides, local_bound):
    x = np.random.default_rng(2).uniform(-1, 2, (3, *sides)).astype(np.float32)
    cos, sin, skipped = compute_weights(*sides, sides[1] // 2 + 1)
    references, bounds = compute_fft_tiles("RFFT2D", (x,), sides[1] // 2 + 1, local_bound=local_bound)
    np.testing.assert_allclose(
        references, (compute_dot_product(x, cos), -compute_dot_product(x, sin, skipped)), atol=1e-11
    )
    absolute, sin = compute_magnitudes(x, local_bound), np.where(skipped, F32.normal_min, abs(sin))
    np.testing.assert_allclose(
        bounds, (compute_dot_product(absolute, abs(cos)), compute_dot_product(absolute, sin)), rtol=1e-9
    )


@pytest.mark.parametrize("special", [[np.inf], [np.nan], [np.inf, np.inf], [np.inf, -np.inf, np.inf]])
def test_special_values_reach_the_outputs_that_the_definition_gives_them(special):
    random = np.random.default_rng(3)
    x, other = random.uniform(-1, 1, (2, 12, 4, 8)).astype(np.float32)
    for image in x[1:]:
        image.put(random.choice(32, len(special), replace=False), special)
    cos, sin, skipped = compute_weights(4, 8, 5)
    references, bounds = compute_fft_tiles("RFFT2D", (x,), 5, local_bound=True)
    np.testing.assert_allclose(
        references, (compute_dot_product(x, cos), -compute_dot_product(x, sin, skipped)), atol=1e-12
    )
    assert np.isfinite(bounds).all((0, 2, 3)).tolist() == [True] + [False] * 11
    cos, sin, _ = compute_weights(4, 8, 8)
    references, _ = compute_fft_tiles("FFT2D", (x, other), 8, inverse=False, local_bound=False)
    np.testing.assert_allclose(
        references,
        (
            compute_dot_product(x, cos) + compute_dot_product(other, sin),
            compute_dot_product(other, cos) - compute_dot_product(x, sin),
        ),
        atol=1e-12,
    )


@pytest.mark.parametrize(
    ("given", "out", "rules"),
    [
        ("f32[2,4,8]", "f32[2,4,5]", set()),
        ("f32[2,4,8]", "f32[2,4,8]", {"fft_output_shape_mismatch"}),
        ("f32[2,4,8]", "f32[1,4,5]", {"batch_mismatch", "fft_output_shape_mismatch"}),
        ("f32[2,6,8]", "f32[2,6,5]", {"kernel_not_power_of_two"}),
        ("f32[1,16384,2]", "f32[1,16384,2]", {"kernel_larger_than_level"}),
    ],
)
def test_reports_violated_rule(given, out, rules):
    assert (
        get_violated_rules(build_single_node_graph("RFFT2D", given, out=[out, out], local_bound=False))
        == rules
    )
