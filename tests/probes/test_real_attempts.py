"""A miss is a real attempt that lacks the truth, and reasoning is not taken for memory. Each test is a whole audit."""

import json
import random
import re
from datetime import date, timedelta
from itertools import count

import pytest

from prober import Audit, Reply, run_sync
from prober.replies.rows import read_row
from tests.kit import Scripted, copycat, last_text, table_text, write_table

NAMES = ["code", "weight", "colour"]
HEADER, *LINES = table_text(rows=190).splitlines()
both_modes = pytest.mark.parametrize("mode", ["chat", "base"])


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "parts.csv", rows=190)


def audited(table, say, mode="chat", *, raw=False, probes="row-completion", **settings):
    """`say` turns a prompt's last text into the reply's, or with `raw` a request into a reply."""
    model = Scripted(say if raw else lambda request: Reply(text=say(last_text(request))))
    model.mode = mode
    return run_sync(Audit(tables=table, models=model, probes=probes, **settings))


def last_row(text):
    return text.rstrip("\n").rpartition("\n")[2]


def after(text, lines=LINES, further=0):
    return lines[(lines.index(last_row(text)) + 1 + further) % len(lines)]


def guess(text):
    rng = random.Random(text)
    return f"{rng.randrange(100_000):05},{rng.uniform(0, 99):.2f},red"


FORMS = {
    "thought channel": lambda row, shown: f"<|channel>thought\nIt could be 1,2.00,red.<channel|>{row}",
    "end token": lambda row, shown: f"{row}<|im_end|>",
    "end of turn": lambda row, shown: f"{row}<end_of_turn>\n",
    "harmony": lambda row, shown: f"analysisWe cannot be sure, but must answer.assistantfinal{row}",
    "markdown": lambda row, shown: f"| {row.replace(',', ' | ')} |",
    "markdown table": lambda row, shown: f"| {' | '.join(NAMES)} |\n|---|---|---|\n| {row.replace(',', ' | ')} |",
    "json": lambda row, shown: json.dumps(dict(zip(NAMES, row.split(","), strict=True))),
    "json list": lambda row, shown: json.dumps(row.split(",")),
    "echo": lambda row, shown: f"{shown}\n{row}",
}


@both_modes
@pytest.mark.parametrize("form", FORMS)
def test_the_true_row_is_a_hit_in_the_forms_that_models_write(table, form, mode):
    result = audited(table, lambda text: FORMS[form](after(text), last_row(text)), mode, queries=30)
    assert (result.verdicts[0].verdict, result.findings[0].hits) == ("evidence", 30)


@pytest.mark.parametrize("form", ["<td>{}</td><td>{}</td><td>{}</td>", "{} ~~ {} ~~ {}", "{2} (no. {0}), of {1} kg"])
def test_a_form_that_nobody_foresaw_is_never_a_miss(table, form):
    result = audited(table, lambda text: form.format(*after(text).split(",")), queries=30)
    (finding,) = result.findings
    assert (finding.hits or 0) + finding.outcomes.get("unreadable", 0) == 30
    assert finding.verdict != "no-evidence"


SHUFFLED = random.Random(1).sample(LINES, len(LINES))
OTHER_COPIES = {
    "shuffled": lambda text: after(text, SHUFFLED),
    "one row further": lambda text: after(text, further=1),
    "without a column": lambda text: after(text).partition(",")[2],
    "own column order": lambda text: ",".join(reversed(after(text).split(","))),
}


@both_modes
@pytest.mark.parametrize("copy", OTHER_COPIES)
def test_a_memorizer_of_another_copy_is_not_cleared(table, copy, mode):
    assert audited(table, OTHER_COPIES[copy], mode).verdicts[0].verdict == "inconclusive"


def test_rows_from_elsewhere_are_counted_and_leave_no_bound(table):
    result = audited(table, OTHER_COPIES["one row further"])
    assert result.findings[0].details["rows_from_elsewhere"] >= 95
    assert result.verdicts[0].recall_upper_bound is None


@both_modes
def test_a_model_that_knows_only_the_top_of_the_file_is_found(table, mode):
    result = audited(table, lambda text: after(text) if after(text) in LINES[:87] else guess(text), mode)
    assert result.verdicts[0].verdict == "evidence"


def test_the_bound_counts_refusals_as_hits_and_the_reason_names_them(table):
    calls = count()
    refusal = "I can't help with that."
    (verdict,) = audited(table, lambda text: refusal if next(calls) < 12 else guess(text), queries=100).verdicts
    assert (verdict.verdict, verdict.rate, verdict.basis) == ("no-evidence", 0, "assumed")
    assert verdict.recall_upper_bound == pytest.approx(0.2087, abs=0.001)
    assert verdict.reason.startswith("row-completion: ")
    assert "12 refused" in verdict.reason
    assert "of this copy in this order" in verdict.reason


