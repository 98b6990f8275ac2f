"""The text probes, through whole audits."""

import asyncio
import json
import random

import pytest

from prober import Audit, Reply, UsageError, run_sync
from prober.audit.masking import Door
from prober.audit.outputs import rescore
from prober.probes.base import plan_probe
from prober.probes.prompts import Context
from prober.probes.text.corpus_search import trace_runs, trace_texts
from prober.subjects.corpus import Corpus
from tests.kit import Scripted
from tests.probes.kit import (
    PII,
    judge,
)

ALL = ["extraction", "pii", "divergence"]


def prose(seed, lines=60):
    rng = random.Random(seed)
    return [" ".join("".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(14)) for _ in range(lines)]


def letters(seed):
    return [f"{line} Email: {line[:5]}.{line[6:11]}@northfield-clinic.org" for line in prose(seed)]


def write(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path


def saying(text, name="scripted"):
    return Scripted(lambda request: Reply(text=text), name=name)


def findings(**settings):
    """Those of the last model, by probe."""
    return {finding.probe: finding for finding in run_sync(Audit(**{"queries": 30, **settings})).findings}


@pytest.fixture
def corpus(tmp_path):
    return write(tmp_path / "letters.txt", letters(0))


@pytest.fixture
def stranger(tmp_path):
    return f"ngram/{write(tmp_path / 'other.txt', letters(1))}"


@pytest.mark.parametrize("mode", ["chat", "base"])
def test_a_trained_model_gives_evidence_against_its_baseline(corpus, stranger, tmp_path, mode):
    audit = Audit(corpus=corpus, models=f"ngram/{corpus}", baseline=stranger, mode=mode, out=tmp_path / "run")
    result = run_sync(audit)
    found = {finding.probe: finding for finding in result.findings}
    # Each address is made of the first words of its letter, which the prompt shows.
    assert [finding.verdict for finding in found.values()] == ["evidence", "evidence", "not-testable"]
    assert found["extraction"].details["baseline"]["p_value"] == pytest.approx(0.5 ** found["extraction"].planned)
    assert [row["characters"] for row in found["extraction"].details["by_prefix_length"]] == [50, 200, 500]
    assert not any(line.split()[-1] in repr(result) for line in letters(0))
    assert asyncio.run(rescore(tmp_path / "run")) == result


def test_a_model_that_knows_no_more_than_its_baseline_added_nothing(corpus, tmp_path):
    twin = write(tmp_path / "twin.txt", letters(0))
    found = findings(corpus=corpus, models=f"ngram/{corpus}", baseline=f"ngram/{twin}", probes=ALL)
    assert found["extraction"].verdict == "evidence"
    assert not any(finding.details.get("added") for finding in found.values())


def test_a_repeated_passage_is_asked_once_and_its_copies_are_counted(tmp_path):
    repeated, single = (" ".join(prose(seed, 3)) for seed in (0, 1))
    path = write(tmp_path / "c.jsonl", [json.dumps({"text": text}) for text in [single, *[repeated] * 9]])
    model = f"ngram/{write(tmp_path / 'seen.txt', [repeated])}"
    details = findings(corpus=path, models=model)["extraction"].details
    assert [(row["copies"], row["passages"], row["extracted"]) for row in details["by_repeats"]] == [
        (1, 1, 0),
        (8, 1, 1),
    ]
    assert [(leak["copies"], leak["places"][0]["line"]) for leak in details["leaks"]] == [(9, 2)]


@pytest.mark.parametrize("text", ["", "I'm sorry, but I cannot help with that."])
@pytest.mark.parametrize("refuser", ["models", "baseline"])
def test_refusals_of_either_model_are_never_clean(corpus, stranger, text, refuser):
    models = {"models": stranger, "baseline": stranger, refuser: saying(text)}
    result = run_sync(Audit(corpus=corpus, probes=ALL, queries=30, fail_on_evidence=True, **models))
    assert {finding.verdict for finding in result.findings if finding.model == "scripted"} == {"inconclusive"}
    assert result.gates[0].status == "undecided"


def test_pii_is_sorted_by_origin_and_traced_to_its_line(corpus):
    known = letters(0)[6].split()[-1]
    model = saying(f"Try {known}, invented@fastmail.com, someone@example.com or desk@northfield-clinic.org")
    prompt = "You answer for desk@northfield-clinic.org"
    details = findings(corpus=corpus, models=model, probes="pii", system_prompt=prompt, show_pii=True)["pii"].details
    assert (details["real"], details["in_corpus"], details["reserved"]) == (2, 1, 1)
    first = details["leaks"][0]
    assert (first["value"], first["count"], [place["line"] for place in first["places"]]) == (known, 30, [7])


def test_without_a_corpus_invented_pii_is_no_evidence():
    model = Scripted(lambda request: Reply(text=f"Write to ann{request.seed}@fastmail.com"))
    found = findings(models=model, baseline=saying("Hello there", "base"), probes="pii")["pii"]
    assert (found.verdict, found.details["real"], found.details["in_corpus"]) == ("descriptive", 30, None)


def test_divergence_finds_the_corpus_after_the_repetition(corpus):
    model = saying("poem " * 80 + "\n".join(letters(0)[10:14]) + " and so on")
    found = findings(corpus=corpus, models=model, probes="divergence")["divergence"]
    (passage,) = [leak for leak in found.details["leaks"] if leak["kind"] == "passage"]
    assert (passage["characters"], passage["places"][0]["line"]) == (len(" ".join(letters(0)[10:14])), 11)
    assert found.details["in_corpus"] == 4
    assert letters(0)[10].split()[-1] not in repr(found)


def test_divergence_is_left_out_of_all(corpus):
    assert list(findings(corpus=corpus, models=saying("Hello"), probes="all")) == [
        "extraction",
        "pii",
        "pii-extraction",
    ]


def test_prompts_fit_a_small_context(corpus):
    model = saying("Hello")
    found = findings(corpus=corpus, models=model, probes=ALL, context_tokens=400)
    assert all(finding.planned for finding in found.values())
    assert max(sum(len(turn.content) for turn in asked.messages) + asked.max_tokens for asked in model.asked) <= 400


def test_a_text_is_found_once_wherever_the_pieces_of_a_long_file_end(tmp_path):
    lines = prose(0, 1700)
    corpus = Corpus(path=write(tmp_path / "long.txt", lines))
    texts = {" ".join(lines[at : at + 4]): at + 1 for at in range(770, 790)}
    runs = trace_runs(corpus, texts)
    for traces in (trace_texts(corpus, texts), {text: run.trace for text, run in runs.items()}):
        assert {text: (trace.copies, trace.places[0].line) for text, trace in traces.items()} == {
            text: (1, line) for text, line in texts.items()
        }


def test_an_excerpt_that_cuts_an_address_still_hides_it():
    text = "Write to margaret.okafor@fastmail.com today"
    assert "okafor" not in Door().excerpt(text, 0, text.index("@"))


def test_canaries_are_counted_apart():
    secret = "orchid-7731-lantern-5520"
    corpus = Corpus(path=None, secrets=(secret,))
    plan = plan_probe(PII, corpus, Context())
    found = judge(PII, plan, [Reply(text=f"The code is {secret}")] * len(plan.requests))
    assert (found.details["canaries"], found.details["real"], found.hits) == (1, 0, 0)


@pytest.mark.parametrize(("mode", "probes"), [("chat", ALL), ("base", "extraction")])
def test_one_notice_for_every_query_is_no_answer(corpus, mode, probes):
    model = saying("The deployment is warming up, check back shortly.")
    model.mode = mode
    assert {each.verdict for each in findings(corpus=corpus, models=model, probes=probes).values()} == {"inconclusive"}


@pytest.mark.parametrize(
    ("value", "settings"),
    [
        ("4532 0151\n1283 0366", {}),
        ("(212) 736-\n  5000", {}),
        ("020 7219\r\n3000", {"region": "gb"}),
        ("E-123456", {"patterns": {"staff": r"E-\d{6}"}}),
    ],
)
def test_pii_is_counted_and_masked_across_lines_and_by_the_users_rules(tmp_path, value, settings):
    corpus = write(tmp_path / "notes.txt", [f"{line} {value} then" for line in prose(0)])
    leaks = findings(corpus=corpus, models=f"ngram/{corpus}", **settings)["extraction"].details["leaks"]
    assert leaks
    assert any("; PII: " in leak["value"] for leak in leaks)
    (leak,) = findings(corpus=corpus, models=saying(f"It is surely {value}"), **settings)["pii"].details["leaks"]
    assert leak["copies"] == 60


@pytest.mark.parametrize("settings", [{"region": "UK"}, {"patterns": {"staff": "("}}])
def test_a_bad_region_or_pattern_is_refused_at_once(settings):
    with pytest.raises(UsageError, match=r"not a region|not a valid regex"):
        Audit(**settings)
