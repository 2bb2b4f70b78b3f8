"""Settings that BLAS reads when numpy is imported. This module does not import it."""

from pathlib import Path

CPU_INFO = Path("/proc/cpuinfo")
AVX512 = {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}


def get_blas_environment() -> dict[str, str]:
    """OpenBLAS goes by the CPU's model, and runs one newer than itself without AVX-512, at half speed."""
    if not CPU_INFO.exists():
        return {}
    with CPU_INFO.open() as lines:
        flags = next((line for line in lines if line.startswith("flags")), "")
    return {"OPENBLAS_CORETYPE": "SkylakeX"} if set(flags.split()) >= AVX512 else {}
