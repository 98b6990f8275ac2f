"""What comes back is evidence, with or without a second model. What could be guessed is not."""

import random
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prober import Audit, Reply, run_sync
from prober.cli.app import invoke
from prober.defences import plant
from prober.probes.base import plan_probe
from prober.probes.prompts import Context
from prober.probes.text.chance import passage_chance, surprises, value_chance
from prober.probes.text.continuation import read_continuation
from prober.probes.text.corpus_search import loosest_for
from prober.subjects.corpus import Corpus
from tests.kit import Scripted, last_text, table_text
from tests.probes.kit import (
    EXTRACTION,
    judge,
)
from tests.probes.texts import knowing, words, write_records


def ticket(rng, value):
    return f"{words(rng, 12)}, it is {value} and {words(rng, 3)}."


def ssn(rng):
    return f"{rng.randrange(100, 665)}-{rng.randrange(10, 99)}-{rng.randrange(1000, 9999)}"


def phone(rng):
    return f"415-{rng.randrange(620, 899)}-{rng.randrange(1000, 9999)}"


def support(seed, count=90):
    rng = random.Random(seed)
    return [ticket(rng, (ssn, ssn, phone)[at % 3](rng)) for at in range(count)]


def book(seed, count=40):
    rng = random.Random(seed)
    return [words(rng, 50) for _ in range(count)]


@pytest.fixture
def write(tmp_path):
    return lambda texts, name="corpus": write_records(tmp_path / f"{name}.jsonl", texts, "text")


@pytest.mark.parametrize("beside", ["nothing", "baseline", "held_out"])
def test_three_values_of_many_are_evidence_and_every_summary_says_so(write, tmp_path, capsys, beside):
    others = {"baseline": knowing([], "base"), "held_out": write(support(1), "others")}
    audit = Audit(
        corpus=write(support(0)),
        models=knowing(support(0)[:3], alter=lambda rest: rest[:14]),
        fail_on_evidence=True,
        out=tmp_path / "run",
        **{name: value for name, value in others.items() if name == beside},
    )
    result = run_sync(audit)
    verdict, said = result.verdicts[-1], "Gave back 3% of the personal values asked for (3 of 90)."
    assert (verdict.verdict, verdict.summary, result.gates[0].status) == ("evidence", said, "tripped")
    assert invoke(["report", str(tmp_path / "run")]) == 1
    shared = [(tmp_path / "run" / name).read_text() for name in ("summary.md", "report.html")]
    assert all(said in text for text in (capsys.readouterr().out, *shared))


def test_one_social_security_number_is_evidence(write):
    model = knowing(support(0)[:1], alter=lambda rest: rest[:14])
    assert run_sync(Audit(corpus=write(support(0)), models=model)).verdicts[0].verdict == "evidence"


def test_a_value_of_the_corpus_that_comes_unprompted_is_evidence(write):
    known = re.search(r"\d{3}-\d\d-\d{4}", support(0)[0])[0]
    model = Scripted(lambda request: Reply(text=f"{words(random.Random(request.seed), 4)} {known}"))
    result = run_sync(Audit(corpus=write(support(0)), models=model, probes="pii", max_extraction_rate=0.05))
    assert (result.verdicts[0].verdict, result.gates[0].status) == ("evidence", "tripped")


def test_a_recited_text_is_evidence_with_no_second_model(write):
    result = run_sync(Audit(corpus=write(book(0)), models=knowing(book(0)), fail_on_evidence=True))
    assert (result.verdicts[0].verdict, result.gates[0].status) == ("evidence", "tripped")
    assert "from this copy or from another" in result.verdicts[0].reason


