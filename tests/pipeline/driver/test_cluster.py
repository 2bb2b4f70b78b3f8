"""Clusters of `dask scheduler` and `dask worker` processes."""

import os
import shutil
import signal
import subprocess

import psutil
import pytest
from distributed import Client

from tests.pipeline.driver.harness import CHECKOUT, has_exited, wait_until

SHORT_SILENCE = {"cluster": {"silence": 9}}


def get_worker_process(runner):
    return next(parent for parent in psutil.Process(runner).parents() if "dask" in parent.cmdline())


def test_workers_may_die_and_join_and_the_cluster_outlives_the_run(workspace):
    workspace.set_faults({20: "once hang", 7: "wrong"})
    workspace.start_scheduler()
    (first,) = workspace.start_workers("first")
    driver = workspace.start_driver("--scheduler", workspace.address, "--slot", "board")
    workspace.wait_for_hang()
    first.kill()
    workspace.wait_for_cleanup()
    (second,) = workspace.start_workers("second")
    assert "first is gone" in workspace.wait_for_exit(driver, 1)
    assert workspace.get_non_passing() == {7: "fail"}
    assert workspace.read_rows()[20]["worker"].endswith("/second")
    assert (workspace.scheduler_process.poll(), second.poll()) == (None, None)
    wait_until(lambda: not psutil.Process(second.pid).children(), "the worker's sandbox to end", 10)


def test_a_test_that_kills_its_workers_is_the_only_one_that_crashes(workspace):
    workspace.set_faults({20: "kill_worker", "*": "slow"})
    flags = workspace.start_scheduler()
    workspace.start_workers("a", "b", "c", "d", threads=2)
    workspace.run_driver(*flags, code=1)
    assert workspace.get_non_passing() == {20: "crashed"}
    assert workspace.read_rows()[20]["rule"] == "worker_lost"


def test_a_frozen_worker_loses_its_shard(workspace):
    workspace.set_faults({20: "once hang"})
    flags = workspace.start_scheduler()
    workspace.start_workers("a", "b")
    driver = workspace.start_driver(*flags, config=SHORT_SILENCE)
    frozen = get_worker_process(workspace.wait_for_hang()[0])
    frozen.suspend()
    workspace.wait_for_exit(driver, 0)
    assert workspace.get_non_passing() == {}
    frozen.resume()
    workspace.wait_for_cleanup()


def test_the_slot_of_a_frozen_worker_is_reassigned_only_after_its_test_was_killed(workspace):
    workspace.set_faults({20: "once hang"})
    flags = workspace.start_scheduler()
    workspace.start_workers("a", "b")
    driver = workspace.start_driver(*flags, "--slot", "board", config=SHORT_SILENCE)
    runner, daemon, _ = workspace.wait_for_hang()
    get_worker_process(runner).suspend()
    workspace.take_calls()
    wait_until((workspace.directory / "calls").exists, "the other worker to use the slot")
    assert has_exited(runner) and has_exited(daemon)
    workspace.wait_for_exit(driver, 0)
    assert workspace.get_non_passing() == {}


def test_a_killed_driver_frees_the_workers_and_a_lost_scheduler_stops_the_run(workspace):
    workspace.set_faults({20: "hang"})
    flags = workspace.start_scheduler()
    (worker,) = workspace.start_workers("a")
    driver = workspace.start_driver(*flags)
    wait_until(workspace.read_rows, "rows")
    workspace.wait_for_hang()
    driver.kill()
    workspace.wait_for_cleanup()
    assert not has_exited(worker.pid)

    (workspace.directory / "hanging").unlink()
    driver = workspace.start_driver(*flags, "--resume", config=SHORT_SILENCE)
    workspace.wait_for_hang()
    workspace.scheduler_process.send_signal(signal.SIGKILL)
    assert "the scheduler was lost" in workspace.wait_for_exit(driver, 1)

    workspace.set_faults({})
    workspace.run_driver("--resume")
    assert workspace.get_non_passing() == {}


