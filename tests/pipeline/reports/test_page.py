"""The saved and the live page, in a browser."""

import json
import math
import urllib.error
import urllib.request

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from pipeline.errors import UsageError
from pipeline.reports.analysed_run import AnalysedRun
from pipeline.reports.baseline import load_baseline
from pipeline.reports.web import listing
from pipeline.reports.web.content import build_content
from pipeline.reports.web.live import LivePage
from pipeline.reports.web.page import save_page
from pipeline.store import PARTS, SystemUnderTest, build_table, write_rows
from tests.browser import DESKTOP, PHONE
from tests.pipeline.reports.factories import MARKUP_TEXT, make_row, make_run, save_run_to
from workers.generation import plan_sweep
from workers.generation.settings import RandomGraphs, Sweep
from workers.result import NodeError

COMMAND = "/opt/env/bin/python -m pipeline explain 'nets/a b' --tree " + "/long" * 40
NODE_ERRORS = [
    NodeError("conv", "CONV2D", 0.3),
    NodeError("$$x$$<b>", "MUL", 40.0),
    NodeError("end", "ADD", None),
]
ROWS = [
    make_row("add/old", "fail", op="ADD", types="i32xi32->i32", message="off by one", seconds=2.5),
    make_row("conv/new", "fail", op="CONV2D", types="i8xi4->i32", message="3 differ", error_share=math.inf),
    make_row("conv/fixed", op="CONV2D", types="f32xf32->f32", error_share=0.52, seconds=0.2),
    make_row("cast/mx", "computed", op="CAST", types="mxint8->f32"),
    make_row(
        "nets/a b",
        "suspect",
        op="graph",
        types="f16->f16",
        node="$$x$$<b>",
        node_errors=NODE_ERRORS,
        message="w" * 500,
        reproduce=COMMAND,
    ),
    make_row(
        MARKUP_TEXT, "crashed", **dict.fromkeys(("op", "types", "rule", "message", "reproduce"), MARKUP_TEXT)
    ),
    *(make_row(f"abs/{index:02d}", op="ABS", types="f32->f32", error_share=0.01) for index in range(40)),
]
INFO = {"subject": SystemUnderTest(kind="implementation", name=f"</title>{MARKUP_TEXT}", build=MARKUP_TEXT)}
both_widths = pytest.mark.parametrize("width", [DESKTOP, PHONE])


def open_saved(browser, tmp_path, run, baseline=None, width=DESKTOP):
    save_page(AnalysedRun(run, baseline), tmp_path / "report.html")
    browser.open_page((tmp_path / "report.html").as_uri(), width)


def open_example(browser, tmp_path, width):
    (tmp_path / "known").write_text("add/old\nconv/fixed")
    open_saved(browser, tmp_path, make_run(ROWS, **INFO), load_baseline(tmp_path / "known"), width)


def assert_markup_stayed_text(browser):
    assert any(text.startswith("</script><script>window.hacked=1") for text in browser.get_listed_ids())
    assert browser.execute_script("return [window.hacked, document.images.length]") == [None, 0]
    assert "\u202e" not in browser.find("main").text
    assert browser.get_log("browser") == []


