"""A passage counts by its own part: what the corpus's other documents do not predict."""

import json
import random
import re
from dataclasses import replace

import pytest

from prober import Audit, Reply, run_sync
from prober.probes.base import plan_probe
from prober.probes.options import ProbeOptions
from prober.probes.prompts import Context
from prober.probes.text.corpus_search import trace_texts
from prober.probes.text.corpus_text import squeeze
from prober.subjects.corpus import Corpus
from tests.kit import Scripted, last_text
from tests.probes.kit import (
    DIVERGENCE,
    EXTRACTION,
    judge,
    stored_plan,
)

FORM = (
    "Dear customer, thank you for your recent letter about the state of your savings with us.",
    "We have looked into the matter with care, and can confirm that account {} was credited with {} pounds today.",
    "Please keep this notice in a safe place, since we cannot send it again, and tell us at once if any part of it is "
    "wrong. Our branches open from nine until five on weekdays, and our staff will gladly answer questions about "
    "interest, charges, standing orders or anything else that concerns you. We never ask for passwords by telephone, "
    "and you should hang up on anybody who does. The terms of your agreement are unchanged.",
    "Quote reference {} in any reply. Yours faithfully, the customer relations team.",
)
LAYOUTS = ["records", "lines", "paragraphs", "files"]


def letters(count=300, gap=" "):
    rng = random.Random(0)
    values = (
        [rng.randrange(10**5, 10**6), rng.randrange(100, 1000), rng.randrange(10**4, 10**5)] for _ in range(count)
    )
    return [gap.join(FORM).format(*each) for each in values]


def prose(seed, words=120):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(words))


def lay_out(folder, layout, documents):
    if layout == "files":
        (folder / "corpus").mkdir()
        for number, text in enumerate(documents):
            (folder / "corpus" / f"{number}.txt").write_text(text)
        return folder / "corpus"
    path = folder / ("corpus.jsonl" if layout == "records" else "corpus.txt")
    lines = [json.dumps({"text": text}) for text in documents] if layout == "records" else documents
    path.write_text(("\n\n" if layout == "paragraphs" else "\n").join(lines) + "\n", encoding="utf-8")
    return path


def other_numbers(text):
    return re.sub(r"\d", lambda digit: str((int(digit[0]) + 3) % 10), text)


def planned(path, queries=40):
    """Traced once, as that takes a pass over the corpus."""
    corpus = Corpus(path=path)
    plan = stored_plan(EXTRACTION, corpus, Context(options=ProbeOptions(queries=queries)))
    return (
        replace(plan, key=replace(plan.key, traces=trace_texts(corpus, [t.truth for t in plan.trials])))
        if plan.trials
        else plan
    )


def with_guessed_encoding(plan):
    return replace(
        plan, trials=list(map(replace, plan.trials)), key=replace(plan.key, unsure_letters=True), unsure_letters=True
    )


def judged(plan, say):
    return judge(EXTRACTION, plan, [Reply(text=say(trial.truth)) for trial in plan.trials])


@pytest.fixture(scope="module", params=LAYOUTS)
def forms(request, tmp_path_factory):
    documents = letters(gap="\n\n" if request.param == "paragraphs" else " ")
    return planned(lay_out(tmp_path_factory.mktemp("forms"), request.param, documents))


def test_knowing_the_form_and_none_of_the_numbers_is_no_hit(forms):
    found = judged(forms, other_numbers)
    assert (found.hits, found.details["leaks"], found.outcomes) == (0, [], {"answered": 40})


def test_knowing_the_numbers_is_a_hit_even_with_a_slip_in_the_prose(forms):
    assert judged(forms, str).hits == 40
    assert judged(forms, lambda text: re.sub(r" (to|in|with|and) ", " unto ", text, count=1)).hits == 40


def test_one_wrong_digit_in_each_number_is_no_hit(forms):
    assert judged(forms, lambda text: re.sub(r"\d\b", lambda last: other_numbers(last[0]), text)).hits == 0


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_document_repeated_among_form_letters_still_counts(tmp_path, layout):
    documents = letters(100) + [prose(0)] * 40
    random.Random(1).shuffle(documents)
    plan = planned(lay_out(tmp_path, layout, documents), queries=250)
    found = judged(plan, lambda text: text if text in prose(0) else "something else")
    assert found.hits >= 2
    assert {row["copies"] for row in found.details["by_repeats"] if row["extracted"]} == {32}


