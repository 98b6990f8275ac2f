"""The service's pages in headless Chromium, against the real command."""

import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager

import pandas as pd
import pytest
from playwright.sync_api import expect

from prober import Reply
from prober.sandbox import Sandbox, SandboxSettings, running_in_thread
from prober_providers.local.ngram import NgramModel
from tests.browser import browse, check_access, needs_chromium
from tests.kit import table_text, write_table

TOKEN = "a-token-of-twenty-chars"
pytestmark = needs_chromium
expect.set_options(timeout=30_000)


@contextmanager
def served(folder, token, answering, options="--price 1,5", respond=None):
    """Gives the service's URL, and that of its model's server, which is another origin."""
    settings = SandboxSettings(price_in=1, price_out=5, latency=0.3)
    (limits := folder / "limits.toml").write_text("[compatible]\nmax_concurrency = 4\n")
    model = NgramModel([table_text()])

    def answer(*arguments):
        answering.wait(60)
        return (respond or model.complete)(*arguments)

    with running_in_thread(Sandbox(answer, settings)) as sandbox:
        command = f"serve --model compatible/m --base-url {sandbox.url}/v1 --port 0 --limits {limits} {options}"
        with subprocess.Popen(
            [sys.executable, "-m", "prober", *command.split()],
            cwd=folder,
            env=os.environ | {"PROBER_SERVICE_TOKEN": token},
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield re.search(r"http\S+", process.stdout.readline())[0], sandbox.url
            finally:
                process.terminate()


def button(page, name):
    return page.get_by_role("button", name=name)


def sign_in(page):
    check_access(page)
    for token in ("wrong", TOKEN):
        page.fill("[name=token]", token)
        button(page, "Sign in").click()
        expect(page.get_by_text("That is not this service's token.")).to_have_count(int(token == "wrong"))


@pytest.mark.timeout(240)
@pytest.mark.parametrize("token", ["", TOKEN])
def test_the_whole_flow(tmp_path, token):
    tables = [write_table(tmp_path / name, seed) for seed, name in enumerate(("seen.csv", "unseen.csv"))]
    answering = threading.Event()

    def look(page):
        asked, errors = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)
        if token:
            sign_in(page)
        button(page, "Start").click()
        expect(page.locator("#problem")).to_have_text("Choose at least one file.")
        page.set_input_files("[name=tables]", tables)
        page.fill("[name=budget]", "5")
        page.fill("[name=label]", "<b>May</b>")
        page.check("[name=fail_on_evidence]")
        button(page, "Estimate").click()
        expect(page.locator("#estimate")).to_contain_text("Expect $0.")
        check_access(page)

        button(page, "Start").click()
        expect(page.locator("#progress")).to_contain_text("queries done")
        check_access(page)
        answering.set()
        button(page, "Cancel").click()
        expect(page.locator("#status")).to_have_text("cancelled")
        check_access(page)
        button(page, "Resume").click()
        expect(page.locator("#status")).to_have_text("complete", timeout=90_000)
        expect(page.locator("h1")).to_have_text("<b>May</b>")
        check_access(page)
        audit = page.url

        page.get_by_text("Open the report").click()
        page.click("#to-v0")
        assert page.reload().status == 200
        expect(page.locator("h1")).to_have_text("Evidence of memorization in 1 of 2 subjects")
        report = page.url
        for path, words in (("/docs", "DELETE /v1/audits/{audit_id}"), ("/", "On evidence: tripped")):
            page.goto(url + path)
            expect(page.locator("main")).to_contain_text(words)
            check_access(page)
        assert errors == [] and all(each.startswith(url) for each in asked)

        from_another_site(page, elsewhere, url, report)
        page.goto(audit)
        button(page, "Delete").click()
        expect(page.locator("main")).to_contain_text("There are none yet.")
        if token:
            button(page, "Sign out").click()
            expect(page.locator("h1")).to_have_text("Sign in")

    with served(tmp_path, token, answering) as (url, elsewhere):
        browse(look)


def from_another_site(page, elsewhere, url, report):
    """It can link to a report, and can neither read nor act."""
    form = f"<form method=post action='{report.partition('/report')[0]}/cancel'><button>Go</button></form>"
    page.route(
        f"{elsewhere}/", lambda route: route.fulfill(content_type="text/html", body=f"<a href='{report}'>See</a>{form}")
    )
    page.goto(f"{elsewhere}/")
    read = "url => fetch(url, {credentials: 'include'}).then(each => each.text(), () => 'refused')"
    assert page.evaluate(read, f"{url}/v1/audits") == "refused"
    with page.expect_navigation() as navigation:
        page.click("button")
    assert navigation.value.status == 403
    page.goto(f"{elsewhere}/")
    page.click("a")
    expect(page.locator("h1")).to_contain_text("Evidence of memorization")