@both_widths
def test_the_table_sorts_and_filters_and_the_address_restores_the_view(browser, tmp_path, width):
    open_example(browser, tmp_path, width)
    assert browser.get_verdict() == "✕ 3 new failures"
    first_page = browser.get_listed_ids()
    assert (first_page[0], first_page[2:6]) == ("conv/new", ["nets/a b", "add/old", "conv/fixed", "abs/00"])
    assert_markup_stayed_text(browser)
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []

    for name, option, expected in [
        ("status", "suspect", "nets/a b"),
        ("baseline", "known", "add/old"),
        ("op", "CAST", "cast/mx"),
        ("type", "i8", "conv/new"),
        ("time", "1.0 s or more", "add/old"),
        ("share", "50 to 55%", "conv/fixed"),
    ]:
        Select(browser.find(f"#filter-{name}")).select_by_visible_text(option)
        assert browser.get_listed_ids() == [expected]
        browser.back()
        browser.wait_until(lambda: browser.get_listed_ids() == first_page)

    for selector, expected in [
        ("#groups [data-key*='conv/new']", ["conv/new"]),
        ("#map th [data-key*='CONV2D']", ["conv/new", "conv/fixed"]),
        ("#map [title^='ADD, i32']", ["add/old"]),
    ]:
        browser.find(selector).click()
        assert browser.get_listed_ids() == expected
    histogram = browser.find("#histogram")
    browser.execute_script("arguments[0].scrollIntoView()", histogram)
    ActionChains(browser).move_to_element_with_offset(
        histogram, 0.43 * histogram.size["width"], 30
    ).click().perform()
    browser.wait_until(lambda: browser.get_listed_ids() == ["conv/new"])

    browser.find("#clear").click()
    browser.find("#search").send_keys("F32 ")
    browser.find("#tests th.number").click()  # time, slowest first
    browser.wait_until(lambda: browser.get_listed_ids()[0] == "conv/fixed")
    browser.find(".dt-paging-button.next").click()
    second_page = browser.get_listed_ids()
    assert len(second_page) == 42 - 25
    browser.refresh()
    assert browser.get_listed_ids() == second_page
    assert browser.find("#search").get_attribute("value") == "F32 "


@both_widths
def test_the_keyboard_opens_a_failing_network_and_copies_its_command(browser, tmp_path, width):
    open_example(browser, tmp_path, width)
    assert browser.find_clipped_elements() == []
    elements = "[...document.querySelectorAll('main *')]"
    tab_stop_count = (
        f"return {elements}.filter((each) => each.tabIndex >= 0 && each.checkVisibility()).length"
    )
    assert browser.execute_script(tab_stop_count) < 32
    browser.press_keys(Keys.TAB, Keys.TAB, Keys.ENTER, Keys.DOWN, Keys.DOWN, Keys.ENTER)
    assert browser.get_texts("#detail-title") == ["nets/a b"]
    assert {"! suspect", "$$x$$<b>"} <= set(browser.get_texts("#detail dd"))
    assert browser.get_texts("#nodes tr")[1:] == ["1$$x$$<b>MUL40\xd7", "0convCONV2D30%", "2endADDexact"]
    browser.wait_until(lambda: browser.find("#node-chart").size["height"] > 100)
    assert browser.find_clipped_elements() == []

    browser.press_keys(Keys.TAB)
    browser.press_keys(Keys.ENTER)
    browser.wait_until(lambda: browser.get_focused_text() == "Copied")
    browser.press_keys(Keys.ESCAPE)
    browser.wait_until(lambda: browser.get_focused_text() == "nets/a b")
    browser.back()
    browser.wait_until(browser.find("#detail").is_displayed)
    browser.find("#detail-close").click()
    browser.find("#search").send_keys(Keys.CONTROL, "v")
    assert browser.find("#search").get_attribute("value") == COMMAND
    assert browser.get_log("browser") == []


@pytest.mark.parametrize(
    ("status", "complete", "verdict"),
    [
        ("pass", True, "✓ No failures"),
        ("pass", False, "■ Stopped, incomplete: 0 failures so far"),
        ("computed", True, "○ No failures, and no passes"),
        ("not_run", True, "! No test ran"),
        ("unsupported", True, "✕ 1 failure"),
    ],
)
def test_only_a_complete_run_with_passes_looks_successful(browser, tmp_path, status, complete, verdict):
    open_saved(browser, tmp_path, make_run([make_row("t", status)], complete=complete))
    assert browser.get_verdict() == verdict


def test_the_coverage_of_random_graphs_reads_as_in_the_terminal(browser, cli, tmp_path):
    cases = plan_sweep(Sweep(name="fuzz", random_graphs=RandomGraphs(count=2)))
    run = make_run([make_row(case.test_id, op="GRAPH", triples=["ADD>EXP:f32"]) for case, _ in cases])
    open_saved(browser, tmp_path, run)
    assert browser.find("#coverage").text.startswith("Coverage of 2 random graphs: 1 of ")
    assert browser.find("#coverage").text in cli("report", save_run_to(tmp_path, run)).out.splitlines()


