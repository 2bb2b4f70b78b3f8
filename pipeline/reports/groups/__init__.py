"""Failures grouped by cause, so that 400 of them read as "CONV2D, EXT-INT4, dilation > 1"."""

from pipeline.reports.groups.grouping import COLUMNS, FailureGroup, FailureGroups

__all__ = ["COLUMNS", "FailureGroup", "FailureGroups"]
