"""Runs a config on a Dask cluster, and sees that every test ends as one stored row."""