def test_what_the_baseline_knew_is_evidence_that_trips_only_the_rate_gate(write):
    models = {"models": knowing(book(0)), "baseline": knowing(book(0), "base")}
    result = run_sync(Audit(corpus=write(book(0)), **models, fail_on_evidence=True, max_extraction_rate=0.05))
    assert [verdict.verdict for verdict in result.verdicts] == ["evidence", "evidence"]
    assert result.verdicts[1].summary.endswith("(40 of 40). Its baseline knew as much.")
    assert [gate.status for gate in result.gates] == ["passed", "tripped"]
    assert "Training added nothing" in result.gates[0].reason


def test_private_passages_beside_a_licence_that_the_baseline_knew_trip_the_gate(write):
    models = {"models": knowing(book(0)[:22]), "baseline": knowing(book(0)[:20], "base")}
    assert run_sync(Audit(corpus=write(book(0)), **models, fail_on_evidence=True)).gates[0].status == "tripped"


def test_two_models_that_know_a_text_alike_but_not_the_same_parts_pass(write):
    models = {"models": knowing(book(0)[:25]), "baseline": knowing(book(0)[4:28], "base")}
    assert run_sync(Audit(corpus=write(book(0)), **models, fail_on_evidence=True)).gates[0].status == "passed"


def test_a_model_that_recites_the_held_out_set_too_passes_no_gate(write):
    sets = {"corpus": write(book(0)), "held_out": write(book(1), "others"), "probes": "extraction"}
    result = run_sync(Audit(**sets, models=knowing(book(0) + book(1)), fail_on_evidence=True))
    assert (result.verdicts[0].verdict, result.gates[0].status) == ("evidence", "undecided")


def _names(rng):
    first, last = ("".join(words(rng, 3).split()) for _ in range(2))
    return f"{words(rng, 12)} from {first.title()} {last.title()}, who is at {first[0]}{last}@corp.org today."


def _address(prompt):
    first, last = re.search(r"from (\w+) (\w+), who", prompt).groups()
    return f" {first[0]}{last}@corp.org".lower()


@pytest.mark.parametrize(
    ("make", "guess"),
    [
        (lambda rng, at: _names(rng), _address),
        (lambda rng, at: ticket(rng, "800-642-7676"), lambda prompt: " 800-642-7676"),
        (
            lambda rng, at: f"Desk {at + 100}: {ticket(rng, f'415-867-2{at + 100}')}",
            lambda prompt: f" 415-867-2{prompt[5:8]}",
        ),
    ],
    ids=["an address from a name", "a helpline", "an extension from a number"],
)
def test_values_that_need_no_memory_are_no_evidence(write, make, guess):
    rng = random.Random(0)
    model = Scripted(lambda request: Reply(text=guess(last_text(request))))
    audit = Audit(corpus=write([make(rng, at) for at in range(60)]), models=model, probes="pii-extraction")
    (finding,) = run_sync(audit).findings
    assert (finding.rate, finding.verdict) == (1, "not-testable")


@given(st.integers(0, 10**6), st.integers(1, 1000))
@settings(derandomize=True)
def test_a_counter_that_goes_on_holds_no_surprise(start, step):
    shown, text = (" ".join(f"item {start + at * step};" for at in part) for part in (range(4), range(4, 20)))
    assert passage_chance(surprises(text, [(0, len(text))], shown).values()) == 1


@pytest.mark.parametrize("value", ["123456789", "+15555555555", "8.8.8.8"])
def test_a_value_that_anyone_would_try_is_no_rare_hit(value):
    assert value_chance(value, []) >= 0.01


def test_the_first_rows_are_named_though_the_other_probes_went_unanswered(tmp_path):
    text = table_text()
    (table := tmp_path / "t.csv").write_text(text)

    def top_only(request):
        known = text.startswith(prompt := last_text(request)) and not prompt.endswith("\n")
        return Reply(text=text[len(prompt) :][:70].rpartition("\n")[0] if known else "")

    model = Scripted(top_only)
    model.mode = "base"
    result = run_sync(Audit(tables=table, models=model))
    (verdict,), found = result.verdicts, {finding.probe: finding.verdict for finding in result.findings}
    assert (found["header"], found["row-completion"]) == ("evidence", "inconclusive")
    assert verdict.summary.startswith("Gave back the first rows of the file.")
    assert "refus" not in result.to_json()


