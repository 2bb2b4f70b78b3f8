"""Reduces a failing test to a small one that fails in the same way."""
