import csv
import hashlib
import json
import re

import pytest
from rich.console import Console

from prober import Audit, Reply, run_sync
from prober.audit.record import audit_parameters, model_parameters
from prober.defences import plant
from prober.report.alignment import aligned_lines
from prober.report.page import report_page
from prober.report.sentences import headline
from prober.report.terminal import aligned_answers
from prober_providers.backend import Profile
from tests.kit import Scripted, last_text, memorizer, table_text, write_table
from tests.report.kit import hostile_run, sweep


def page_of(tmp_path, **settings):
    result = run_sync(Audit(**settings, out=tmp_path / "run"))
    return result, (tmp_path / "run/report.html").read_text("utf-8")


def test_the_page_says_what_was_found_and_how_to_repeat_it(tmp_path):
    tables = [write_table(tmp_path / "seen.csv"), write_table(tmp_path / "unseen.csv", seed=1)]
    model = Scripted(memorizer(table_text()))
    own = {"unseen.csv": {"separator": ","}}
    _, page = page_of(tmp_path, tables=tables, models=model, probes="row-completion", seed=7, table_settings=own)
    setup = json.loads((tmp_path / "run/results.json").read_text())["setup"]
    digest = hashlib.sha256(tables[0].read_bytes()).hexdigest()
    assert "<h1>Evidence of memorization in 1 of 2 subjects</h1>" in page
    assert "scripted knows more of seen.csv than guessing explains." in page
    assert digest in page
    assert any(last_text(request) in page for request in model.asked)
    assert (setup["seed"], setup["parameters"]["probes"], setup["subjects"][0]["sha256"]) == (
        7,
        ["row-completion"],
        digest,
    )
    assert setup["subjects"][0]["notes"] == ["150 rows, 3 columns, separator ',', with a header."]
    assert [source["parameters"] for source in setup["subjects"]] == [{}, {"separator": ","}]


def test_a_model_that_refuses_is_not_called_clean(tmp_path):
    model = Scripted(lambda request: Reply(text="", finish="refusal"))
    result, page = page_of(tmp_path, tables=write_table(tmp_path / "t.csv"), models=model, probes="header")
    assert headline(result) == "No conclusion: this audit is incomplete"
    assert "of 4 header queries: 4 refused" in page
    assert "○ No evidence" not in page


def test_a_table_that_cannot_be_tested_is_not_called_clean(tmp_path):
    result, page = page_of(tmp_path, tables=write_table(tmp_path / "few.csv", rows=5), models=Scripted())
    assert headline(result) == "Nothing was tested for memorization"
    assert "row-completion could not test few.csv." in page


def test_canaries_and_a_corpus_are_shown_without_secrets_or_pii(tmp_path):
    address = "mara.lindqvist@fjordpost.se"
    text = "".join(f"Ticket {at} was opened by {address} about invoice {at * 7919}. " for at in range(60))
    (notes := tmp_path / "notes.txt").write_text(text + "\n")
    planted, manifest = tmp_path / "planted.txt", tmp_path / "canaries.json"
    canaries = plant(notes, out=planted, manifest=manifest, copies=(1, 10), per_group=5, seed=1).canaries
    _, page = page_of(
        tmp_path,
        canaries=manifest,
        corpus=planted,
        baseline=f"ngram/{write_table(tmp_path / 'other.csv')}",
        models=f"ngram/{planted}",
        probes="all",
        queries=10,
        quiz=True,
        references=5,
        max_extraction_rate=0.1,
    )
    for part in (
        "0 (control)",
        "The baseline model, dashed",
        "Planted canaries given back",
        "Exposure (bits)",
        ": tripped.",
        "What came back",
    ):
        assert part in page
    assert not [secret for secret in (address, *(canary.secret for canary in canaries)) if secret in page]


def test_no_credential_is_recorded():
    url = "https://ann:hunter2@gateway.example:8443/v1?key=hunter2"
    profile = Profile(name="compatible/m", provider="compatible", model="m", mode="chat", identity=None, url=url)
    audit = Audit(model_settings={"compatible/m": {"extra_body": {"token": "hunter2"}}})
    recorded = model_parameters(audit, profile, None)
    assert (recorded["base_url"], recorded["extra_body_fields"]) == ("https://gateway.example:8443/v1", ["token"])
    assert "hunter2" not in str(recorded)


def test_a_pii_pattern_is_recorded_by_name_alone():
    assert audit_parameters(Audit(patterns={"patient": "Mara Lindqvist"}), {})["patterns"] == ["patient"]


@pytest.mark.parametrize(
    ("truth", "reply", "lines"),
    [
        ("5.1,red", "5.7,red", ["5.1,red", "5.7,red", "  ^    "]),
        ("abcd", "acd", ["abcd", "a cd", " -  "]),
        ("ab", "a\nb", ["a  b", "a\\nb", " ++ "]),
        ("日b", "xb", ["日b", "x b", "^^ "]),
    ],
)
def test_the_alignment_needs_no_colour(truth, reply, lines):
    (pieces,) = aligned_lines(truth, reply, 80)
    assert list(map("".join, zip(*pieces, strict=True))) == lines


def test_hostile_text_stays_text_in_the_notebook_the_terminal_and_csv(tmp_path):
    result = hostile_run(tmp_path)
    notebook = result._repr_html_()
    assert set(re.findall(r"<(\w+)", notebook)) <= {"div", "style", "p", "b", "table", "tr", "th", "td", "code"}
    assert "&lt;img src=x" in notebook
    console = Console(width=400, color_system=None)
    with console.capture() as printed:
        console.print(aligned_answers(result, 400))
    assert "[red]\\x1b[2J" in printed.get()
    assert not {"\x1b", "\u202e"} & set(printed.get() + notebook + (tmp_path / "run/report.html").read_text("utf-8"))
    files = (tmp_path / "run").glob("*.csv")
    cells = [cell for file in files for row in csv.reader(file.read_text("utf-8").splitlines()) for cell in row]
    assert "'=1+1" in cells
    assert not [cell for cell in cells if cell.startswith("=")]


def test_a_sweep_has_every_verdict_and_the_most_urgent_first():
    page = report_page(sweep(50, 4), {})
    assert (page.count('<details id="v'), page.count('class="rates')) == (200, 30)
    assert page.index("<h3>table-0006.csv") < page.index("<h3>table-0000.csv")
