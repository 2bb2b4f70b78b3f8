import shlex

import pytest

from pipeline.config import load_config, parse_shard
from pipeline.errors import UsageError
from workers.job import Slot
from workers.result import Outcome

CANONICAL = """\
trees:
  - path: suite
filters:
  versions: ["0.80"]
tolerance:
  absolute: 0.0001
timeout: 20
"""


@pytest.fixture
def load_text(tmp_path):
    (tmp_path / "suite").mkdir()

    def load_text(text, **overrides):
        (tmp_path / "night.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config(tmp_path / "night.yaml", **overrides)

    return load_text


@pytest.mark.parametrize(
    "contents",
    [
        CANONICAL.replace("\n", "\r\n"),
        b"\xef\xbb\xbf" + CANONICAL.encode(),
        CANONICAL.encode("utf-16"),
        "# a comment\n---\n" + CANONICAL + "...\n",
        "timeout: 20.0\ntolerance: {absolute: 1e-4}\nfilters: {versions: 0.80}\ntrees: suite\n",
        '{"trees": ["./suite/",], filters: {versions: [0.80]}, tolerance: {absolute: 1E-4}, timeout: 020}',
        CANONICAL + "target:\nsweeps:\nbaseline:\n",
    ],
)
def test_a_config_in_any_encoding_or_syntax_equals_the_canonical_one(load_text, contents):
    config = load_text(contents)
    assert config == load_text(CANONICAL)
    assert (config.filters.versions, config.tolerance.absolute, config.timeout) == (("0.80",), 1e-4, 20)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("timout: 3", 'night.yaml:1: unknown key "timout"; did you mean "timeout"?'),
        ("\ncluster:\n  worker: 3", 'night.yaml:3: cluster: unknown key "worker"; did you mean "workers"?'),
        ("file: x", 'unknown key "file"'),
        ("timeout: soon", 'night.yaml:1: timeout: expected a number, but got "soon"'),
        ("timeout: 1:30", 'timeout: expected a number, but got "1:30"'),
        ("timeout: 0", "night.yaml: timeout: expected a number of seconds above 0"),
        ("timeout: nan", "timeout: expected a number of seconds above 0"),
        ("timeout: 1\ntimeout: 2", 'night.yaml:2: the key "timeout" is given twice'),
        ("cluster: {workers: 0}", "`cluster.workers`"),
        ("cluster: {workers: 2, scheduler: 'tcp://a:1'}", "give only one of workers and scheduler"),
        ("filters: {kind: negativ}", 'did you mean "negative"?'),
        ("target: [PRO-INT]", "target: expected a mapping, but got a list"),
        ("target: {profiles: [PRO_INT]}", 'target.profiles: unknown name "PRO_INT"; did you mean "PRO-INT"?'),
        ("target: {extensions: [EXT-INT61]}", 'did you mean "EXT-INT'),
        ("filters: {operators: [CONV2]}", 'filters.operators: unknown name "CONV2"; did you mean "CONV2D"?'),
        ("filters: {versions: [0.8]}", 'filters.versions: "0.8" is not a TOSA version'),
        ("trees: [{name: a}]", 'trees[0]: the key "path" is missing'),
        ("trees: [suit]", '/suit does not exist; did you mean "suite"?'),
        ("trees: [suite, suite]", '"suite" cannot prefix test ids'),
        ("trees: ['']", "the path is empty"),
        ("trees:\n\t- suite", "night.yaml:2: not valid YAML"),
        ("trees:\n\t- suite", "replace the tab in line 2 with spaces"),
        ("trees:\xa0suite\ntimeout: 1", "replace the no-break space in line 1 with spaces"),
        ("a: 1\n---\nb: 2", "not valid YAML"),
        ("name: caf\xe9".encode("latin-1"), "not UTF-8 text"),
        ("# nothing", "the file is empty"),
        ("shard: 0/4", "shard: expected I/N with I from 1 to N"),
        ("implementation:\n  # command: sim\n", "night.yaml: implementation: give one of results"),
        ("implementation:\n  # command: sim\ntrees: suite", "implementation: give one of results"),
        ("cluster:\n  tls:\n  # ca_file: ca.pem", 'cluster.tls: the key "ca_file" is missing'),
        ("implementation: {callable: 'a:b', pickled_callable: AAAA}", 'unknown key "pickled_callable"'),
        ("implementation: {name: npu}", "give one of results, command, callable, sut_module"),
        ("implementation: {results: suite, command: x}", "give only one of results and command"),
        ("implementation: {command: 'sim {slot}'}", "uses {slot}, but no slots are given"),
        ("implementation: {command: sim, slots: [a, a]}", "a slot is listed twice"),
        ("implementation: {command: sim 'x}", "No closing quotation"),
        ("implementation: {command: sim, error_pattern: '('}", "not a regular expression"),
        ("trees: suite\nimplementation: {command: sim, keep_outputs: suite/out}", "which is read-only"),
    ],
)
def test_an_invalid_config_is_rejected_with_its_location_and_cause(load_text, text, message):
    with pytest.raises(UsageError) as error:
        load_text(text)
    assert message in str(error.value)


