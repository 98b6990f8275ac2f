"""The page in headless Chromium."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import sync_playwright

from prober.report.files import write_report
from tests.report.kit import hostile_run, sweep

CHROMIUM = shutil.which("chromium")
PRINTABLE_A4 = {"width": 672, "height": 1000}
pytestmark = pytest.mark.skipif(not CHROMIUM and os.environ.get("CI") != "true", reason="needs chromium on PATH")


def visit(file, look):
    """Calls `look` with the open page, which must raise no error and ask for nothing else."""

    def browse():
        assert CHROMIUM, "Install chromium."
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
            page, events = browser.new_page(), []
            page.on("console", lambda message: events.append(message.text))
            page.on("pageerror", lambda error: events.append(error.message))
            page.on("request", lambda request: events.append(request.url))
            page.goto(file.as_uri())
            look(page)
            browser.close()
        assert events == [file.as_uri()]

    # Playwright runs an event loop of its own, which must not meet the other tests'.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(browse).result()


def test_hostile_text_is_shown_and_does_nothing(tmp_path):
    hostile_run(tmp_path)

    def look(page):
        assert page.evaluate("window.ran") is None
        assert page.locator("img, [onload], [onerror], [onclick]").count() == 0
        assert page.locator("script").count() == 1
        assert page.inner_text("h3") == "=1+1<img src=x onerror=window.ran=1>[red]\\x1b[2J.csv"
        assert "<script>window.ran=1</script>" in page.text_content("body")

    visit(tmp_path / "run/report.html", look)


def test_the_filter_narrows_the_page_and_it_fits_on_paper(tmp_path):
    write_report(sweep(21, 1), {}, tmp_path)

    def look(page):
        def shown():
            names = [name.strip() for name in page.locator("#grid tbody th:visible").all_inner_texts()]
            assert page.locator("h3:visible").all_inner_texts() == names
            return names

        assert len(shown()) == 21
        page.fill("#filter", "TABLE-001")
        assert sorted(shown()) == [f"table-001{digit}.csv" for digit in range(10)]
        page.check("#only")
        assert shown() == ["table-0013.csv"]
        assert page.inner_text("#shown") == "1 of 21 shown"

        page.set_viewport_size(PRINTABLE_A4)
        page.emulate_media(media="print")
        assert page.evaluate("document.documentElement.scrollWidth") == PRINTABLE_A4["width"]

    visit(tmp_path / "report.html", look)