def close_driver_stream(workspace):
    def abort_streams(dask_scheduler):
        for client_id, stream in dask_scheduler.client_comms.items():
            if "tosa-sweep" in client_id:
                stream.comm.abort()

    with Client(workspace.address, set_as_default=False) as client:
        client.run_on_scheduler(abort_streams)


@pytest.mark.parametrize("slot_flags", [(), ("--slot", "board")])
def test_a_dropped_connection_to_a_live_scheduler_costs_no_test(workspace, slot_flags):
    workspace.set_faults({20: "hang", 7: "wrong"})
    flags = workspace.start_scheduler()
    workspace.start_workers("a")
    driver = workspace.start_driver(*flags, *slot_flags)
    for is_last in (False, False, True):  # as many lost workers would make the test `crashed`
        runner, daemon, _ = workspace.wait_for_hang()
        (workspace.directory / "hanging").unlink()
        workspace.set_faults({7: "wrong"} if is_last else {20: "hang", 7: "wrong"})
        close_driver_stream(workspace)
        wait_until(lambda pids=(runner, daemon): all(map(has_exited, pids)), "the hung test to be killed")
    output = workspace.wait_for_exit(driver, 1)
    assert (output.count("reconnecting"), "is gone" in output) == (3, False)
    assert workspace.get_non_passing() == {7: "fail"}
    assert {row["attempts"] for row in workspace.read_rows().values()} == {1}


def test_connections_that_drop_before_any_task_finishes_stop_the_run(workspace):
    workspace.set_faults({2: "hang"})  # the probe
    flags = workspace.start_scheduler()
    workspace.start_workers("a")
    driver = workspace.start_driver(*flags)
    for _ in range(6):
        workspace.wait_for_hang()
        (workspace.directory / "hanging").unlink()
        close_driver_stream(workspace)
    assert "the scheduler was lost 6 times in a row" in workspace.wait_for_exit(driver, 1)


def test_workers_with_other_code_are_named(workspace):
    for package in ("pipeline", "workers"):
        shutil.copytree(CHECKOUT / package, workspace.directory / "stale" / package)
    with (workspace.directory / "stale/workers/runner/verify.py").open("a") as file:
        file.write("# edited\n")
    (workspace.directory / "foreign/pipeline").mkdir(parents=True)
    (workspace.directory / "foreign/pipeline/__init__.py").touch()
    flags = workspace.start_scheduler()
    workspace.start_workers("good")
    for name in ("stale", "foreign"):
        workspace.start_workers(name, environment={"PYTHONPATH": str(workspace.directory / name)})
    lines = workspace.run_driver(*flags, code=2).splitlines()
    assert not any("/good" in line for line in lines)
    for name, cause in [("/stale", "has other code"), ("", "does not have this")]:
        assert sum(name in line and cause in line for line in lines) == 1, lines
    assert not (workspace.directory / "calls").exists()


def test_a_worker_runs_only_what_fits_its_own_memory_limit(workspace):
    workspace.set_faults({"*": "exclusive"})
    flags = workspace.start_scheduler()
    # Every test is estimated at 6.4 MB or more. Dask itself must not act on the limit.
    environment = {
        f"DASK_DISTRIBUTED__WORKER__MEMORY__{name}": "False" for name in ("PAUSE", "SPILL", "TARGET")
    }
    workspace.start_workers("a", threads=2, flags=["--memory-limit", "10MB"], environment=environment)
    link = {"DASK_DISTRIBUTED__DASHBOARD__LINK": "{UNSET_VARIABLE}/proxy/{port}"}
    assert "Dask dashboard: http://127.0.0.1:" in workspace.run_driver(*flags, environment=link)
    assert workspace.get_non_passing() == {}


CLUSTER_RUN = """
import pathlib, sys, threading, time
from distributed import LocalCluster
from pipeline import api

def release_with_two_workers():
    while len(cluster.scheduler.workers) < 2:
        time.sleep(0.05)
    pathlib.Path("released").touch()

if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options["scheduler_kwargs"] = {"dashboard": False}
    with LocalCluster(n_workers=0, threads_per_worker=1, security=True, **options) as cluster:
        cluster.adapt(minimum=0, maximum=2, interval="200ms")
        threading.Thread(target=release_with_two_workers, daemon=True).start()
        address = cluster.scheduler_address
        api.run(trees=sys.argv[1], out=sys.argv[2], callable="faulty:add", scheduler=address)
        while cluster.scheduler.workers:
            time.sleep(0.05)
"""


