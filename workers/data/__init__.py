"""Tensor data from a seed, and digests of it."""
