"""The settings of a run: read from a YAML file, overridden by name, and validated."""

import importlib
import os
import re
import sys
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from pipeline.errors import UsageError
from pipeline.paths import is_url, require_local_path, resolve_command_paths, resolve_path
from pipeline.storage.local_copies import create_staging_directory, fetch_run, fetch_tree
from pipeline.storage.remote import RemoteLocation
from pipeline.typed_yaml import format_suggestion, format_validation_error, read_yaml
from workers.generation.settings import Sweep
from workers.job import ImplementationSettings, Job, Settings, Slot
from workers.redaction import redact_url

Positive = Annotated[float, Meta(gt=0)]
Port = Annotated[int, Meta(ge=0, le=65535)]

ADAPTER_KEYS = ("results", "command", "callable", "sut_module")
# A wheel holds the configs inside the package; a checkout has them beside it.
BUNDLED_CONFIG_DIRECTORIES = (Path(__file__).parent / "configs", Path(__file__).parents[1] / "configs")


class Tree(Settings, frozen=True):
    path: str
    name: str | None = None  # default: the directory's name
    digests: str | None = None  # a file

    @property
    def label(self) -> str:
        return self.name or Path(self.path).name


class Tls(Settings, frozen=True):
    ca_file: str
    cert: str
    key: str | None = None  # None: `cert` contains it


class Cluster(Settings, frozen=True):
    workers: Annotated[int, Meta(ge=1)] | None = None  # of the local cluster; default: the usable cores
    scheduler: str | None = None
    scheduler_file: str | None = None
    tls: Tls | None = None
    wait: Positive = 600.0  # timeout in seconds for a usable worker
    silence: Annotated[float, Meta(ge=3)] = 60.0  # timeout in seconds for an unresponsive worker
    host_memory_gb: Positive | None = None  # for all tests on one host; default: 80% of its memory
    test_memory_gb: Positive | None = None  # a hard limit on each process of a test

    @property
    def is_local(self) -> bool:
        return not (self.scheduler or self.scheduler_file)


class Page(Settings, frozen=True):
    """The listening address of the live page."""

    host: str = "127.0.0.1"
    port: Port = 0  # any free port


class Config(Job, frozen=True, kw_only=True):
    """In a loaded config, paths are absolute, and only `out` and `keep_outputs_url` can be URLs."""

    trees: tuple[Tree, ...] = ()
    sweeps: tuple[Sweep, ...] = ()
    retries: Annotated[int, Meta(ge=0)] = 0
    time_budget: str | None = None  # for random graphs: "8h"
    reduce: Annotated[int, Meta(ge=0)] = 0  # the number of failure groups to reduce after the run
    shard: str | None = None  # "I/N"
    failed_in: str | None = None
    baseline: str | None = None
    out: str | None = None
    cluster: Cluster = Cluster()
    page: Page = Page()
    file: str | None = None  # the path of the config file
    keep_outputs_url: str | None = None  # if set, `implementation.keep_outputs` is its staging directory
    import_paths: tuple[str, ...] = ()  # `sys.path` of a caller that passed a function


# A file cannot set these.
INTERNAL_KEYS = ("file", "keep_outputs_url", "import_paths", "implementation.pickled_callable")
# The name of each override, which is also its flag, and the key that it sets.
OVERRIDES = {
    **{
        name: name
        for name in ("trees", "timeout", "retries", "time_budget", "shard", "failed_in", "baseline", "out")
    },
    **{name: f"cluster.{name}" for name in ("workers", "scheduler", "scheduler_file")},
    **{name: f"filters.{name}" for name in ("operators", "names", "versions", "kind")},
    **{name: f"target.{name}" for name in ("profiles", "extensions", "level")},
    **{name: f"implementation.{name}" for name in ADAPTER_KEYS},
    **{
        name: f"implementation.{name}"
        for name in ("sut_args", "build", "keep_outputs", "keep_failures", "slots")
    },
    "implementation_name": "implementation.name",
    "implementation_graph_format": "implementation.graph_format",
    "port": "page.port",
    "reduce": "reduce",
}
# Mutually exclusive keys by section. An override of one clears the others.
EXCLUSIVE_KEYS = {"implementation": ADAPTER_KEYS, "cluster": ("workers", "scheduler", "scheduler_file")}
PATH_KEYS = (
    *("failed_in", "baseline", "out", "implementation.results", "implementation.keep_outputs"),
    "implementation.keep_failures",
    *("cluster.scheduler_file", "cluster.tls.ca_file", "cluster.tls.cert", "cluster.tls.key"),
)


