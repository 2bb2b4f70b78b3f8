"""Files under an fsspec URL, with retries, atomic writes and error messages that hold no credentials."""

import importlib
import posixpath
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from pipeline.errors import UsageError
from workers.redaction import REDACTED, redact_text, redact_url

CONCURRENT_REQUESTS = 32
RETRY_DELAYS = (0.1, 0.3, 1.0, 3.0, 9.0)
RETRY_TIMEOUT = 20.0  # no retry starts later than this, because backends make their own retries
PERMANENT_ERRORS = (FileNotFoundError, FileExistsError, PermissionError)
# The keys under which fsspec's backends report what identifies a file's contents.
VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "modify", "created")
_CONNECTION_LOCK = threading.Lock()  # backends such as FTP share one connection among all threads


class RemoteFile(NamedTuple):
    size: int | None
    version: str | None  # changes when the file does; None if the backend reports nothing of the kind


class RemoteLocation:
    """Names are relative to the URL, and "" is the URL itself. Every failure raises OSError."""

    def __init__(self, url: str) -> None:
        self._url, self.redacted_url = url, redact_url(url).rstrip("/")
        fsspec = importlib.import_module("fsspec")  # on use: a local run would spend 50 ms on it
        try:
            self._filesystem, root = fsspec.url_to_fs(url, use_listings_cache=False)
        except Exception as error:
            needs_extra = isinstance(error, ImportError) and url.startswith("s3")
            cause = (
                "install the s3 extra: pip install 'tosa-sweep[s3]'" if needs_extra else self._redact(error)
            )
            raise UsageError(f"{self.redacted_url}: {cause}") from None
        self._root: str = root.rstrip("/")
        self._lock = nullcontext() if self._is_object_store else _CONNECTION_LOCK

    def list_files(self) -> dict[str, RemoteFile]:
        """Recursive. A missing directory has no files, and a file is listed under the name ''."""
        files = {}
        with suppress(FileNotFoundError):
            if (info := self._call("info", ""))["type"] == "file":
                return {"": _describe_file(info)}
            # By default, some backends skip a subdirectory whose listing fails.
            options = {} if self._is_object_store else {"on_error": "raise"}
            for path, info in self._call("find", "", detail=True, **options).items():
                if info["type"] != "directory" and not path.endswith("/"):
                    name = path.lstrip("/").removeprefix(self._root.lstrip("/")).lstrip("/")
                    files[name] = _describe_file(info)
        return files

    def read_bytes(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return bytes(self._call("cat_file", name))
        return None

    def write_bytes(self, name: str, contents: bytes, *, exclusive: bool = False) -> None:
        """Atomic. With `exclusive`, raises FileExistsError if the file exists with other contents."""
        if self._is_object_store:
            try:
                self._call("pipe_file", name, contents, mode="create" if exclusive else "overwrite")
            except FileExistsError:
                if self.read_bytes(name) != contents:  # otherwise a request succeeded and was then retried
                    raise
            return
        temporary_name = posixpath.join(posixpath.dirname(name), f".{secrets.token_hex(8)}.partial")
        self._call("makedirs", posixpath.dirname(name), exist_ok=True)
        if exclusive and self.read_bytes(name) not in (None, contents):
            raise FileExistsError(f"{self.redacted_url}/{name}: the file exists")
        self._call("pipe_file", temporary_name, contents)
        self._call("mv", temporary_name, self._get_path(name))

    def download_file(self, name: str, destination: Path) -> None:
        destination.parent.mkdir(parents=True, exist_ok=True)
        self._call("get_file", name, str(destination))

    def upload_files(self, directory: Path, names: Iterable[str]) -> None:
        run_concurrently(lambda name: self.write_bytes(name, (directory / name).read_bytes()), names)

    def remove_files(self, names: Iterable[str]) -> None:
        def remove_file(name: str) -> None:
            with suppress(FileNotFoundError):
                self._call("rm_file", name)

        run_concurrently(remove_file, names)

    @property
    def _is_object_store(self) -> bool:
        """fsspec's asynchronous backends are object stores: thread-safe, with atomic writes."""
        return bool(self._filesystem.async_impl)

    def _get_path(self, name: str) -> str:
        return f"{self._root}/{name}" if name else self._root

    def _call(self, method: str, name: str, *args: Any, **kwargs: Any) -> Any:
        deadline, delays = time.monotonic() + RETRY_TIMEOUT, iter(RETRY_DELAYS)
        while True:
            try:
                with self._lock:
                    return getattr(self._filesystem, method)(self._get_path(name), *args, **kwargs)
            except Exception as error:  # each backend has its own exception types
                error_type = next((each for each in PERMANENT_ERRORS if isinstance(error, each)), None)
                is_final = error_type or isinstance(error, NotImplementedError) or time.monotonic() > deadline
                if is_final or (delay := next(delays, None)) is None:
                    message = f"{posixpath.join(self.redacted_url, name)}: {self._redact(error)}"
                    raise (error_type or OSError)(message) from None
            time.sleep(delay)

    def _redact(self, error: Exception) -> str:
        text = f"{type(error).__name__}: {error}"
        for user_information, query in re.findall(r"://([^/]*)@|\?(.+)", self._url):
            for secret in filter(None, (user_information, user_information.partition(":")[2], query)):
                text = text.replace(secret, REDACTED).replace(unquote(secret), REDACTED)
        return redact_text(re.sub(r"\w+://\S+", lambda match: redact_url(match[0]), text))


def _describe_file(info: dict[str, Any]) -> RemoteFile:
    version = " ".join(str(info[key]) for key in VERSION_KEYS if info.get(key))
    return RemoteFile(info.get("size"), version or None)


def run_concurrently[T](function: Callable[[T], object], items: Iterable[T]) -> None:
    """The first exception cancels the calls that have not started."""
    with ThreadPoolExecutor(CONCURRENT_REQUESTS) as threads:
        for _ in threads.map(function, items, buffersize=4 * CONCURRENT_REQUESTS):
            pass
