"""The page in headless Chromium."""

from prober import Audit, run_sync
from prober.report.files import write_report
from tests.browser import browse, check_access, needs_chromium
from tests.kit import table_text, write_table
from tests.report.kit import hostile_run, sweep

PRINTABLE_A4 = {"width": 672, "height": 1000}
pytestmark = needs_chromium


def visit(file, look):
    """Calls `look` with the open page, which must raise no error and ask for nothing else."""

    def open_file(page):
        events = []
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error.message))
        page.on("request", lambda request: events.append(request.url))
        page.goto(file.as_uri())
        look(page)
        assert events == [file.as_uri()]

    browse(open_file)


def test_hostile_text_is_shown_and_does_nothing(tmp_path):
    hostile_run(tmp_path)

    def look(page):
        assert page.evaluate("window.ran") is None
        assert page.locator("img, [onload], [onerror], [onclick]").count() == 0
        assert page.locator("script").count() == 1
        assert page.inner_text("h3") == "=1+1<img src=x onerror=window.ran=1>[red]\\x1b[2J.csv"
        assert "<script>window.ran=1</script>" in page.text_content("body")
        check_access(page)

    visit(tmp_path / "run/report.html", look)


def test_the_filter_narrows_the_page_and_it_fits_on_paper(tmp_path):
    write_report(sweep(21, 1), {}, tmp_path)

    def look(page):
        def shown():
            names = [name.strip() for name in page.locator("#grid tbody th:visible").all_inner_texts()]
            assert page.locator(".subject h3:visible").all_inner_texts() == names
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


def test_the_first_screen_answers_and_the_keyboard_goes_there_and_back(tmp_path):
    tables = [write_table(tmp_path / name, seed) for seed, name in enumerate(("seen.csv", "unseen.csv"))]
    run_sync(Audit(tables=tables, models=f"ngram/{tables[0]}", queries=40, probes="row-completion", out=tmp_path))

    def look(page):
        check_access(page)
        for words in ("Gave back 100% of the rows", "UTC", "never trained on", "Do not use a table"):
            box = page.get_by_text(words).first.bounding_box()
            assert box["y"] + box["height"] < 800
        cells = [each.split("\n") for each in page.locator(".cells").first.locator("> span").all_inner_texts()[1:]]
        assert [name for name, _, _ in cells] == ["code", "weight", "colour"]
        assert ",".join(truth for _, truth, _ in cells) in table_text().splitlines()
        for _ in range(4):
            page.keyboard.press("Tab")
        focused = "(element => [element.id, getComputedStyle(element).outlineWidth])(document.activeElement)"
        assert page.evaluate(focused) == ["to-v0", "3px"]
        page.keyboard.press("Enter")
        page.wait_for_function("() => document.activeElement.matches('#v0 > summary')")
        assert 0 <= page.locator("#v0").bounding_box()["y"] < 100
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        assert page.evaluate(focused)[0] == "to-v0"

    visit(tmp_path / "report.html", look)


def test_twelve_models_all_fit_on_paper(tmp_path):
    write_report(sweep(2, 12), {}, tmp_path)

    def look(page):
        page.set_viewport_size(PRINTABLE_A4)
        page.emulate_media(media="print")
        ends = page.locator("#grid .verdict").evaluate_all("all => all.map(each => each.getBoundingClientRect().right)")
        assert len(ends) == 24 and 0 < min(ends) <= max(ends) <= PRINTABLE_A4["width"]
        assert page.evaluate("getComputedStyle(document.querySelector('#grid td'), '::before').content") == (
            '"vendor/model-0"'
        )

    visit(tmp_path / "report.html", look)
