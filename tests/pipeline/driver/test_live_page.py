"""How the live page of a real run ends."""

import re
import signal

import pytest

from tests.browser import DESKTOP, PHONE
from tests.pipeline.driver.harness import wait_until


def start_watched_run(workspace, browser, width, *flags):
    driver = workspace.start_driver(*flags, "--workers", 1, cluster_delay=600)
    url = wait_until(lambda: re.search(r"Live page: (\S+)", driver.log.read_text()), "the page's address")[1]
    browser.open_page(url, width)
    browser.wait_until(lambda: browser.get_verdict() == "▶ Running: 1 failure so far")
    return driver


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_the_page_shows_a_suspended_an_interrupted_a_killed_and_a_finished_run(workspace, browser, width):
    workspace.set_faults({41: "wrong", 20: "wait_for_release"})
    driver = start_watched_run(workspace, browser, width)
    driver.send_signal(signal.SIGSTOP)
    browser.wait_until(lambda: "Not responding" in browser.get_verdict())
    driver.send_signal(signal.SIGCONT)
    browser.wait_until(lambda: "Running" in browser.get_verdict())

    driver.send_signal(signal.SIGTERM)
    workspace.wait_for_exit(driver, 130)
    browser.wait_until(lambda: browser.get_verdict() == "■ Stopped, incomplete: 1 failure so far")
    notes = browser.find("#notes").text
    assert f"--resume --out {workspace.out}" in notes
    assert f"{workspace.out}/report.html" in notes
    assert b"--resume --out" in (workspace.out / "report.html").read_bytes()
    assert browser.find_clipped_elements() == []

    start_watched_run(workspace, browser, width, "--resume").kill()
    browser.wait_until(lambda: "Connection lost" in browser.get_verdict())
    assert "--resume" in browser.find("#notes").text

    driver = start_watched_run(workspace, browser, width, "--resume")
    (workspace.directory / "released").touch()
    workspace.wait_for_exit(driver, 1)
    browser.wait_until(lambda: browser.get_verdict() == "✕ 1 failure")
    assert browser.get_figures()["Tests"] == "40"
