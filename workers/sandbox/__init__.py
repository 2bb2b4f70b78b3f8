"""Tests run in a long-lived child process that can be killed, so a hang or a crash costs one test.

the worker (`pool`, `batch`, `process`) -> `supervisor` (twice) -> `runner` -> the implementation's processes
"""