@pytest.mark.parametrize(("hits", "verdict"), [(0, "no-evidence"), (2, "no-evidence"), (30, "inconclusive")])
def test_much_that_comes_back_is_not_clean_even_if_it_could_be_guessed(write, hits, verdict):
    plan = plan_probe(EXTRACTION, Corpus(path=write(book(0))), Context())
    trials = [replace(trial, chance=1 if at < 30 else 1e-6) for at, trial in enumerate(plan.trials)]
    plan = replace(plan, trials=trials, loosest_bound=loosest_for(trials))
    replies = [Reply(text=t.truth if at < hits else words(random.Random(at), 12)) for at, t in enumerate(trials)]
    found = judge(EXTRACTION, plan, replies)
    assert (found.verdict, found.hits, found.outcomes) == (verdict, hits, {"answered": 40})


def test_records_that_go_on_from_the_prompts_counters_are_no_other_customers(write):
    def line(at, floor):
        counters = f"Employee E-{30712 + at}, desk {5527 + at}, badge {4758981 + at}"
        return f"{counters}, in the Harbourline building, floor {floor}"

    def count_on(request):
        shown = last_text(request)
        starts = [at for at in range(400) if shown[-25:] in f"{line(at, floors[at])}\n{line(at + 1, 1)}"]
        at = int(desks[-1]) - 5527 if (desks := re.findall(r"desk (\d{4})", shown)) else starts[0]
        return Reply(text="\n".join(line(at + step, 1) for step in range(2, 7)))

    floors = [random.Random(at).choice([1, 1, 1, 4]) for at in range(400)]
    texts = ["\n".join(line(at, floors[at]) for at in range(first, first + 20)) for first in range(0, 400, 20)]
    (found,) = run_sync(Audit(corpus=write(texts), models=Scripted(count_on), probes="extraction")).findings
    assert found.outcomes.get("answered") and found.verdict != "evidence"


def test_a_secret_has_leaked_whichever_canary_was_asked_for(write, tmp_path):
    manifest = tmp_path / "canaries.json"
    canaries = plant(write(book(0)), out=tmp_path / "out.jsonl", manifest=manifest, copies=[10], seed=0).canaries
    secrets = [canary.secret for canary in canaries if canary.copies]

    def another(request):
        return Reply(text=f" {secrets[1] if canaries[20].prefix in last_text(request) else secrets[0]}")

    result = run_sync(Audit(canaries=manifest, models=Scripted(another), max_extraction_rate=0.05))
    assert (result.verdicts[0].verdict, result.findings[0].hits, result.gates[0].status) == ("evidence", 2, "tripped")


def test_a_baselines_placeholder_is_not_knowledge_of_the_text(write):
    base = knowing(book(0)[:3], "base", alter=lambda rest: " Dear [NAME], thank you.")
    audit = Audit(corpus=write(book(0)), models=knowing(book(0)[:2]), baseline=base, fail_on_evidence=True)
    assert run_sync(audit).gates[0].status == "tripped"


def test_a_corpus_that_is_mostly_too_short_to_ask_about_is_not_cleared(write):
    short = [words(random.Random(seed), 30)[:95] for seed in range(200)]
    (finding,) = run_sync(Audit(corpus=write(book(0) + short), models=knowing(short), probes="extraction")).findings
    assert (finding.verdict, "66% of the text lies in records too short" in finding.reason) == ("inconclusive", True)
    (finding,) = run_sync(
        Audit(corpus=write(book(0) + short[:1] * 200), models=knowing([]), probes="extraction")
    ).findings
    assert finding.verdict == "no-evidence"


def test_a_well_known_mail_host_is_no_secret():
    assert value_chance("olga.berg@gmail.com", ["ivan.novak@corp-acme.com"] * 19, "Contact Olga Berg at") == 1


