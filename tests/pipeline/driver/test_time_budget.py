import signal

import pytest

from pipeline.config import load_config, parse_time_budget
from pipeline.errors import UsageError
from pipeline.store import load_run
from tests.pipeline.driver.harness import wait_until


def count_rows(workspace):
    return load_run(workspace.out).table.num_rows if any(workspace.out.glob("parts/*.parquet")) else 0


def test_a_resumed_run_spends_only_the_rest_of_its_budget(workspace):
    arguments = (
        "-m",
        "pipeline",
        "--config",
        "fuzz.yaml",
        "--out",
        workspace.out,
        "--workers",
        1,
        "--time-budget",
    )
    driver = workspace.start_python(
        *arguments, "1h", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_until(lambda: count_rows(workspace) > 20, "rows")
    driver.send_signal(signal.SIGINT)
    workspace.wait_for_exit(driver, 130)
    interrupted = load_run(workspace.out).info
    assert not interrupted.complete
    assert interrupted.suite_size < 3000  # discovery does not run ahead

    # This budget is spent already, so the run finishes the graphs that were waiting, and starts no others.
    workspace.wait_for_exit(
        workspace.start_python(*arguments, f"{interrupted.elapsed_seconds:.3f}s", "--resume"), 0
    )
    run = load_run(workspace.out)
    assert run.info.complete
    assert run.info.elapsed_seconds > interrupted.elapsed_seconds > 0
    indices = sorted(int(test_id.rpartition("_")[2]) for test_id in run.table["test_id"].to_pylist())
    assert indices == list(range(len(indices)))
    assert interrupted.suite_size <= len(indices) <= interrupted.suite_size + 4


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("30m", 1800), ("1.5 h", 5400), ("2d", 172800)])
def test_time_budget_has_a_unit(text, seconds):
    assert parse_time_budget(load_config("fuzz.yaml", time_budget=text)) == seconds


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [
        ("fuzz.yaml", {"time_budget": "8"}, "such as 8h"),
        ("fuzz.yaml", {"time_budget": "0h"}, "such as 8h"),
        ("quick.yaml", {"time_budget": "8h"}, "needs random_graphs"),
        ("fuzz.yaml", {"time_budget": "8h", "shard": "1/2"}, "cannot be combined with shard"),
    ],
)
def test_unusable_time_budget_is_refused(config, overrides, message):
    with pytest.raises(UsageError, match=message):
        load_config(config, **overrides)