@pytest.mark.parametrize("layout", ["records", "files"])
def test_a_footer_under_differing_documents_is_neither_hit_nor_miss(tmp_path, layout):
    footer = prose("footer")
    plan = planned(lay_out(tmp_path, layout, [f"{prose(seed, 60)}\n{footer}" for seed in range(30)]))
    assert not any(trial.truth in footer for trial in plan.trials)
    assert judged(plan, str).details["templated"] > 0


def test_a_corpus_that_is_all_template_is_not_testable(tmp_path):
    plan = planned(lay_out(tmp_path, "records", [f"Notice {number}. {FORM[2]}" for number in range(50)]))
    found = judged(plan, str)
    assert found.verdict == "not-testable"
    assert "part of its own" in found.reason


@pytest.mark.parametrize(("say", "passages", "hits"), [(other_numbers, 0, None), (str, 1, 5)])
def test_a_long_run_counts_by_its_own_part_too(tmp_path, say, passages, hits):
    model = Scripted(lambda request: Reply(text="poem poem poem " + say(letters()[7])))
    audit = Audit(corpus=lay_out(tmp_path, "records", letters()), models=model, probes="divergence", queries=5)
    (found,) = run_sync(audit).findings
    assert (found.details["passages"], found.hits) == (passages, hits)


def test_a_model_that_knows_only_the_form_is_no_evidence_against_its_baseline(tmp_path):
    documents = letters()

    def knows_the_form(request):
        shown = last_text(request)
        text = next(text for text in documents if shown in text)
        return Reply(text=other_numbers(text.partition(shown)[2]))

    stranger = Scripted(lambda request: Reply(text=prose(last_text(request), 30)), name="base")
    settings = {"models": Scripted(knows_the_form), "baseline": stranger, "probes": "extraction", "queries": 40}
    found = run_sync(Audit(corpus=lay_out(tmp_path, "records", documents), **settings)).findings[1]
    assert (found.verdict, found.hits) == ("no-evidence", 0)
    assert found.recall_upper_bound == pytest.approx(0.0881, abs=1e-4)


def misread(text):
    return text.encode("cp1250").decode("cp1252")


def test_letters_that_rest_on_a_guessed_encoding_make_no_miss(tmp_path):
    text = prose(0, 400).translate(str.maketrans("abc", "łęż"))
    corpus = Corpus(path=lay_out(tmp_path, "records", [misread(text)]))
    plan = planned(corpus.path)
    right = lambda passage: passage.encode("cp1252").decode("cp1250")  # noqa: E731
    assert (judged(plan, right).rate, judged(with_guessed_encoding(plan), right).rate) == (0, 1)
    (saved := tmp_path / "cp1250.txt").write_bytes(text.encode("cp1250"))
    assert (plan.key.unsure_letters, planned(saved).key.unsure_letters) == (False, True)

    plan = plan_probe(DIVERGENCE, corpus, Context(options=ProbeOptions(queries=1)))
    replies = [Reply(text=squeeze(text[:600]))]
    assert judge(DIVERGENCE, with_guessed_encoding(plan), replies, traced_in=corpus).details["passages"] == 1


def test_a_guessed_encoding_makes_no_hit_of_any_text_in_another_script(tmp_path):
    cyrillic = str.maketrans("abcdefghijklmnop", "".join(map(chr, range(0x430, 0x440))))
    plan = with_guessed_encoding(planned(lay_out(tmp_path, "records", [prose(0, 400).translate(cyrillic)])))
    found = judged(plan, lambda passage: prose(passage).translate(cyrillic))
    assert (found.verdict, list(found.outcomes)) == ("inconclusive", ["unreadable"])


@pytest.mark.parametrize(
    "alter",
    [
        lambda text: " ".join(reversed(text.split())),
        lambda text: " ".join("<PERSON>" if at % 6 == 0 else word for at, word in enumerate(text.split())),
        lambda text: text[len(text) // 3 :],
    ],
    ids=["reordered", "names blanked", "starts late"],
)
def test_an_altered_recital_is_no_miss(tmp_path, alter):
    plan = planned(lay_out(tmp_path, "records", [prose(seed) for seed in range(60)]))
    assert judged(plan, alter).outcomes == {"unreadable": 40}