def test_a_large_run_keeps_its_failing_slowest_and_nearest_rows_and_says_so(browser, tmp_path, monkeypatch):
    for name, value in {"MAX_BYTES": 200_000, "EXTREME_COUNT": 2}.items():
        monkeypatch.setattr(listing, name, value)
    rows = [make_row(f"t{index}", "fail", op="ADD", message=f"{index}" + "<" * 3000) for index in range(1500)]
    rows += [make_row(f"p{index}", seconds=index, error_share=1 / (index + 2)) for index in range(100)]
    run = make_run([*rows, make_row("single", "fail", op="SUB")])
    encoded = bytes(build_content(AnalysedRun(run))["rows"])
    test_ids = json.loads(encoded)["test_id"]["values"]
    assert len(encoded) <= 200_000
    assert {test_id for test_id in test_ids if test_id[0] != "t"} == {"single", "p0", "p1", "p98", "p99"}
    open_saved(browser, tmp_path, run)
    assert (
        f"only {len(test_ids)} of the 1,601 tests: {len(test_ids) - 4} of the 1,501"
        in browser.find("#omitted").text
    )
    assert browser.find("#map [title^='ADD']").text == "1,500"


@both_widths
def test_live_updates_keep_focus_and_selection_and_end_with_the_verdict(browser, tmp_path, width):
    run = make_run(ROWS, **INFO)
    (tmp_path / PARTS).mkdir()

    def add_part(index, rows):
        write_rows(tmp_path / PARTS / f"{index}.parquet", run.info, [build_table(rows)])

    add_part(0, ROWS[:1])
    with LivePage(tmp_path, make_run([], complete=False, **INFO).info, None) as page:
        page.update(
            statuses={"fail": 1}, total=46, workers=3, secondsLeft=5, daskUrl="http://127.0.0.1:1/status"
        )
        browser.open_page(page.url, width)
        browser.wait_until(lambda: browser.get_verdict() == "▶ Running: 1 failure so far")
        assert {
            "Tests": "1 of 46",
            "Workers": "3",
            "Time left": "5.0 s",
        }.items() <= browser.get_figures().items()
        assert browser.find("#facts a").get_attribute("href").endswith(":1/status")

        browser.press_keys(Keys.TAB, Keys.TAB, Keys.ENTER)
        add_part(1, ROWS[1:2])
        browser.wait_until(lambda: len(browser.get_listed_ids()) == 2)
        assert browser.get_focused_text() == "add/old"

        browser.execute_script("getSelection().selectAllChildren(document.querySelector('.excerpt'))")
        add_part(2, ROWS[2:])
        browser.wait_until(lambda: "4 failures" in browser.get_verdict())
        assert browser.execute_script("return String(getSelection())") == "off by one"
        browser.execute_script("getSelection().removeAllRanges()")
        browser.wait_until(lambda: len(browser.get_listed_ids()) == 25)
        page.finish(build_content(AnalysedRun(run)), "The end.")
    browser.wait_until(lambda: browser.get_verdict() == "✕ 4 failures")
    assert browser.get_figures()["Tests"] == "46"
    assert_markup_stayed_text(browser)


def test_the_live_page_is_on_loopback_and_answers_to_no_other_name(tmp_path):
    opener, info = urllib.request.build_opener(urllib.request.ProxyHandler({})), make_run([]).info
    with LivePage(tmp_path, info, None) as page:
        assert page.url.startswith("http://127.0.0.1:")
        with opener.open(page.url) as response:
            assert response.status == 200
        with pytest.raises(urllib.error.HTTPError, match="403"):
            opener.open(urllib.request.Request(page.url, headers={"Host": "other.invalid"}))
        port = int(page.url.split(":")[2].strip("/"))
        with pytest.raises(UsageError, match=f"port {port}"), LivePage(tmp_path, info, None, port=port):
            pass