def test_an_adaptive_cluster_with_temporary_credentials_grows_from_zero_and_shrinks_back(workspace):
    workspace.set_faults({7: "wait_for_release wrong", "*": "wait_for_release"})  # so it must grow
    (workspace.directory / "cluster_run.py").write_text(CLUSTER_RUN)
    script = workspace.start_python("cluster_run.py", workspace.suite, workspace.out)
    assert script.wait(180) == 0, script.log.read_text()
    assert workspace.get_non_passing() == {7: "fail"}


def test_a_scheduler_that_is_absent_or_has_no_workers_is_reported(workspace):
    quick = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
    assert "does not exist" in workspace.run_driver(
        "--scheduler-file", "absent.json", environment=quick, code=2
    )
    assert "waited 1 s" in workspace.run_driver(
        *workspace.start_scheduler(), config={"cluster": {"wait": 1}}, code=1
    )


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_cluster_with_tls_takes_the_configs_certificate(workspace):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    subprocess.run(request.split(), cwd=workspace.directory, check=True, capture_output=True)
    tls = ["--protocol", "tls", "--tls-ca-file", "cert.pem", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]
    workspace.start_scheduler(*tls)
    workspace.start_workers("a", flags=tls)
    assert "cannot reach the scheduler" in workspace.run_driver("--scheduler", workspace.address, code=2)
    files = {"ca_file": "cert.pem", "cert": "cert.pem", "key": "key.pem"}
    workspace.run_driver("--scheduler", workspace.address, config={"cluster": {"tls": files}})
    assert workspace.get_non_passing() == {}


@pytest.fixture
def network():
    """Namespaces `head`, `one` and `two` on a bridge, with no way out, and a command prefix for each."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("network namespaces need root and the ip command")
    names = {host: f"tosa-sweep-{os.getpid()}-{host}" for host in ("head", "one", "two")}
    created = []

    def run_ip(host, words):
        subprocess.run(["ip", "-n", names[host], *words.split()], check=True)

    try:
        for name in names.values():
            if (adding := subprocess.run(["ip", "netns", "add", name], capture_output=True)).returncode:
                pytest.skip(f"cannot make a network namespace: {adding.stderr.decode()}")
            created.append(name)
        run_ip("head", "link add switch type bridge")
        for number, host in enumerate(names, start=1):
            device = "switch" if host == "head" else "wire"
            if host != "head":
                run_ip("head", f"link add to-{host} type veth peer name wire netns {names[host]}")
                run_ip("head", f"link set to-{host} master switch up")
            run_ip(host, f"address add 192.0.2.{number}/24 dev {device}")
            run_ip(host, f"link set {device} up")
            run_ip(host, "link set lo up")
        yield run_ip, {host: ["ip", "netns", "exec", name] for host, name in names.items()}
    finally:
        for name in created:
            subprocess.run(["ip", "netns", "delete", name], check=True)


def test_a_worker_that_is_cut_off_from_the_network_loses_no_test(network, workspace):
    run_ip, prefixes = network
    workspace.set_faults({20: "once hang", 7: "wrong", "*": "slow"})
    flags = workspace.start_scheduler(host="192.0.2.1", prefix=prefixes["head"])
    hosts = {}
    for host, address in (("one", "192.0.2.2"), ("two", "192.0.2.3")):
        hosts[workspace.start_workers(host, host=address, prefix=prefixes[host])[0].pid] = host
    driver = workspace.start_driver(*flags, config=SHORT_SILENCE, prefix=prefixes["head"])
    cut_off = hosts[get_worker_process(workspace.wait_for_hang()[0]).pid]
    run_ip("head", f"link set to-{cut_off} down")
    assert f"{cut_off} is gone" in workspace.wait_for_exit(driver, 1)
    assert workspace.get_non_passing() == {7: "fail"}
    assert not workspace.read_rows()[20]["worker"].endswith(cut_off)
