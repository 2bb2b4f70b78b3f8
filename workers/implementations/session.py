"""What the process that runs tests provides to the adapters. The defaults apply outside a sandbox."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from workers.formats.loaded_test import LoadedTest
from workers.implementations.control import create_control_test


def _load_builtin_control() -> tuple[str, LoadedTest]:
    return create_control_test().name, create_control_test()


class Session(NamedTuple):
    restart_deadline: Callable[[], None] = lambda: None  # called before each call of the implementation
    load_control: Callable[[], tuple[str, LoadedTest]] = _load_builtin_control  # the test id and the test


_DEFAULT_SESSION = Session()
SESSION = ContextVar("session", default=_DEFAULT_SESSION)