def load_config(file: str | Path | None = None, **overrides: Any) -> Config:
    """Reads `file`, or starts from the defaults. Overrides are named in OVERRIDES; None is no override.

    Paths in the file are relative to it, and paths in overrides to the current directory. Inputs that are
    URLs or archives are replaced with local copies.
    """
    config = Config() if file is None else read_config(file)
    config = _apply_overrides(config, {name: value for name, value in overrides.items() if value is not None})
    _validate_config(config)
    config = _create_local_copies(_normalize_names(config))
    _validate_labels(config)
    return config


def read_config(file: str | Path) -> Config:
    """The file alone, which may be incomplete without flags."""
    path = _find_config_file(file)
    data = msgspec.to_builtins(read_yaml(path, Config, INTERNAL_KEYS))
    _resolve_paths(data, path.absolute().parent)
    return replace(msgspec.convert(data, Config), file=os.path.normpath(path.absolute()))


def create_job(config: Config) -> Job:
    return Job(**{name: getattr(config, name) for name in Job.__struct_fields__})


def get_slots(config: Config) -> tuple[Slot, ...]:
    """Stored results need no slot."""
    return config.implementation.slots if config.implementation and not config.implementation.results else ()


def parse_shard(config: Config) -> tuple[int, int] | None:
    if config.shard is None:
        return None
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", config.shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        problem = f'expected I/N with I from 1 to N, such as 1/4, but got "{config.shard}"'
        raise create_key_error(config, "shard", problem)
    return int(match[1]), int(match[2])


def parse_time_budget(config: Config) -> float | None:
    """In seconds."""
    if config.time_budget is None:
        return None
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([smhd])\s*", config.time_budget)
    if not match or not float(match[1]):
        problem = f'expected a duration such as 8h, 30m, 90s or 2d, but got "{config.time_budget}"'
    elif [sweep for sweep in config.sweeps if sweep.random_graphs] != [
        *config.sweeps[-1:]
    ] or not config.sweeps:
        problem = "it needs random_graphs in the last sweep and in no other, as in fuzz.yaml"
    elif config.shard or config.failed_in or config.filters.names:
        problem = (
            "it cannot be combined with shard, failed_in or a names filter; give each machine its own seed"
        )
    else:
        return float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]]
    raise create_key_error(config, "time_budget", problem)


def get_module_directories(config: Config) -> list[str]:
    """The search path of a `callable` or `sut_module`, after the installed packages."""
    return [*config.import_paths, str(Path.cwd()), *([str(Path(config.file).parent)] if config.file else [])]


def make_importable(config: Config) -> None:
    """Lets this process import the implementation's module as a sandbox does."""
    if config.implementation and (config.implementation.callable or config.implementation.sut_module):
        sys.path.extend(path for path in get_module_directories(config) if path not in sys.path)


def get_config_value(config: Config, key: str) -> Any:
    value: Any = config
    for name in key.split("."):
        value = getattr(value, name, None)
    return value


def create_key_error(config: Config, key: str, problem: str) -> UsageError:
    """The message names the config file, unless the value came from a flag."""
    section = re.sub(r"\[.*", "", key)
    value = get_config_value(config, section)
    is_from_file = config.file and get_config_value(read_config(config.file), section) == value
    return UsageError(f"{config.file}: {key}: {problem}" if is_from_file else f"{key}: {problem}")


