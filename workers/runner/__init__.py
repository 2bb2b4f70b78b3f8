"""Runs one test from its files to its result row."""
