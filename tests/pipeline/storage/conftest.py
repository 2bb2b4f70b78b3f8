"""An S3 mock on loopback, with dummy credentials, that can fail a share of its requests."""

import json
import logging
import os
import random
import secrets
import threading
from types import SimpleNamespace

import fsspec
import pytest


class FaultInjector:
    """WSGI middleware. Half of its failures come after the request has taken effect."""

    def __init__(self, application):
        self.application, self.random, self.lock = application, random.Random(1), threading.Lock()
        self.reset()

    def reset(self):
        self.failure_rate, self.failure_count, self.requests = 0.0, 0, []

    def __call__(self, environ, start_response):
        with self.lock:  # moto's conditional writes are not atomic among threads
            self.requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"]))
            if self.random.random() >= self.failure_rate:
                return list(self.application(environ, start_response))
            self.failure_count += 1
            if self.random.random() < 0.5:
                list(self.application(environ, lambda *_: None))
            start_response(self.random.choice(["500 Internal Server Error", "503 Service Unavailable"]), [])
            return [b"<Error><Code>InternalError</Code><Message>injected</Message></Error>"]


@pytest.fixture(scope="session")
def s3_server():
    pytest.importorskip("s3fs", reason="needs the s3 extra")
    moto_server, serving = pytest.importorskip("moto.server"), pytest.importorskip("werkzeug.serving")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    injector = FaultInjector(moto_server.create_backend_app("s3"))
    server = serving.make_server("127.0.0.1", 0, injector, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.port}", injector
    server.shutdown()


@pytest.fixture(autouse=True)
def isolated_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def s3(s3_server, monkeypatch):
    """An empty bucket. This process and its children can reach no other endpoint."""
    endpoint, injector = s3_server
    injector.reset()
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    options = {"endpoint_url": endpoint, "key": "dummy-key", "secret": "dummy-secret"}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    environment = {
        "FSSPEC_S3": json.dumps(options),
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    filesystem = fsspec.filesystem("s3", use_listings_cache=False)
    filesystem.mkdir(bucket := f"nightly-{secrets.token_hex(4)}")
    return SimpleNamespace(url=f"s3://{bucket}", filesystem=filesystem, injector=injector)
