import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import fsspec
import pyarrow.parquet as pq
import pytest

from pipeline import api
from pipeline.cli import main
from pipeline.config import load_config
from pipeline.driver.remote_run_directory import open_remote_run_directory
from pipeline.errors import RunStopped, UsageError
from pipeline.storage import lease, remote
from pipeline.storage.local_copies import fetch_tree
from pipeline.storage.remote import RemoteLocation
from pipeline.store import SCHEMA, RunInfo, load_run
from workers.result import Result, Status

CHECKOUT = Path(__file__).parents[3]
FIXTURES = CHECKOUT / "tests" / "pipeline" / "format_1"
ADD_TEST = "add/add/add_i32_4_0"
STABLE_COLUMNS = [name for name in SCHEMA.names if not name.endswith(("seconds", "worker", "reproduce"))]
# Copies the kept outputs. It blocks on RESCALE while the file $BLOCKER exists, and crashes on ADD with $2.
WRAPPER = f"""
case $1 in rescale*) while [ -e "$BLOCKER" ]; do sleep 0.1; done;; add*) [ -z "$2" ] || exit 9;; esac
cd {shlex.quote(str(FIXTURES / "kept"))}/$1 || exit 9
cp *.npy "$OLDPWD"
exit $(cat return_code)
"""


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.2)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.5)


@pytest.fixture(params=["s3", "memory"])
def base_url(request, tmp_path):
    """An object store, and a file system that has directories and no conditional writes."""
    return request.getfixturevalue("s3").url if request.param == "s3" else f"memory://{tmp_path.name}"


def upload_directory(directory, url):
    filesystem, path = fsspec.url_to_fs(url)
    filesystem.put(f"{directory}/", path, recursive=True)
    return url


def create_command(*arguments):
    Path("wrapper.sh").write_text(WRAPPER)
    return shlex.join(["sh", "wrapper.sh", "{test_id}", *map(str, arguments)])


def create_rows(*test_ids):
    return [Result(test_id=test_id, status=Status.PASS) for test_id in test_ids]


def test_a_killed_run_resumes_to_the_local_rows_while_requests_fail(s3, tmp_path, monkeypatch):
    command = create_command()
    local = api.run(trees=FIXTURES / "export", command=command, workers=1, out="local")
    flags = ["--tree", upload_directory(FIXTURES / "export", f"{s3.url}/tree"), "--command", command]
    flags += ["--out", f"{s3.url}/run", "--keep-outputs", f"{s3.url}/kept", "--workers", "2", "--resume"]
    s3.injector.failure_rate = 0.05
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    monkeypatch.setitem(fsspec.config.conf["s3"], "config_kwargs", {"retries": {"total_max_attempts": 1}})
    (blocker := tmp_path / "blocker").touch()
    monkeypatch.setenv("BLOCKER", str(blocker))
    with subprocess.Popen([sys.executable, "-m", "pipeline", *flags]) as driver:
        try:
            deadline = time.monotonic() + 120
            while not any(
                path.endswith("1.parquet") for path in RemoteLocation(f"{s3.url}/run").list_files()
            ):
                assert driver.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
        finally:
            driver.kill()
    blocker.unlink()
    assert 0 < load_run(f"{s3.url}/run").table.num_rows < 8
    shutil.rmtree("cache")  # as on another machine
    assert main(flags) == 0
    resumed = api.load(f"{s3.url}/run")
    assert resumed.table.select(STABLE_COLUMNS) == local.table.select(STABLE_COLUMNS)
    assert resumed.info.suite_fingerprint == local.info.suite_fingerprint
    assert resumed.info.config["trees"][0]["path"] == f"{s3.url}/tree"
    assert sorted(RemoteLocation(f"{s3.url}/run").list_files()) == ["report.html", "results.parquet"]
    replayed = api.run(trees=f"{s3.url}/tree", results=f"{s3.url}/kept", workers=1, out="replayed")
    assert replayed.table["status"].to_pylist() == ["pass"] * 8
    assert s3.injector.failure_count > 0


def test_a_crash_removes_the_kept_outputs_of_an_earlier_run(s3, capsys):
    tree, kept = upload_directory(FIXTURES / "export", f"{s3.url}/tree"), f"{s3.url}/kept"
    before = RemoteLocation(upload_directory(FIXTURES / "kept", kept)).list_files().keys()
    settings = {"trees": tree, "command": create_command("crash"), "workers": 1, "out": "run"}
    with pytest.raises(UsageError, match="is not a kept output"):
        api.run(
            **settings | {"trees": FIXTURES / "export"},
            keep_outputs=upload_directory(FIXTURES / "export/add", f"{s3.url}/other"),
        )
    run = api.run(**settings, keep_outputs=kept, kind="positive")
    assert before - RemoteLocation(kept).list_files().keys() == {
        f"{ADD_TEST}/result-0.npy",
        f"{ADD_TEST}/return_code",
    }
    (reproduce,) = run.table["reproduce"].drop_null().to_pylist()
    assert f"explain {ADD_TEST} --tree {tree} " in reproduce
    assert main(shlex.split(reproduce.partition(" -m pipeline ")[2])) == 1
    assert f"{ADD_TEST}: crashed" in capsys.readouterr().out


