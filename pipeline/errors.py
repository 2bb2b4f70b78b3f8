"""Exceptions that end a command with a message instead of a traceback."""


class UsageError(Exception):
    """The arguments or the config are invalid, or they select no test."""


class RunStopped(Exception):
    """A run cannot continue. Its completed rows are saved for `--resume`."""
