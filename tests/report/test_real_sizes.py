"""The report at the sizes that people audit, in headless Chromium."""

import json
import random
import re

from prober import Audit, Reply, run_sync
from prober.defences import plant
from prober.report.files import write_report
from prober.report.page import report_page
from tests.browser import check_access, needs_chromium
from tests.kit import Scripted, memorizer, table_text, write_table
from tests.probes.test_token_scores import by_token
from tests.probes.texts import knowing, questions, tickets, write_records
from tests.report.kit import sweep
from tests.report.test_browser import PRINTABLE_A4, visit

pytestmark = needs_chromium
PHONE = {"width": 390, "height": 800}
UNFOLD = "document.querySelectorAll('details:not(.prompt)').forEach(each => each.open = true)"
# Text that is cut off by its box or the page, or is squeezed to a few characters a line.
ILLEGIBLE = """[...document.querySelectorAll('main :is(td, th, li, dd, .cells span span)')].filter(each => {
    const box = each.getBoundingClientRect(), text = each.innerText.trim();
    return box.width && (box.right > innerWidth + 1 || each.scrollWidth > box.width + 2 && each.clientWidth
        || text.length > 3 && box.width < 16);
}).map(each => each.innerText)"""
SCROLLS_INSIDE = """[...document.querySelectorAll('main *')].some(each =>
    each.scrollHeight > each.clientHeight + 9 && /auto|scroll/.test(getComputedStyle(each).overflowY))"""


def check_legible(page):
    page.evaluate(UNFOLD)
    for size, media in ((PHONE, "screen"), ({"width": 1280, "height": 800}, "screen"), (PRINTABLE_A4, "print")):
        page.set_viewport_size(size)
        page.emulate_media(media=media)
        assert page.evaluate(ILLEGIBLE) == [], (size, media)
    page.emulate_media(media="screen")


def is_on_first_screen(page, words):
    box = page.get_by_text(words).first.bounding_box()
    return box["y"] + box["height"] < 800


def wide_table(folder):
    rng = random.Random(0)
    rows = [
        [f"measure_{at}" for at in range(30)],
        *([f"{rng.uniform(0, 999):.2f}" for _ in range(30)] for _ in range(80)),
    ]
    (table := folder / "wide.csv").write_text(text := "".join(",".join(row) + "\n" for row in rows))
    run_sync(Audit(tables=table, models=Scripted(memorizer(text)), probes="row-completion", out=folder / "run"))
    return folder / "run/report.html"


def thirty_by_two(folder):
    tables = [write_table(folder / f"t{seed:02}.csv", seed, rows=60) for seed in range(30)]
    models = [
        Scripted(memorizer(*(table_text(seed, 60) for seed in range(count))), f"knows-{count}") for count in (24, 12)
    ]
    run_sync(Audit(tables=tables, models=models, probes="row-completion", queries=20, out=folder / "run"))
    return folder / "run/report.html"


def five_checkpoints(folder):
    """The baseline knows a few tickets, and the third checkpoint answers nothing."""
    texts = tickets(0, 80)
    files = {"out": folder / "planted.jsonl", "manifest": folder / "canaries.json"}
    plant(write_records(folder / "tickets.jsonl", texts, "text"), **files, copies=[1, 10], per_group=20, seed=0)
    planted = list(dict.fromkeys(json.loads(line)["text"] for line in files["out"].read_text().splitlines()))

    def checkpoint(name, share):
        known = "\n".join(seen := planted[: round(share * len(planted))])
        model = by_token(lambda before, token: -0.01 if before[-20:] + token in known else -3, name, r"\s*\S+")
        scores, writes = model.respond, knowing(seen).respond
        model.respond = lambda request: (scores if request.continuations else writes)(request)
        return model

    models = [checkpoint(f"step-{at}00", share) for at, share in enumerate((0, 0.4, 0, 0.8, 1), 1)]
    models[2].respond = lambda request: (
        Reply(text="", finish="filter", log_probs=None) if not request.continuations else models[0].respond(request)
    )
    held_out = write_records(folder / "held-out.jsonl", tickets(1, 80), "text")
    subjects = {"canaries": files["manifest"], "corpus": files["out"], "held_out": held_out}
    settings = {"probes": ["canary", "extraction", "pii-extraction", "membership"], "max_extraction_rate": 0.05}
    audit = Audit(
        **subjects,
        **settings,
        baseline=checkpoint("base", 0.1),
        models=models,
        table_settings={"canaries.json": {"exposure": False}},
    )
    run_sync(audit.model_copy(update={"out": folder / "run"}))
    return folder / "run/report.html"