def test_every_run_argument_takes_a_url(base_url, capsys):
    Path("files/old").mkdir(parents=True)
    shutil.copy(FIXTURES / "passing.parquet", "files/old/results.parquet")
    shutil.copy(FIXTURES / "failing.parquet", "files/new.parquet")
    Path("files/known.txt").write_text(ADD_TEST)
    upload_directory("files", base_url)
    old, new, known = (f"{base_url}/{name}" for name in ("old/", "new.parquet", "known.txt"))
    assert main(["diff", old, new]) == 1
    assert main(["report", new, "--baseline", known, "--out", f"{base_url}/copy"]) == 0
    assert main(["report", new, "--out", f"{base_url}/copy"]) == 2
    assert main(["history", old, f"{base_url}/copy"]) == main(["history", base_url])
    assert capsys.readouterr().out.count("2 runs") >= 2
    assert main(["report", f"{base_url}/missing"]) == 2
    assert f"{base_url}/missing: does not exist" in capsys.readouterr().err
    assert api.load(f"{base_url}/copy").info.baseline == known
    assert (api.exit_code(new), api.exit_code(new, baseline=new)) == (1, 0)
    assert pq.read_table(load_config(failed_in=new).failed_in).num_rows == 8


def test_only_changed_files_are_downloaded_again(s3):
    tree = upload_directory(FIXTURES / "export" / "add", f"{s3.url}/tree")
    first = fetch_tree(tree)
    s3.filesystem.pipe_file(f"{tree}/add/add_i32_4_0/input-0.npy", bytes(144))  # the same size
    s3.filesystem.rm_file(f"{tree}/add/add_i32_4_0/input-1.npy")
    s3.injector.reset()
    second = fetch_tree(tree)
    assert fetch_tree(f"{tree}/") == second
    downloads = [path for method, path in s3.injector.requests if method == "GET" and "/add/" in path]
    assert [Path(path).name for path in downloads] == ["input-0.npy"]
    assert [len(list(Path(copy).glob("*/*/*"))) for copy in (first, second)] == [4, 3]
    assert Path(second, "add/add_i32_4_0/input-0.npy").read_bytes() == bytes(144)
    assert Path(first, "add/add_i32_4_0/input-0.npy").read_bytes() != bytes(144)


def test_an_archive_at_a_url_is_a_tree(base_url):
    archive = Path(shutil.make_archive("suite", "gztar", FIXTURES / "export"))
    RemoteLocation(base_url).write_bytes(archive.name, archive.read_bytes())
    (tree,) = load_config(trees=f"{base_url}/suite.tar.gz").trees
    assert (tree.label, len(list(Path(tree.path).rglob("desc.json")))) == ("suite", 8)


def test_a_file_url_is_a_local_path(tmp_path):
    assert load_config(out=f"file://{tmp_path}/run").out == str(tmp_path / "run")


def test_an_object_key_cannot_leave_the_local_copy():
    fsspec.filesystem("memory").pipe_file("/escape/tree/../outside", b"1")
    with pytest.raises(UsageError, match="leads out of its directory"):
        fetch_tree("memory://escape/tree")


def test_a_second_run_cannot_share_the_directory(base_url, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 120)
    url = f"{base_url}/run"
    with open_remote_run_directory(url, resume=False) as directory:
        directory.add_part(RunInfo(), create_rows("a"))
        with pytest.raises(UsageError, match="another run is writing"), open_remote_run_directory(url, True):
            pass
    with pytest.raises(UsageError, match="never overwritten"), open_remote_run_directory(url, resume=False):
        pass
    assert load_run(url).table["test_id"].to_pylist() == ["a"]


@pytest.mark.parametrize("is_lease_checked", [True, False])
def test_a_suspended_run_cannot_write_after_a_takeover(base_url, monkeypatch, is_lease_checked):
    url = f"{base_url}/run"
    monkeypatch.setattr(lease.Lease, "_renew_until_released", lambda _: None)
    if not is_lease_checked:  # as when the takeover falls between the check and the write
        monkeypatch.setattr(lease.Lease, "require_held", lambda _: None)
    with open_remote_run_directory(url, resume=False) as suspended:
        suspended.add_part(RunInfo(), create_rows("a"))
        with open_remote_run_directory(url, resume=True) as successor:
            successor.add_part(RunInfo(), create_rows("b"))
            for _ in range(2):
                with pytest.raises(RunStopped, match="another run"):
                    suspended.add_part(RunInfo(), create_rows("stale"))
            successor.merge(RunInfo(complete=True))
    assert load_run(url).table["test_id"].to_pylist() == ["a", "b"]


def test_credentials_in_a_url_reach_no_output(monkeypatch, capsys):
    class AuthenticatedFileSystem(fsspec.get_filesystem_class("memory")):
        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.rpartition("@")[2])

    fsspec.register_implementation("vault", AuthenticatedFileSystem, clobber=True)
    upload_directory(FIXTURES / "export", "memory://secured/tree")
    upload_directory(FIXTURES / "kept" / "add", "memory://secured/results/add")
    RemoteLocation("memory://secured").write_bytes("old.parquet", (FIXTURES / "failing.parquet").read_bytes())
    names = {"tree": "tree", "results": "results", "baseline": "old.parquet", "out": "run"}
    flags = [f"--{flag}=vault://me:hunter2@secured/{name}" for flag, name in names.items()]
    assert main([*flags, "--workers", "1"]) == 1
    run = load_run("memory://secured/run")
    assert run.info.config["implementation"]["results"] == "vault://***@secured/results"

    def fail(*_, **__):
        raise ConnectionError("login me:hunter2 failed for vault://me:hunter2@secured")

    monkeypatch.setattr(AuthenticatedFileSystem, "info", fail)
    monkeypatch.setattr(remote, "RETRY_DELAYS", (0,))
    assert main(flags) == 2
    outputs = [*capsys.readouterr(), repr(run.info), str(run.table.to_pylist())]
    outputs += [str(RemoteLocation("memory://secured/run").read_bytes("report.html"))]
    outputs += [path.read_text() for path in Path("cache").rglob("index.json")]
    assert "login *** failed" in outputs[1]
    assert [output for output in outputs if "hunter2" in output] == []
