"""Creates the metadata of a new run."""

import platform
import tomllib
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata

import msgspec

from pipeline.config import INTERNAL_KEYS, Config, parse_shard
from pipeline.fingerprint import LOADED_CODE_FINGERPRINT
from pipeline.masking import mask_settings
from pipeline.storage.local_copies import get_origin
from pipeline.store import RunInfo, SystemUnderTest
from workers.implementations.identity import get_implementation_name, identify_build
from workers.redaction import redact_url
from workers.source_hash import SOURCE_ROOT

PROJECT_FILE = SOURCE_ROOT / "pyproject.toml"
PACKAGES = ("tosa-sweep", "numpy", "ml_dtypes", "distributed", "pyarrow", "tosa-tools", "iree-base-compiler")
# These affect no verdict, or have their own field in RunInfo.
OMITTED_KEYS = (
    "cluster",
    "page",
    "out",
    "baseline",
    "time_budget",
    "shard",
    "failed_in",
    "implementation.slots",
    *INTERNAL_KEYS,
)


def create_run_info(config: Config) -> RunInfo:
    settings = msgspec.to_builtins(config, str_keys=True)
    for key in OMITTED_KEYS:
        section, _, name = key.rpartition(".")
        ((settings[section] or {}) if section else settings).pop(name, None)
    locations = [(tree, "path") for tree in settings["trees"]]
    for section, name in locations + [
        (settings["implementation"], key) for key in ("results", "keep_outputs")
    ]:
        if section and section[name]:
            section[name] = redact_url(get_origin(section[name]))
    return RunInfo(
        subject=_describe_system_under_test(config),
        config=mask_settings(settings),
        target=config.target,
        filters=config.filters,
        shard=parse_shard(config),
        failed_in=config.failed_in and get_origin(config.failed_in),
        code_fingerprint=LOADED_CODE_FINGERPRINT,
        packages=_get_package_versions(),
        started=datetime.now(UTC),
    )


def _describe_system_under_test(config: Config) -> SystemUnderTest:
    if config.implementation is None:
        names = [tree.label for tree in config.trees] + [sweep.name for sweep in config.sweeps]
        return SystemUnderTest(kind="tree", name=", ".join(names))
    return SystemUnderTest(
        kind="implementation",
        name=get_implementation_name(config.implementation),
        build=identify_build(config.implementation),
    )


def _get_package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    if PROJECT_FILE.is_file():  # a checkout, which may differ from the installed version
        project = tomllib.loads(PROJECT_FILE.read_text("utf-8")).get("project", {})
        if project.get("name") == "tosa-sweep":
            versions["tosa-sweep"] = project["version"]
    return versions
