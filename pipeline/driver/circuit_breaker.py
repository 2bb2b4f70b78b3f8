"""Stops a run whose rows describe a broken machine. Those rows are withheld, so `--resume` runs the tests."""

from collections import defaultdict

from pipeline.driver.probe import describe_row
from pipeline.errors import RunStopped
from workers.result import DISK_FULL, LAUNCH_FAILURE, Result
from workers.sandbox.protocol import has_reached_implementation

MAX_WITHHELD_ROWS = 20


class CircuitBreaker:
    def __init__(self) -> None:
        # By location, until a launch there succeeds.
        self._launch_failures: defaultdict[str, list[Result]] = defaultdict(list)
        self._disk_full_rows: list[Result] = []  # until the run ends

    def filter_rows(self, location: str, rows: list[Result]) -> list[Result]:
        """The rows that may be written now, including any that are no longer withheld."""
        launch_failures, accepted = self._launch_failures[location], []
        for row in rows:
            if row.rule == LAUNCH_FAILURE:
                launch_failures.append(row)
            elif row.rule == DISK_FULL:
                self._disk_full_rows.append(row)
            else:
                if launch_failures and has_reached_implementation(row):
                    accepted += launch_failures
                    launch_failures.clear()
                accepted.append(row)
        return accepted

    def raise_if_tripped(self, location: str) -> None:
        if len(rows := self._launch_failures[location]) >= MAX_WITHHELD_ROWS:
            problem = f"the implementation failed to launch {len(rows)} times in a row {location}"
        elif len(rows := self._disk_full_rows) >= MAX_WITHHELD_ROWS:
            problem = f"{len(rows)} tests found the disk of TMPDIR or keep_outputs full"
        else:
            return
        raise RunStopped(f"{problem}; the last was\n  {describe_row(rows[-1])}")

    def get_withheld_rows(self) -> list[Result]:
        return [row for rows in (*self._launch_failures.values(), self._disk_full_rows) for row in rows]