def require_sources(config: Config) -> None:
    if not config.trees and not config.sweeps:
        raise UsageError(
            "nothing to verify: give --tree DIR, or a --config with trees or sweeps (try full.yaml)"
        )


def require_path(config: Config, key: str, path: str | None) -> None:
    if path is None or is_url(path) or Path(path).exists():
        return
    missing = next(ancestor for ancestor in (Path(path), *Path(path).parents) if ancestor.parent.exists())
    siblings = [sibling.name for sibling in missing.parent.glob("*")]
    hint = format_suggestion(missing.name, siblings, list_choices=False)
    raise create_key_error(config, key, f"{path} does not exist{hint}")


def _find_config_file(file: str | Path) -> Path:
    if not file:
        raise UsageError("config: the path is empty")
    require_local_path("config", file)
    path = Path(file).expanduser()
    for candidate in (path, *(directory / path for directory in BUNDLED_CONFIG_DIRECTORIES)):
        if candidate.exists() and not candidate.is_dir():
            return candidate
    directories = (path.parent, *BUNDLED_CONFIG_DIRECTORIES)
    names = [other.name for directory in directories for other in directory.glob("*.y*ml")]
    raise UsageError(f"{path}: no such config{format_suggestion(path.name, names)}")


def _apply_overrides(config: Config, overrides: dict[str, Any]) -> Config:
    if unknown := sorted(overrides.keys() - OVERRIDES.keys()):
        raise UsageError(f'unknown setting "{unknown[0]}"{format_suggestion(unknown[0], OVERRIDES)}')
    for keys in EXCLUSIVE_KEYS.values():
        if overrides.keys() & set(keys):
            overrides = dict.fromkeys(keys) | overrides
    changes: dict[str, Any] = {}
    for name, value in overrides.items():
        section, _, key = OVERRIDES[name].rpartition(".")
        (changes.setdefault(section, {}) if section else changes)[key] = _convert_override(name, value)
    if "trees" in changes:
        changes["sweeps"] = []
    _resolve_paths(changes, Path.cwd())
    data = msgspec.to_builtins(config)
    for key, value in changes.items():
        data[key] = (data[key] or {}) | value if isinstance(value, dict) else value
    try:
        return msgspec.convert(data, Config)
    except msgspec.ValidationError as error:
        raise UsageError(format_validation_error(error)) from None


def _convert_override(name: str, value: Any) -> Any:
    try:
        converted = msgspec.to_builtins(value, enc_hook=os.fspath)
        if name in ("trees", "slots"):
            field = "path" if name == "trees" else "name"
            items = [converted] if isinstance(converted, str) else converted
            return [{field: item} if isinstance(item, str) else item for item in items]
    except TypeError:
        raise UsageError(f"{name}: a value of type {type(value).__name__} is not supported") from None
    return converted


def _resolve_paths(data: dict[str, Any], base_directory: Path) -> None:
    """Makes every path in a config's data absolute, in place."""
    fields = [(source, "digests") for kind in ("trees", "sweeps") for source in data.get(kind, ())]
    fields += [(tree, "path") for tree in data.get("trees", ())]
    for key in PATH_KEYS:
        *sections, name = key.split(".")
        mapping = data
        for section in sections:
            mapping = mapping.get(section) or {}
        fields.append((mapping, name))
    for mapping, name in fields:
        if isinstance(mapping.get(name), str):
            mapping[name] = resolve_path(name, mapping[name], base_directory)
    if isinstance(command := (data.get("implementation") or {}).get("command"), str):
        data["implementation"]["command"] = resolve_command_paths(command, base_directory)


