"""The driver: command line, config, discovery, Dask, Parquet and reports."""

PROGRAM = "python -m pipeline"
