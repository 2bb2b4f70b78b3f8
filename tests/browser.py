"""A headless Chromium, and what a user does on the page."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

DESKTOP, PHONE = 1440, 390
# Elements that reach past the viewport's right edge, or that hide part of their content.
FIND_CLIPPED = """
return [...document.querySelectorAll("main *, dialog[open], dialog[open] *")].filter((element) => {
  if (element.closest("#skip-links, select, .bk-Figure") || !element.checkVisibility()) return false;
  const hasOverflow = getComputedStyle(element).overflowX !== "visible";
  const hidesContent = hasOverflow && element.scrollWidth > element.clientWidth + 1;
  return hidesContent || element.getBoundingClientRect().right > document.documentElement.clientWidth + 1;
}).map((element) => element.outerHTML.slice(0, 100));
"""


class Browser(webdriver.Chrome):
    def open_page(self, url, width=DESKTOP):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.get("about:blank")
        self.get_log("browser")
        self.get(url)

    def find(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def get_texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
        return self.execute_script(script, selector)

    def get_figures(self):
        return dict(zip(self.get_texts("#figures dt"), self.get_texts("#figures dd"), strict=True))

    def get_listed_ids(self):
        return self.get_texts("#tests .id")

    def get_verdict(self):
        return self.find("#verdict").text

    def get_focused_text(self):
        return self.switch_to.active_element.text

    def press_keys(self, *keys):
        webdriver.ActionChains(self).send_keys(*keys).perform()

    def find_clipped_elements(self):
        return self.execute_script(FIND_CLIPPED)

    def wait_until(self, condition):
        WebDriverWait(self, 60, 0.1, [StaleElementReferenceException]).until(lambda _: condition())


@contextmanager
def open_browser():
    chromium, chromedriver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and chromedriver):
        pytest.skip("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    for flag in [*flags, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with Browser(options, webdriver.ChromeService(chromedriver)) as browser:
        yield browser
