"""Headless Chromium, and axe-core's checks."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium")
needs_chromium = pytest.mark.skipif(not CHROMIUM and os.environ.get("CI") != "true", reason="needs chromium on PATH")


def browse(look):
    """Calls `look` with a blank page."""

    def work():
        assert CHROMIUM, "Install chromium."
        with sync_playwright() as playwright:
            flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
            look(browser.new_context().new_page())
            browser.close()

    # Playwright runs an event loop of its own, which must not meet the other tests'.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(work).result()


def check_access(page):
    """No serious fault and no sideways scrolling, on a phone and a desktop, in either theme."""
    for width, theme in ((390, "dark"), (1280, "light")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=theme)
        faults = Axe().run(page).response["violations"]
        serious = [each for each in faults if each["impact"] in ("serious", "critical")]
        assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