def _validate_config(config: Config) -> None:
    parse_shard(config)
    parse_time_budget(config)
    if not 0 < config.timeout < float("inf"):
        problem = f"expected a number of seconds above 0, but got {config.timeout:g}"
        raise create_key_error(config, "timeout", problem)
    for section, keys in EXCLUSIVE_KEYS.items():
        given = [key for key in keys if get_config_value(config, f"{section}.{key}")]
        if len(given) > 1:
            raise create_key_error(config, section, f"give only one of {' and '.join(given)}")
    if config.implementation:
        _validate_implementation(config, config.implementation)
    for index, tree in enumerate(config.trees):
        require_path(config, f"trees[{index}].path", tree.path)
    for key in ("implementation.results", "cluster.tls.ca_file", "cluster.tls.cert", "cluster.tls.key"):
        require_path(config, key, get_config_value(config, key))


def _validate_labels(config: Config) -> None:
    labels = [tree.label for tree in config.trees] + [sweep.name for sweep in config.sweeps]
    for label in labels if len(labels) > 1 else ():
        if labels.count(label) > 1 or "/" in label or label in ("", ".", ".."):
            problem = f'"{label}" cannot prefix test ids; in a config, give each source its own plain name'
            raise create_key_error(config, "trees" if config.trees else "sweeps", problem)


def _create_local_copies(config: Config) -> Config:
    changes: dict[str, Any] = {
        "trees": tuple(replace(tree, path=fetch_tree(tree.path)) for tree in config.trees)
    }
    changes |= {
        key: str(fetch_run(run)) for key in ("baseline", "failed_in") if (run := getattr(config, key))
    }
    if (settings := config.implementation) and settings.results:
        changes["implementation"] = replace(settings, results=fetch_tree(settings.results))
    elif settings and (url := settings.keep_outputs) and is_url(url):
        staging_directory = str(create_staging_directory(RemoteLocation(url)))
        changes |= {
            "implementation": replace(settings, keep_outputs=staging_directory),
            "keep_outputs_url": url,
        }
    return replace(config, **changes)


def _validate_implementation(config: Config, settings: ImplementationSettings) -> None:
    if not any(getattr(settings, key) for key in ADAPTER_KEYS):
        raise create_key_error(config, "implementation", f"give one of {', '.join(ADAPTER_KEYS)}")
    if len(set(settings.slots)) < len(settings.slots):
        raise create_key_error(config, "implementation.slots", "a slot is listed twice")
    if "{slot}" in (settings.command or "") and not settings.slots:
        raise create_key_error(config, "implementation.command", "uses {slot}, but no slots are given")
    try:
        re.compile(settings.error_pattern or "")
    except re.error as error:
        problem = f"not a regular expression: {error}"
        raise create_key_error(config, "implementation.error_pattern", problem) from None
    labels = [tree.label for tree in config.trees] + [sweep.name for sweep in config.sweeps]
    destinations = [("keep_outputs", label) for label in (labels if len(labels) > 1 else [""])]
    for tree, (key, prefix) in product(config.trees, [*destinations, ("keep_failures", "")]):
        directory = Path(getattr(settings, key) or "", prefix)
        if getattr(settings, key) and directory.resolve().is_relative_to(Path(tree.path).resolve()):
            problem = f"{directory} is inside the tree {redact_url(tree.path)}, which is read-only"
            raise create_key_error(config, f"implementation.{key}", problem)


def _normalize_names(config: Config) -> Config:
    for key in ("target.profiles", "target.extensions", "filters.operators", "filters.versions"):
        section, field = key.split(".")
        if names := get_config_value(config, key):
            # Imported on use: it loads numpy and every operator, which would delay the sandboxes' start.
            normalize_names = importlib.import_module("pipeline.names").normalize_names
            try:
                settings = replace(getattr(config, section), **{field: normalize_names(field, names)})
            except ValueError as error:
                raise create_key_error(config, key, str(error)) from None
            config = replace(config, **{section: settings})
    return config