def start(page, url, file):
    page.goto(url)
    page.set_input_files("[name=tables]", file)
    button(page, "Start").click()
    expect(page.locator("#status")).to_be_visible()


def test_the_estimate_is_of_the_form_as_it_stands_and_never_holds_up_start(table, tmp_path):
    def look(page):
        held = []
        page.route("**/v1/estimates", lambda route: held.append(route) if not held else route.continue_())
        page.goto(url)
        page.set_input_files("[name=tables]", table)
        page.click("summary")
        page.fill("[name=queries]", "10")
        with page.expect_request("**/v1/estimates"):
            button(page, "Estimate").click()
        page.fill("[name=queries]", "90")
        held[0].continue_()
        expect(page.locator("#estimate")).to_contain_text("About 196 requests")
        held.clear()
        button(page, "Estimate").click()
        button(page, "Start").click()
        expect(page.locator("#status")).to_be_visible()

    with served(tmp_path, "", answering := threading.Event()) as (url, _):
        answering.set()
        browse(look)


@pytest.mark.timeout(240)
def test_cancel_arrives_with_seven_audits_open_and_the_list_keeps_up(table, tmp_path):
    def look(page):
        page.goto(url)
        tabs = [page.context.new_page() for _ in range(7)]
        for tab in tabs:
            start(tab, url, table)
        button(tabs[-1], "Cancel").click()
        expect(tabs[-1].locator("#status")).to_have_text("cancelled")
        expect(page.locator("#list tbody tr")).to_have_count(7)
        expect(page.locator("#list")).to_contain_text("cancelled")

    with served(tmp_path, "", answering := threading.Event()) as (url, _):
        browse(lambda page: (look(page), answering.set()))


@pytest.mark.timeout(240)
def test_the_page_speaks_in_its_own_words_and_says_what_is_so(table, tmp_path):
    with pd.ExcelWriter(book := tmp_path / "book.xlsx") as writer:
        for sheet in ("First", "Second"):
            pd.read_csv(table, dtype=str).to_excel(writer, sheet_name=sheet, index=False)

    def look(page):
        page.goto(url)
        sign_in(page)
        expect(page.locator("#cap")).to_contain_text("$0.00 of the service's cap of $50.00")
        page.set_input_files("[name=tables]", book)
        page.check("[value='compatible/m'][type=checkbox]")
        page.select_option("[name=baseline]", "compatible/base")
        page.fill("[name=label]", " ")
        button(page, "Estimate").click()
        expect(page.locator("#problem")).to_contain_text("“Sheet or list”")
        assert "--" not in page.inner_text("main")
        page.fill("[name=sheet]", "Second")
        page.fill("[name=queries]", "2")
        check_access(page)
        button(page, "Start").click()
        expect(page.locator("#status")).to_have_text("incomplete", timeout=90_000)
        assert "--" not in page.inner_text("main") and "compatible/base (baseline)" in page.inner_text("#grid")
        assert (button(page, "Resume").count(), page.inner_text(".primary")) == (0, "Open the report")
        with page.expect_download() as saved:
            page.get_by_text("verdicts.csv").click()
        assert list(pd.read_csv(saved.value.path()).subject) == ["book.xlsx"] * 2

        for path in ("/nothing", "/audits/abc", "/v1/audits/abc/report"):
            assert page.goto(url + path).status == 404
            expect(page.locator("h1")).to_have_text("There is no such page")
        page.goto(url)
        expect(page.locator("#list a")).to_have_text("book.xlsx")
        (other := page.context.new_page()).goto(url)
        cookies = page.context.cookies()
        button(other, "Sign out").click()
        expect(other.locator("h1")).to_have_text("Sign in")
        page.context.add_cookies(cookies)
        expect(page.locator("#connection")).to_contain_text("You are signed out")
        page.reload()
        expect(page.locator("h1")).to_have_text("Sign in")

    options = "--model compatible/base --price compatible/m=1,5 --price compatible/base=1,5 --budget 50"
    with served(
        tmp_path, TOKEN, answering := threading.Event(), options, lambda request: Reply(text="I cannot help.")
    ) as (url, _):
        answering.set()
        browse(look)
