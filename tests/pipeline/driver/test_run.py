"""Undisturbed runs of the command."""

import json
import os
import pty
import re
import shutil
import subprocess
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import pytest

from pipeline.store import SCHEMA, load_run
from tests.pipeline.driver.harness import LENGTHS, wait_until

NO_PROXY = build_opener(ProxyHandler({}))
DETERMINISTIC_COLUMNS = [name for name in SCHEMA.names if not name.endswith("seconds") and name != "worker"]


def read_snapshot(tree):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in tree.rglob("*")}


def test_one_and_two_workers_give_the_same_rows_and_leave_the_tree_alone(workspace):
    before, tables = read_snapshot(workspace.suite), []
    for workers in (1, 2):
        workspace.out = workspace.directory / f"run-{workers}"
        workspace.run_driver("--workers", workers, faulty=False)
        assert workspace.get_non_passing() == dict.fromkeys(LENGTHS, "computed")
        assert sorted(file.name for file in workspace.out.iterdir()) == ["report.html", "results.parquet"]
        tables.append(load_run(workspace.out, DETERMINISTIC_COLUMNS).table)
    assert tables[0] == tables[1]
    assert read_snapshot(workspace.suite) == before
    assert not list((workspace.directory / "tmp").glob("tosa-sweep-*"))


def test_real_tests_pass_until_one_expected_value_is_changed(workspace, corpus):
    tree = shutil.copytree(corpus("five"), workspace.directory / "a tree é")
    assert "5 tests: 5 pass" in workspace.run_driver("--tree", tree, faulty=False)
    expected_file = next(tree.rglob("conv3d_*/Conformance-result-0.json"))
    tensor = json.loads(expected_file.read_text())
    tensor["data"][0][1][2][3][0] += 1
    expected_file.write_text(json.dumps(tensor))
    workspace.out = workspace.directory / "second"
    assert "4 pass, 1 fail" in workspace.run_driver("--tree", tree, faulty=False, code=1)
    (failure,) = [row for row in load_run(workspace.out).table.to_pylist() if row["status"] == "fail"]
    assert failure["worst_index"] == [0, 1, 2, 3, 0]


def test_a_failure_can_be_reproduced_rerun_alone_and_accepted_by_a_baseline(workspace):
    workspace.set_faults({7: "wrong"})
    workspace.run_driver(code=1)
    first, rows = workspace.out, workspace.read_rows()
    assert workspace.get_non_passing() == {7: "fail"}
    assert rows[8]["reproduce"] is None
    environment = {"PATH": os.defpath, "FAULTY": str(workspace.directory)}
    explained = subprocess.run(
        rows[7]["reproduce"], shell=True, env=environment, cwd="/", capture_output=True, text=True
    )
    assert (explained.returncode, explained.stderr) == (1, "")
    assert f"{rows[7]['test_id']}: fail" in explained.stdout

    workspace.out = workspace.directory / "again"
    workspace.run_driver("--failed-in", first, "--baseline", first)
    assert workspace.get_non_passing() == dict.fromkeys(LENGTHS, "not_run") | {7: "fail"}
    assert workspace.read_rows()[7]["baseline"] == "known"


def test_shards_run_every_test_once_between_them(workspace):
    ran, fingerprints = [], set()
    for shard in ("1/2", "2/2"):
        workspace.out = workspace.directory / shard[0]
        workspace.run_driver("--shard", shard, "--workers", 1)
        ran.append(set(LENGTHS) - workspace.get_non_passing().keys())
        assert set(workspace.get_non_passing().values()) == {"not_run"}
        fingerprints.add(load_run(workspace.out).info.suite_fingerprint)
    assert sorted([*ran[0], *ran[1]]) == list(LENGTHS)
    assert len(fingerprints) == 1


def test_a_tree_without_tests_is_an_error_and_leaves_no_run(workspace):
    assert "no test found in" in workspace.run_driver("--tree", workspace.directory / "tmp", code=2)
    assert not workspace.out.exists()


def test_a_default_run_listens_on_loopback_only_and_serves_both_dashboards(workspace):
    workspace.set_faults({20: "hang"})
    driver = workspace.start_driver(cluster_delay=0)
    workspace.wait_for_hang()
    wait_until(lambda: "Dask dashboard" in driver.log.read_text(), "the dashboard's address")
    live, dask = re.findall(r"http://127\.0\.0\.1:\S+", driver.log.read_text())
    assert b"tosa" in NO_PROXY.open(live, timeout=60).read()
    assert b"bokeh" in NO_PROXY.open(dask, timeout=60).read()
    for url in (
        live,
        dask,
        dask.replace("/status", "/json/identity.json"),
        dask.replace("status", "sitemap.json"),
    ):
        for header in ({"Host": "other.invalid"}, {"Origin": "http://other.invalid"}):
            with pytest.raises(HTTPError, match="403"):
                NO_PROXY.open(Request(url, headers=header), timeout=60)
    processes = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
    sockets = [connection for process in processes for connection in process.net_connections("inet")]
    assert sum(connection.status == psutil.CONN_LISTEN for connection in sockets) >= 2
    assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}


def test_a_short_run_does_not_import_dask(workspace):
    output = workspace.run_driver(cluster_delay=600, environment={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "pipeline.driver.dispatcher" in output
    assert not re.search(r"\| +(dask|distributed|pandas)\b.*\.", output)


def test_a_run_moves_to_the_local_cluster_whatever_the_users_dask_settings(workspace):
    workspace.set_faults({"*": "slow wait_for_dashboard"})
    environment = {
        "DASK_DISTRIBUTED__WORKER__LIFETIME__DURATION": "100ms",
        "DASK_DISTRIBUTED__DASHBOARD__LINK": "{UNSET_VARIABLE}/proxy/{port}",
    }
    workspace.run_driver("--slot", "a", cluster_delay=0, environment=environment)
    assert workspace.get_non_passing() == {}


def test_a_terminal_gets_a_bar_with_counts_and_time_left(workspace):
    workspace.set_faults({"*": "slow"})
    screen, terminal = pty.openpty()
    options = {
        "stderr": terminal,
        "stdout": subprocess.DEVNULL,
        "environment": {"TERM": "xterm", "COLUMNS": "100"},
    }
    driver = workspace.start_driver("--workers", 1, **options)
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError, match="Input/output"), os.fdopen(screen, "rb", 0) as reader:
        while True:
            shown += reader.read(4096)
    assert driver.wait(60) == 0
    assert re.search(r"━.*/40 tests  \d+ pass  0:00:\d\d left", shown.decode())
