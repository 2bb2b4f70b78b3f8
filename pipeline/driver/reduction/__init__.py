"""Runs the reducer on an executor: for one test, or for each failure group of a run."""
