"""The size of a large run's saved page, and the time that Chromium takes to open it.

python -m benchmarks.page [--rows N] [--failing SHARE]

It needs the `test` extra, and chromium and chromedriver on PATH.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

from selenium.webdriver import Chrome, ChromeOptions, ChromeService
from selenium.webdriver.common.by import By

from benchmarks.reports import iter_batches
from pipeline.reports.analysed_run import analyse_results
from pipeline.reports.web.content import COLUMNS
from pipeline.reports.web.page import save_page
from pipeline.store import RESULTS, RunInfo, write_rows

REPEAT_COUNT = 3
TIMEOUT = 60
WAIT_FOR_PAINT = "requestAnimationFrame(() => setTimeout(arguments[0]))"


def measure_opening(page: Path) -> tuple[float, float]:
    """In a new browser, until the table's rows are painted: wall seconds, and those of the main thread."""
    options = ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    for flag in [*flags, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    with Chrome(options, ChromeService(shutil.which("chromedriver"))) as browser:
        browser.implicitly_wait(TIMEOUT)
        browser.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
        start_time = time.perf_counter()
        browser.get(page.as_uri())
        browser.find_element(By.CSS_SELECTOR, "#tests .id")
        browser.execute_async_script(WAIT_FOR_PAINT)
        seconds = time.perf_counter() - start_time
        metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
    return seconds, next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--failing", type=float, default=0.1, help="the share of tests that fail")
    args = parser.parse_args()
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        parser.error("chromium and chromedriver are not on PATH")
    with tempfile.TemporaryDirectory() as scratch:
        directory, info = Path(scratch), RunInfo(suite_size=args.rows, complete=True)
        write_rows(directory / RESULTS, info, iter_batches(args.rows, args.failing, 0))
        save_page(analyse_results(directory, None, COLUMNS), page := directory / "report.html")
        seconds, cpu_seconds = sorted(measure_opening(page) for _ in range(REPEAT_COUNT))[REPEAT_COUNT // 2]
        print(
            f"{args.rows:,} rows, {args.failing:.0%} failing: {page.stat().st_size / 1e6:.1f} MB, opened in "
            f"{seconds:.2f} s ({cpu_seconds:.2f} s of the main thread's CPU); the median of {REPEAT_COUNT}"
        )


if __name__ == "__main__":
    main()
