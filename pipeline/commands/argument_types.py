"""Parsers of command-line values. This module imports nothing heavy."""

import argparse


def parse_count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a non-negative integer")
    return int(text)