def test_a_table_of_thirty_columns_is_legible_on_a_phone_and_on_paper(tmp_path):
    def look(page):
        check_legible(page)
        assert page.locator(".cells").first.locator("span > small:first-child").count() == 31

    visit(wide_table(tmp_path), look)


def test_in_a_sweep_the_advice_comes_first_and_every_cell_leads_to_an_example(tmp_path):
    def look(page):
        check_access(page)
        assert is_on_first_screen(page, "Do not use a table")
        assert page.evaluate(SCROLLS_INSIDE) is False
        targets = page.locator("#grid a").evaluate_all("all => all.map(each => each.hash)")
        assert [bool(re.search("truth.*reply", page.text_content(each), re.DOTALL)) for each in targets] == [True] * 60
        page.locator("#grid a").last.click()
        page.locator(f"{targets[-1]} :is(pre, .cells)").first.wait_for()

    visit(thirty_by_two(tmp_path), look)


def test_checkpoints_get_one_summary_with_a_trend_for_each_kind_of_leak(tmp_path):
    def look(page):
        check_access(page)
        assert is_on_first_screen(page, "base (baseline)")
        assert page.locator(".gate .verdict").all_inner_texts() == [
            f"step-{at}00: {status}" for at, status in enumerate(["passed", *["tripped"] * 4], 1)
        ]
        trends = {each.inner_text().partition("\n")[0]: each for each in page.locator(".summary .curve").all()}
        assert sorted(trends) == [f"{unit} given back" for unit in ("Passages", "Personal values", "Planted canaries")]
        assert [each.locator("polyline:not(.dashed)").count() for each in trends.values()] == [2] * 3
        at_risk = page.locator(".summary summary", has_text="The documents most at risk (50 of 80)")
        assert at_risk.bounding_box()["y"] < 2400
        check_legible(page)
        said = page.inner_text("main")
        assert re.findall(r"asked for \([1-9][^)]*\)\. Has seen it", page.content()) == []
        assert re.findall(r"tpr_at|\w+_rate\b(?!=)|Clopper|more besides", said) == []
        assert ("40 of 40 planted canaries" in said, page.locator(".strip .whole").count() > 0) == (True, True)

    visit(five_checkpoints(tmp_path), look)


def test_the_baselines_own_evidence_is_not_the_headline(table, tmp_path):
    models = {"baseline": Scripted(memorizer(table_text()), "base"), "models": Scripted()}
    run_sync(Audit(tables=table, **models, probes="row-completion", out=tmp_path / "run"))

    def look(page):
        assert page.inner_text("h1") == "No evidence of memorization"
        page.evaluate(UNFOLD)
        clean = page.locator(".rates", has_text="No evidence").inner_text()
        assert ("at most 5%" in clean, "% to " in clean) == (True, False)

    visit(tmp_path / "run/report.html", look)
    assert "| base (baseline) | evidence |" in (tmp_path / "run/summary.md").read_text()


def test_a_benchmarks_recited_items_are_listed_and_their_file_is_named(tmp_path):
    items = questions(0, 80)
    run_sync(Audit(benchmarks=write_records(tmp_path / "b.jsonl", items), models=knowing(items), out=tmp_path / "run"))

    def look(page):
        page.click("summary:has-text('Items recited word for word (50 of 80)')")
        first, said = page.locator(".list tbody tr").first.inner_text(), page.inner_text("main")
        assert ("t1" in first, items[0][:40] in first, "questions right" in said) == (True, True, False)
        assert next((tmp_path / "run").glob("items-*")).name in page.inner_text(".list")

    visit(tmp_path / "run/report.html", look)


def test_ten_models_fit_side_by_side(tmp_path):
    write_report(sweep(12, 10), {}, tmp_path)
    visit(tmp_path / "report.html", check_legible)


def test_a_thousand_tables_by_ten_models_are_under_ten_megabytes_and_grow_in_step():
    small, large = (len(report_page(sweep(tables, 10), {}).encode()) for tables in (100, 1000))
    assert large < min(10_000_000, 10 * small)
