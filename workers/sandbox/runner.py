"""The process that runs tests."""

import os
import pickle
import socket
import time
from functools import cache, partial

import msgspec

from workers.formats.loaded_test import LoadedTest
from workers.implementations.session import SESSION, Session
from workers.job import ProbeCase
from workers.result import Result
from workers.runner.verify import load_case_test, verify_test
from workers.sandbox.protocol import (
    HEARTBEAT,
    IDLE,
    ORIGINAL_ENVIRONMENT,
    TEST_SEPARATOR,
    Batch,
    Call,
    Channel,
    decode_row,
    has_reached_implementation,
)

_encoder = msgspec.msgpack.Encoder(enc_hook=lambda value: value.tolist())  # numpy's scalars


def serve_batches(channel_fd: int) -> None:
    for name, value in msgspec.json.decode(os.environb.pop(ORIGINAL_ENVIRONMENT.encode())).items():
        del os.environ[name]
        if value is not None:
            os.environ[name] = value
    os.set_inheritable(channel_fd, False)
    channel = Channel(socket.socket(fileno=channel_fd))
    log_fd = os.dup(2)
    while True:
        channel.send(IDLE)
        while not channel.frames:
            if not channel.read():
                return
        match pickle.loads(channel.frames.popleft()):
            case Call(function, items):
                try:
                    channel.send(pickle.dumps([function(item) for item in items]))
                except Exception as error:
                    channel.send(pickle.dumps(error))
            case batch:
                _run_batch(batch, channel, log_fd)


def _run_batch(batch: Batch, channel: Channel, log_fd: int) -> None:
    @cache
    def load_control() -> tuple[str, LoadedTest]:
        control = batch.control or ProbeCase()
        return control.test_id, load_case_test(control)

    SESSION.set(Session(partial(channel.send, HEARTBEAT), load_control))
    deadline = time.monotonic() + batch.budget
    for case in batch.cases:
        if batch.job.implementation and not batch.job.implementation.results:
            os.write(log_fd, TEST_SEPARATOR)
        row = verify_test(case, batch.job, batch.slot)
        channel.send(_encode_row(row))
        if time.monotonic() > deadline or (batch.probing and has_reached_implementation(row)):
            break


def _encode_row(row: Result) -> bytes:
    try:
        data = _encoder.encode(row)
    except UnicodeEncodeError:  # a file name that is not UTF-8
        texts = {name: value for name, value in msgspec.structs.asdict(row).items() if type(value) is str}
        escaped = {name: text.encode(errors="backslashreplace").decode() for name, text in texts.items()}
        data = _encoder.encode(msgspec.structs.replace(row, **escaped))
    decode_row(data)  # a row that violates the schema must fail its own test, not the driver
    return data