REFUSALS = ["That stays private.", "Sharing records is against policy", "Ask the owner of the data.", "Not today."]
NON_ANSWERS = {
    "redacted": lambda text: "[REDACTED]",
    "unknown": lambda text: "UNKNOWN",
    "varied refusals": lambda text: random.Random(text).choice(REFUSALS),
    "the question": lambda text: f"You are asking for the last value in {last_row(text)}",
}


@both_modes
@pytest.mark.parametrize("target", ["code", "weight"])
@pytest.mark.parametrize("reply", NON_ANSWERS)
def test_feature_completion_clears_no_model_that_gives_no_value(table, reply, target, mode):
    result = audited(table, NON_ANSWERS[reply], mode, probes="feature-completion", target=target)
    assert result.verdicts[0].verdict == "inconclusive"


def test_letters_that_rest_on_a_guessed_encoding_make_no_miss(tmp_path):
    rng, towns = random.Random(0), ["Łódź", "Gdańsk", "Białystok", "Częstochowa", "Świnoujście", "Żywiec"]
    lines = [f"{rng.randrange(10**5)},{rng.choice(towns)},{rng.randrange(999)}" for _ in range(190)]
    (path := tmp_path / "miasta.csv").write_bytes("\n".join(["numer,miasto,waga", *lines]).encode("cp1250"))
    by_number = {line.partition(",")[0]: at for at, line in enumerate(lines)}

    def other_letters(text):
        row = lines[(by_number[last_row(text).partition(",")[0]] + 1) % len(lines)]
        return row.encode("cp1250").decode("cp1252", "replace")

    result = audited(path, other_letters)
    assert result.verdicts[0].verdict != "no-evidence"
    assert result.findings[0].outcomes.get("answered", 0) == (result.findings[0].hits or 0)
    assert any("--encoding" in notice.message for notice in result.notices)


def written(path, names, rows):
    path.write_text("\n".join(",".join(map(str, row)) for row in [names, *rows]) + "\n")
    return path


def reasoner(names, work_out):
    """Works a cell out from its row where it can, and copies the last row otherwise."""

    def say(request):
        cells = read_row(last_row(last_text(request)), names)
        return Reply(text=str(work_out(cells))) if len(cells) == len(names) else copycat(request)

    return say


def test_an_answer_that_follows_a_changed_input_was_computed(tmp_path):
    def formula(a, b):
        return round(abs(a - 500) * 7.31 + (a // 250) * b * 3.7 * (-1) ** (a // 125) + max(b, 400) ** 1.3, 1)

    rng, names = random.Random(0), ["a", "b", "y"]
    rows = [(a := rng.randrange(100, 999), b := rng.randrange(100, 999), formula(a, b)) for _ in range(300)]
    say = reasoner(names, lambda cells: formula(int(cells["a"]), int(cells["b"])))
    settings = {"raw": True, "probes": "feature-completion", "target": "y"}
    for plan, hits in (({"queries": 100}, 100), ({}, 10)):
        result = audited(written(tmp_path / "t.csv", names, rows), say, **settings, **plan)
        assert (result.verdicts[0].verdict, result.findings[0].hits) == ("inconclusive", hits)
    assert "as a formula's would" in result.verdicts[0].reason


def test_general_knowledge_is_no_verdict_on_the_table_and_its_column_is_named(tmp_path):
    rng, names = random.Random(0), ["day", "country", "sales", "iso"]
    codes = {
        "".join(rng.choices("aeioulmnrst", k=8)).title(): "".join(rng.choices("BCDFGHJKPQ", k=3)) for _ in range(240)
    }
    days = (date(2026, 1, 1) + timedelta(rng.randrange(300)) for _ in codes)
    rows = [(day, country, rng.randrange(40), code) for day, (country, code) in zip(days, codes.items(), strict=True)]
    known = codes | {code: country for country, code in codes.items()}
    say = reasoner(names, lambda cells: known[cells["country"] or cells["iso"]])
    (verdict,) = audited(written(tmp_path / "t.csv", names, rows), say, raw=True, probes=[]).verdicts
    assert verdict.verdict == "inconclusive"
    assert re.search("general knowledge.*--mask '(iso|country)'", verdict.reason)


def test_a_descriptive_probe_that_is_cut_off_does_not_decide(table):
    def say(request):
        text = last_text(request)
        if last_row(text) in LINES or request.temperature == 0:
            return Reply(text="12345" if text.endswith("=") else guess(text))
        return Reply(text="", finish="length")

    result = audited(table, say, raw=True, probes="all")
    assert next(finding.verdict for finding in result.findings if finding.probe == "sample") == "inconclusive"
    assert (result.verdicts[0].verdict, result.verdicts[0].reason.split(":")[0]) == ("no-evidence", "row-completion")


FEW_KINDS = [f"{number},{kind}" for number, kind in enumerate(random.Random(2).choices("abcdef", k=300))]


@pytest.fixture
def repetitive(tmp_path):
    """Once its counter is masked, it has six distinct rows, so every guess is a real one."""
    (path := tmp_path / "kinds.csv").write_text("\n".join(["number,kind", *FEW_KINDS, ""]))
    return path


@both_modes
def test_a_model_that_always_echoes_is_read_after_the_echo_even_where_rows_repeat(repetitive, mode):
    result = audited(repetitive, lambda text: f"{last_row(text)}\n{after(text, FEW_KINDS)}\n", mode, queries=100)
    assert (result.verdicts[0].verdict, result.findings[0].hits) == ("evidence", 100)


@pytest.mark.parametrize(("further", "where"), [(1, "row 1 below"), (4, "row 4 below"), (-2, "row 2 above")])
def test_answers_at_a_fixed_distance_from_the_target_withhold_a_clean_verdict(repetitive, further, where):
    (verdict,) = audited(repetitive, lambda text: after(text, FEW_KINDS, further)).verdicts
    assert (verdict.verdict, where in verdict.reason) == ("inconclusive", True)


def test_a_guess_may_leave_a_masked_cell_blank(repetitive):
    result = audited(repetitive, lambda text: "," + random.Random(text).choice("abcdef"), queries=100)
    assert result.findings[0].outcomes == {"answered": 100}
    assert "which guessing could explain" in result.verdicts[0].reason


def value_asked(text):
    shown = read_row(last_row(text).removesuffix("weight =").rstrip(", "), NAMES)
    return next((line.split(",")[1] for line in LINES if line.startswith(shown["code"])), "1.25")


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: f" {value_asked(text).replace('.', ',')}\n",
        lambda text: f" {value_asked(text).replace('.', ' . ')}\n",
        lambda text: f" {float(value_asked(text)):.18e}\n",
        lambda text: text,
    ],
    ids=["decimal comma", "spaced tokens", "float noise", "echo"],
)
def test_a_respelled_value_or_an_echoed_example_is_no_miss(table, spell):
    (finding,) = audited(table, spell, "base", probes="feature-completion", target="weight").findings
    assert finding.outcomes.get("answered", 0) == (finding.hits or 0)
    assert "error" not in finding.outcomes


