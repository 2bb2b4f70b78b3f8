"""The protocol between a worker and its runner: frames on a socket.

The worker sends a pickled Batch or Call. The runner sends a row for each case that it ran, in order, and an
empty frame whenever it is idle: once it has started, and after each batch. A heartbeat precedes each
call of the implementation, and restarts the timeout.
"""

import socket
import struct
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from workers.job import Case, Job
from workers.result import Result, Status

IDLE = b""
HEARTBEAT = b"\0"
TEST_SEPARATOR = b"\0"  # in the runner's output, so that a crash quotes its own test alone
ORIGINAL_ENVIRONMENT = "TOSA_SWEEP_ORIGINAL_ENVIRONMENT"  # JSON: the variables that the worker overrode
LENGTH = struct.Struct("<I")

decode_row = msgspec.msgpack.Decoder(Result).decode


class Batch(msgspec.Struct, frozen=True):
    job: Job
    cases: list[Case]
    slot: str | None = None
    budget: float = float("inf")  # seconds after which no further case starts
    probing: bool = False  # stop at the first case that reaches the implementation
    control: Case | None = None  # the positive test that confirms rejections; None for the built-in one


class Call(msgspec.Struct, frozen=True):
    """The runner answers with one frame: the pickled list of results, or the exception."""

    function: Callable[[Any], Any]
    items: Sequence[Any]


def has_reached_implementation(row: Result) -> bool:
    return row.status in (Status.PASS, Status.FAIL, Status.SUSPECT, Status.CRASHED, Status.TIMEOUT)


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.frames: deque[bytes] = deque()
        self._buffer = bytearray()

    def send(self, frame: bytes) -> None:
        self.connection.sendall(LENGTH.pack(len(frame)) + frame)

    def read(self) -> bool:
        """Appends the received frames to `frames`. Returns False once the peer has closed the socket."""
        try:
            data = self.connection.recv(1 << 18)
        except ConnectionError:
            return False
        self._buffer += data
        while len(self._buffer) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            self.frames.append(bytes(self._buffer[LENGTH.size : end]))
            del self._buffer[:end]
        return bool(data)
