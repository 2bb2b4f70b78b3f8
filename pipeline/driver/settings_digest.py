"""A digest of the settings that a run's metadata masks, so that `--resume` can detect a change.

A PIN can be recovered from any hash by trying every value. Secrets therefore enter only an HMAC, whose key
stays in the user's cache.
"""

import hashlib
import hmac
import secrets
from pathlib import Path

import msgspec

from pipeline.config import Config
from workers.cache import ensure_cache_entry, get_cache_directory
from workers.job import ImplementationSettings
from workers.redaction import is_secret_variable, redact_arguments, redact_command

KEY_FILE = "key"
KEY_RETENTION_DAYS = 365
CHANGED = "a value in the implementation's command, sut_args or environment, or its function, has changed"


class SettingsDigest(msgspec.Struct, frozen=True):
    salt: bytes
    public_hash: bytes  # scrypt, of the settings without their secrets
    key_id: bytes = b""  # this and the next are empty if there is no secret
    secret_hash: bytes = b""


def create_settings_digest(config: Config) -> bytes:
    """Empty if no setting is masked."""
    digest = _compute_digest(config.implementation, secrets.token_bytes(16))
    return msgspec.msgpack.encode(digest) if digest else b""


def find_settings_change(config: Config, stored_digest: bytes) -> str | None:
    """Why the settings cannot be taken for those of `stored_digest`, if so."""
    try:
        stored = msgspec.msgpack.decode(stored_digest, type=SettingsDigest)
    except msgspec.DecodeError:
        stored = None
    settings = config.implementation
    if (current := _compute_digest(settings, stored.salt if stored else b"")) == stored:
        return None
    if stored is None:
        return "the digest of the implementation's settings is missing or damaged, so they cannot be compared"
    if (
        not settings
        or not current
        or current.public_hash != stored.public_hash
        or current.key_id == stored.key_id
    ):
        return CHANGED
    # With another key, secrets cannot be compared. A credential changes no result, but these two may.
    if settings.pickled_callable or any(is_secret_variable(*item) for item in settings.environment.items()):
        return (
            "the implementation's environment or function can be compared only with the key of the user who "
            f"started the run; copy it to {_get_key_directory() / KEY_FILE}"
        )
    return None


def _compute_digest(settings: ImplementationSettings | None, salt: bytes) -> SettingsDigest | None:
    if settings is None:
        return None
    values = [
        settings.command or "",
        list(settings.sut_args),
        settings.environment,
        settings.pickled_callable,
    ]
    if not any(values):
        return None
    public_values = [
        redact_command(settings.command or ""),
        redact_arguments(settings.sut_args),
        {
            name: None if is_secret_variable(name, value) else value
            for name, value in settings.environment.items()
        },
        None,
    ]
    encoded, public = (msgspec.msgpack.encode(each, order="sorted") for each in (values, public_values))
    public_hash = hashlib.scrypt(public, salt=salt, n=2**14, r=8, p=1)
    if encoded == public:
        return SettingsDigest(salt, public_hash)
    key = _load_key()
    return SettingsDigest(
        salt, public_hash, *(hmac.digest(key, salt + text, "sha256") for text in (b"", encoded))
    )


def _get_key_directory() -> Path:
    return get_cache_directory("keys") / "resume"


def _load_key() -> bytes:
    def write_key(directory: Path) -> None:
        directory.mkdir(0o700)
        (directory / KEY_FILE).touch(0o600)
        (directory / KEY_FILE).write_text(secrets.token_hex())

    try:
        directory = ensure_cache_entry(_get_key_directory(), write_key, KEY_RETENTION_DAYS)
        return (directory / KEY_FILE).read_bytes().strip()
    except OSError:  # a read-only home directory must not stop a run
        return secrets.token_bytes()
