"""`iree.yaml` on official tests."""

import pytest

from pipeline.config import load_config
from tests.support import verify_single_test

pytest.importorskip("iree.compiler")
pytest.importorskip("tosa_tools")

PASSING_TESTS = """
    add_12x1x7x12x10_i32 sub_49x53_bf16 maximum_0_f32_modeP arithmetic_right_shift_1x7x5x1x2x3_i8_roundTrue
    rescale_1x1x8x10_i16_outi16_sc1_rmD_pc1_iu0_ou0 greater_equal_54x40_i32 clamp_44_f32_fs_modeI
    conv2d_1x1_3x31x19x9_f32xf32_accf32_st21_pad0210_dilat12_lclbnd1_s0 reverse_21_b_axis0_is
    exp_5x6x6x12_f32 reduce_max_7x7x19_i8_axis2 max_pool2d_1x3x2x1_i8_st11_kern22_pad0101 concat_48_i8_axis0
    resize_1x2x5x8_i8_modeN_outi8_sc1x1x256x4_off0x-256_bor0x0 transpose_61x59_f8e5m2_perm1
    while_loop_0_f16_iter1 minimum_ERRORIF_DimensionMismatch_4x10_i32 bitwise_xor_ERRORIF_RankMismatch_2_i8
""".split()  # noqa: SIM905


@pytest.mark.parametrize(
    ("name", "status"),
    [
        *((name, "pass") for name in PASSING_TESTS),
        ("rescale_29_i8_outi16_sc1_rmI_pc1_iu0_ou0", "unsupported"),  # IREE lacks EXT-INEXACTROUND
        ("matmul_15x39x50_f16xf16_outf16_dyn_s4", "unsupported"),  # and EXT-DYNAMIC
    ],
)
def test_official_test_gets_expected_status(corpus, name, status):
    (directory,) = corpus("tosa-1.0").glob(f"operators/*/*/{name}")
    row = verify_single_test(directory, implementation=load_config("iree.yaml").implementation)
    assert row.status == status, row.message