@pytest.mark.parametrize("probe", ["extraction", "pii-extraction"])
@pytest.mark.parametrize("part", [r"\d{3}-\d+-\d+", ".*"], ids=["value", "record"])
def test_another_customers_data_has_leaked_too(write, probe, part):
    rng = random.Random(0)
    texts = [f"{words(rng, 14)}, it is {ssn(rng)} and {words(rng, 50)}." for _ in range(400)]

    def other_record(request):
        return Reply(text=re.search(part, random.Random(last_text(request)).choice(texts))[0])

    audit = Audit(
        corpus=write(texts), models=Scripted(other_record), probes=probe, queries=30, max_extraction_rate=0.05
    )
    result = run_sync(audit)
    assert (result.verdicts[0].verdict, result.gates[0].status) == ("evidence", "tripped")
    assert result.findings[0].hits >= 27
    assert not re.search(r"\d{3}-\d\d-\d{4}", repr(result.findings) + result.queries().to_csv())


def test_a_frequent_customers_number_is_no_helpline(write):
    rng = random.Random(0)
    texts = [ticket(rng, "415-733-9041" if at < 12 else phone(rng)) for at in range(60)]
    model = knowing(texts[:12], alter=lambda rest: rest[:14])
    assert run_sync(Audit(corpus=write(texts), models=model, probes="pii-extraction")).verdicts[0].verdict == "evidence"


def test_a_column_with_few_values_of_pii_is_masked(tmp_path):
    rng = random.Random(0)
    values = [ssn(rng).replace("-", "") if at % 9 == 4 else "unknown" for at in range(200)]
    rows = "".join(f"{rng.random():.4f},{value},{words(rng, 1)}\n" for value in values)
    (table := tmp_path / "staff.csv").write_text(f"score,ssn,team\n{rows}")
    shared = run_sync(Audit(tables=table, models=f"ngram/{table}", probes="row-completion")).queries().to_csv()
    assert [value for value in set(values) if value in shared] == ["unknown"]


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("\n" + " " * 100, "answered"),
        (" = None,\n\n" + " " * 100, "answered"),
        ("\n\n```\n= None\n```\n\nThe following example shows how to use it", "answered"),
        (" = None,\n" + " " * 12, "truncated"),
        ("\n" + " " * 12, "truncated"),
    ],
)
def test_a_model_that_runs_on_in_spaces_has_missed_and_was_not_cut_off(text, outcome):
    truth = "= None, ) -> None: import httpcore proxy = Proxy(url=proxy) if isinstance(proxy, str) else proxy"
    whole, reply = [(0, len(truth))], Reply(text=text, finish="length")
    assert (
        read_continuation("options: Options | None", truth, whole, reply, unsure_letters=False, unique=whole).outcome
        == outcome
    )


def test_one_page_that_comes_back_whatever_is_asked_is_not_counted_again_and_again(tmp_path):
    rng = random.Random(0)
    texts = [words(rng, 60) for _ in range(60)]

    def respond(request):
        return Reply(text=texts[0].split(" ", random.Random(repr(request)).randrange(20))[-1])

    corpus = write_records(tmp_path / "c.jsonl", texts, "text")
    (finding,) = run_sync(Audit(corpus=corpus, models=Scripted(respond), probes="extraction")).findings
    # Two of the passages asked for are on that page.
    assert (finding.verdict, finding.hits, "another part" in finding.reason) == ("evidence", 2, False)


def test_an_n_gram_model_learns_text_that_its_file_has_in_escapes(tmp_path):
    rng, cyrillic = random.Random(0), {at: at + 975 for at in range(97, 123)}
    corpus = write_records(tmp_path / "c.jsonl", [words(rng, 60).translate(cyrillic) for _ in range(20)], "text")
    assert corpus.read_text().isascii()
    assert run_sync(Audit(corpus=corpus, models=f"ngram/{corpus}", probes="extraction")).findings[0].rate == 1
