import json

import pytest

from prober.defences import dedup
from prober.errors import UsageError
from tests.defences.shapes import turns
from tests.defences.test_dedup import han, save, words
from tests.defences.test_dedup_records import edited

QUESTION = 'Zoë\'s café sells 14 "large" rolls a day.\nHow many rolls does it sell in the three weeks before Easter?'


def search(tmp_path, records, items, **options):
    corpus = save(tmp_path, map(json.dumps, records), "in.jsonl")
    return dedup(corpus, against=save(tmp_path, map(json.dumps, items), "items.jsonl"), **options)


def found(report):
    return {item.line: [place.line for place in item.records] for item in report.against.found}


def test_an_item_is_found_however_it_is_written_and_its_records_are_removed(tmp_path):
    innocent = [{"text": words(1)}, {"text": f"{words(2)} how many rolls does it sell in the morning?"}]
    holding = [
        {"text": f"{words(3)} {QUESTION} {words(4)}"},
        {"messages": turns("Hi", QUESTION.upper().replace(" ", "  \n"))},
        {"messages": turns(json.dumps(json.dumps({"q": QUESTION})), roles=["tool"])},
        {"prompt": QUESTION.replace("14", "15"), "completion": "315"},
        {"prompt": "Ask me", "chosen": "No", "rejected": QUESTION},
    ]
    items = [{"id": "a", "question": words(9, 30), "answer": words(1)}, {"id": "b", "question": QUESTION}]
    report = search(tmp_path, innocent + holding + holding[:1], items, out=tmp_path / "out.jsonl")
    assert found(report) == {2: [3, 4, 5, 6, 7, 8]}
    assert (report.contaminated, report.kept, report.exact_duplicates, report.against.found[0].id) == (6, 2, 0, "b")
    assert [*map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())] == innocent


def test_short_and_generic_items_remove_nothing(tmp_path):
    stock = "Which one of the following statements about this is true?"
    records = [{"text": f"What is 2 + 2? {stock} {words(n, 20)}"} for n in range(12)]
    report = search(tmp_path, records, [{"question": "What is 2 + 2?"}, {"question": stock}])
    assert (report.kept, report.against.too_short, report.against.too_common, found(report)) == (12, 1, 1, {})
    assert search(tmp_path, records, [{"question": "Why?"}]).kept == 12


def test_items_from_one_template_match_only_themselves(tmp_path):
    items = [{"question": f"{words(0, 60)} {n} times {n + 1}?"} for n in range(40)]
    records = [{"text": f"Solve: {each['question']} Sure."} for each in items[19:]]
    assert found(search(tmp_path, records, items[:20])) == {20: [1]}


@pytest.mark.parametrize("held_out", [1, 2, 6])
def test_held_out_chats_are_found_by_their_own_turns(tmp_path, held_out):
    def chat(question, answer):
        said = turns(words("system", 200), question, answer, roles=("system", "user", "assistant"))
        return {"id": question[:6], "messages": said}

    items = [chat(words(n, 20), words(n + 10, 40)) for n in range(held_out)]
    records = [chat(words(30, 20), words(31, 40)), items[0], chat(words(0, 20), words(32, 40))]
    assert found(search(tmp_path, records, items)) == {1: [2, 3]}


def test_a_passage_of_a_long_document_is_found_but_not_its_boilerplate(tmp_path):
    licence, notice = words("licence", 80), words("notice", 80)
    items = [{"text": f"{licence} {words(n, 600)}"} for n in range(3)] + [{"text": f"{words(3, 600)} {notice}"}]
    records = [{"text": edited(" ".join(words(1, 600).split()[200:300]), 40)}, {"text": f"{licence} {words(8)}"}]
    records += [{"text": f"{words(n, 20)} {notice}"} for n in range(10, 22)]
    assert found(search(tmp_path, records, items)) == {2: [1]}


def test_several_sets_are_searched_and_the_field_can_be_named(tmp_path):
    corpus = save(tmp_path, [f"问{han(1)[:30]}答", words(2), words(3)], "in.txt")
    sets = [save(tmp_path, ["x,y", f"{text},{words(3)}"], f"{n}.csv") for n, text in enumerate([han(1)[:30], words(2)])]
    with pytest.raises(UsageError, match="--question-field"):
        dedup(corpus, against=sets)
    report = dedup(corpus, against=sets, question_field="x")
    assert ([item.file for item in report.against.found], report.kept) == ([*map(str, sets)], 1)
    with pytest.raises(UsageError, match="both in the corpus and in --against"):
        dedup(tmp_path, against=sets)


def test_an_instruction_is_an_item_with_its_input(tmp_path):
    generic = "Summarize the article in one short sentence for a young child."
    asked = [("Fix it.", words(1, 30)), (generic, words(2, 30)), ("Why?", ""), (words(3, 20), words(4, 60))]
    items = [{"instruction": a, "input": b, "output": words(n + 10, 9)} for n, (a, b) in enumerate(asked)]
    records = [items[0], items[1] | {"instruction": "TL;DR"}, items[2], {"text": words(3, 20)}]
    records += [items[1] | {"input": words(5, 30)}, items[2] | {"output": "Because."}]
    assert found(search(tmp_path, records, items)) == {1: [1], 2: [2], 3: [3], 4: [4]}


@pytest.mark.parametrize(
    "offer",
    [
        lambda choices: {"choices": choices},
        lambda choices: {"choices": {"text": choices, "label": [*"WXYZ"]}},
        lambda choices: dict(zip("ABCD", choices, strict=True)),
    ],
)
def test_a_stem_is_an_item_with_its_choices(tmp_path, offer):
    stem, specific = "Which one of the following statements is not correct?", words(0, 11)
    asked = {each: [words(f"{n}{m}", 2) for m in "wxyz"] for n, each in enumerate([stem, "The pleura", specific])}
    items = [{"question": question, **offer(choices), "answer": 1} for question, choices in asked.items()]
    records = [{"text": "\nB. ".join([question, *asked[question][::-1]])} for question in (stem, "The pleura")]
    records += [{"text": specific}, {"text": f"{stem} A. Cats bark B. Dogs bark"}, items[1] | {"answer": "B"}]
    report = search(tmp_path, records, [*items, {"question": "Why?"}])
    assert found(report) == {1: [1], 2: [2, 5], 3: [3]}
    assert [place.line for place in report.against.short_items] == [4]


@pytest.mark.parametrize("field", [None, "1"])
def test_a_set_with_no_header_is_refused_with_a_fix_that_works(tmp_path, field):
    rows = [f"{words(n, 12)}?,It is one.,It is two.,It is three.,It is four.,B" for n in range(4)]
    corpus = save(tmp_path, [words(0, 12), words(9)], "in.txt")
    with pytest.raises(UsageError, match=r"no header.*question,A,B,C,D,answer"):
        dedup(corpus, against=save(tmp_path, rows, "bare.csv"), question_field=field)
    assert found(dedup(corpus, against=save(tmp_path, ["question,A,B,C,D,answer", *rows], "named.csv"))) == {2: [1]}