def test_a_string_field_keeps_what_yaml_would_parse_as_a_number_or_a_boolean(load_text):
    settings = load_text(
        "implementation: {command: sim, name: no, build: 1.10, slots: [007], exit_codes: {3: error}}"
    )
    settings = settings.implementation
    assert (settings.name, settings.build, settings.slots) == ("no", "1.10", (Slot(name="007"),))
    assert settings.exit_codes == {3: Outcome.ERROR}


def test_names_are_read_in_any_case(load_text):
    config = load_text("target: {profiles: pro-int, extensions: [], level: 8k}", operators=["conv2d"])
    assert (config.target.profiles, config.target.extensions) == (("PRO-INT",), ())
    assert (config.target.level, config.filters.operators) == ("8K", ("CONV2D",))


def test_paths_in_a_file_are_relative_to_it_and_those_in_flags_to_the_current_directory(
    load_text, tmp_path, monkeypatch
):
    (tmp_path / "elsewhere" / "outputs").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "elsewhere")
    config = load_text(CANONICAL + "baseline: known.txt", results="outputs")
    assert (config.trees[0].path, config.baseline) == (str(tmp_path / "suite"), str(tmp_path / "known.txt"))
    assert config.implementation.results == str(tmp_path / "elsewhere" / "outputs")


def test_a_command_finds_its_own_files_but_takes_the_tests_from_its_scratch_directory(load_text, tmp_path):
    for name in ("my sim.py", "python", "desc.json"):
        (tmp_path / name).touch()
    config = load_text("implementation: {command: python 'my sim.py' desc.json}")
    assert shlex.split(config.implementation.command) == ["python", str(tmp_path / "my sim.py"), "desc.json"]


def test_flags_replace_the_files_sources_implementation_and_cluster(load_text, tmp_path):
    text = """
        sweeps: [{name: s, grids: [{operators: ADD}]}]
        implementation: {command: sim, name: npu}
        cluster: {scheduler: 'tcp://127.0.0.1:1'}
    """
    config = load_text(text, trees=[tmp_path / "suite"], results=tmp_path, workers=1, shard="2/3")
    assert (len(config.trees), config.sweeps, parse_shard(config)) == (1, (), (2, 3))
    assert (config.implementation.command, config.implementation.name) == (None, "npu")
    assert config.cluster.is_local


def test_a_shipped_config_is_found_by_name_unless_the_current_directory_has_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config("full.yaml").sweeps
    with pytest.raises(UsageError, match=r'no such config; did you mean "full\.yaml"'):
        load_config("ful.yaml")
    (tmp_path / "full.yaml").write_text("retries: 2")
    assert load_config("full.yaml").retries == 2


def test_a_flag_completes_an_empty_implementation_section(load_text):
    assert load_text("implementation:\n  # command: old", command="sim").implementation.command == "sim"
    assert load_text("implementation: null").implementation is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"file": ""}, "config: the path is empty"),
        ({"command": ""}, "implementation: give one of"),
        ({"trees": 3}, "trees: a value of type int is not supported"),
        ({"command": print}, "command: a value of type builtin_function_or_method is not supported"),
        ({"out": 3}, "`out`"),
    ],
)
def test_an_empty_or_mistyped_override_is_a_usage_error(arguments, message):
    with pytest.raises(UsageError, match=message):
        load_config(**arguments)


@pytest.mark.parametrize(
    "text",
    ["implementation: {command: sim --token=hunter2 'x}", "implementation: {environment: PIN=hunter2}"],
)
def test_a_config_error_does_not_quote_a_secret(load_text, text):
    with pytest.raises(UsageError) as error:
        load_text(text)
    assert "hunter2" not in str(error.value)
