import hashlib
import json
import shlex
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from pipeline.cli import main
from pipeline.config import load_config
from pipeline.driver.run_info import create_run_info
from pipeline.flags import Reproducer
from pipeline.masking import mask_settings
from workers.job import TreeCase

EXPORT = Path(__file__).parent / "format_1" / "export"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("sim {desc} --verbose", "sim {desc} --verbose"),
        ("sim --token=hunter2 --password hunter2", "sim --token=*** --password ***"),
        ("sim -p hunter2 -phunter2 hunter2 aHVudGVyMg==", "sim -p *** -p*** *** ***"),
        ("env KEY=hunter2 sim", "env KEY=*** ***"),
        ("KEY=hunter2 sim", "KEY=*** ***"),
        ("sh -c 'curl -u me:hunter2 {desc}'", "sh -c ***"),
    ],
)
def test_metadata_masks_every_argument_value(command, expected):
    settings = create_run_info(load_config(command=command)).config
    assert settings["implementation"]["command"] == expected
    assert mask_settings(settings) == settings


def test_metadata_holds_no_module_argument_and_no_scheduler_address():
    config = load_config(sut_module="sut", sut_args=["sut:hunter2"], scheduler="tcp://me:hunter2@127.0.0.1:1")
    assert "hunter2" not in repr(create_run_info(config))


def test_the_reproducing_command_redacts_secrets_and_keeps_other_arguments():
    case = TreeCase("t", "/tree/t", "/tree")
    command = Reproducer(load_config(command="sim --token=hunter2 --mode fast")).format_command(case)
    assert shlex.split(shlex.split(command)[-1]) == ["sim", "--token=***", "--mode", "fast"]
    command = Reproducer(load_config(sut_module="sut", sut_args=["--password", "hunter2"])).format_command(
        case
    )
    assert shlex.split(command)[-3:] == ["--sut-module-args=--password", "--sut-module-args", "***"]


def test_no_output_of_a_run_holds_a_secret_or_its_hash(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    kept = EXPORT.parent / "kept"
    Path("sim.sh").write_text(
        f'echo "$@ $BOARD_CODE" >&2; case $2 in clamp*) exit 9;; esac; cp {shlex.quote(str(kept))}/$2/*.npy .'
    )
    Path("night.yaml").write_text(json.dumps({"implementation": {"environment": {"BOARD_CODE": "x4821x"}}}))
    flags = ["--config", "night.yaml", "--tree", str(EXPORT), "--kind", "positive", "--workers", "1"]
    assert main([*flags, "--out", "run", "--command", "sh sim.sh --token=hunter2 {test_id}"]) == 1
    assert main(["report", "run", "--junit", "junit.xml", "--markdown", "summary.md"]) == 1
    assert sorted(path.name for path in Path("run").iterdir()) == ["report.html", "results.parquet"]
    table = pq.read_table("run/results.parquet")
    assert table["status"].to_pylist().count("crashed") == 1
    outputs = [str(table.to_pylist()), str(table.schema.metadata), *capsys.readouterr()]
    outputs += [Path(name).read_text() for name in ("run/report.html", "junit.xml", "summary.md")]
    for secret in ("hunter2", "x4821x", hashlib.sha256(b"x4821x").hexdigest()[:8]):
        assert [output for output in outputs if secret in output] == []
