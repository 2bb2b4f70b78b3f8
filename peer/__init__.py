"""Runs Arm's tosa-tools beside tosa-sweep, for tests and benchmarks. It is not part of the package."""