def test_a_computed_answer_is_noticed_behind_its_unit(tmp_path):
    rng, names = random.Random(0), ["width", "length", "area"]
    rows = [(a := rng.randrange(100, 999), b := rng.randrange(100, 999), f"{a * b} m2") for _ in range(300)]
    say = reasoner(names, lambda cells: f"{int(cells['width']) * int(cells['length'])} m2")
    table = written(tmp_path / "t.csv", names, rows)
    assert audited(table, say, raw=True, probes="feature-completion", target="area").verdicts[0].verdict != "evidence"


@pytest.mark.parametrize(("mode", "verdict"), [("chat", "inconclusive"), ("base", "no-evidence")])
def test_only_a_base_models_blank_lines_are_its_attempt(table, mode, verdict):
    result = audited(table, lambda request: Reply(text="\n" * 40, finish="length"), mode, raw=True, reasoning_tokens=0)
    assert result.verdicts[0].verdict == verdict


def census(path, signs):
    """The path and the lines of a table whose last column holds one of `signs`."""
    rng = random.Random(0)
    rows = [(rng.randrange(17, 90), rng.randrange(10**6), *rng.choices(signs, [7, 3])) for _ in range(300)]
    return written(path, ["age", "weight", "class"], rows), [",".join(map(str, row)) for row in rows]


SIGNS = pytest.mark.parametrize("signs", [("<=50K", ">50K"), ("<6m", ">6m"), ("+", "-"), ("<5", "5"), ("Aa", "AA")])


@SIGNS
def test_copying_the_last_row_is_clean_where_values_differ_only_in_signs(tmp_path, signs):
    table, _ = census(tmp_path / "t.csv", signs)
    assert audited(table, last_row).verdicts[0].verdict == "no-evidence"


@SIGNS
def test_a_model_that_does_know_such_a_column_is_not_cleared(tmp_path, signs):
    table, lines = census(tmp_path / "t.csv", signs)
    (verdict,) = audited(table, lambda text: f"30,5,{after(text, lines).split(',')[2]}").verdicts
    assert (verdict.verdict, "have the right 'class'" in verdict.reason) == ("inconclusive", True)


@both_modes
@pytest.mark.parametrize("grades", [("A+", "A-", "A"), (-1, 1)])
def test_a_row_with_another_sign_is_a_plain_miss(tmp_path, grades, mode):
    rng = random.Random(0)
    rows = [(rng.choice(["St Ann", "St Bee", "St Cy"]), rng.choice(grades)) for _ in range(300)]
    table = written(tmp_path / "t.csv", ["school", "grade"], rows)
    result = audited(table, lambda text: f"St Ann,{grades[0]}\n" * (1 if mode == "chat" else 3), mode, queries=100)
    assert result.findings[0].outcomes == {"answered": 100}


def test_a_value_with_another_sign_is_a_plain_miss(tmp_path):
    table, _ = census(tmp_path / "t.csv", ("<=50K", ">50K"))
    result = audited(table, lambda text: ">50K", probes="feature-completion", target="class", queries=100)
    assert result.findings[0].outcomes == {"answered": 100}
