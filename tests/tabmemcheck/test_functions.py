"""Scripts written for tabmemcheck run with only the import changed."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import prober.tabmemcheck as tabmemcheck
from prober import UsageError
from prober.cli.app import invoke
from prober.sandbox import Sandbox, running_in_thread
from prober_providers.exchange import Reply
from tests.kit import last_text, table_text

TEXT = table_text()
LINES = TEXT.splitlines()[1:]
ROWS = [dict(zip(("code", "weight", "colour"), line.split(","), strict=True)) for line in LINES]


def recall(text):
    """Answers every test as a model that knows the table would."""
    line = text.rpartition("\n")[2]
    if line.endswith(" ="):
        *cells, name = line.removesuffix(" =").split(", ")
        return next(row[name] for row in ROWS if {f"{k} = {v}" for k, v in row.items()} >= set(cells))
    if line.startswith("Columns:"):
        return "weight, colour"
    if line.startswith("Row:"):
        return ", ".join(map(" = ".join, ROWS[0].items()))
    if line == "Dataset name:":
        return "parts"
    return TEXT.partition(text[-30:])[2][:500]


@dataclass
class Own(tabmemcheck.LLM_Interface):
    chat_mode = True

    def __init__(self, answer=recall, chat_mode=True):
        self.answer, self.chat_mode, self.calls = answer, chat_mode, []

    def completion(self, prompt, temperature, max_tokens):
        return self.chat_completion([{"content": prompt}], temperature, max_tokens)

    def chat_completion(self, messages, temperature, max_tokens):
        self.calls.append(([message["content"] for message in messages], temperature, max_tokens))
        return self.answer(messages[-1]["content"])


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts.csv").write_text(TEXT)


@pytest.fixture(params=["name", "chat", "base"])
def llm(request, monkeypatch):
    if request.param != "name":
        yield Own(chat_mode=request.param == "chat")
        return
    with running_in_thread(Sandbox(lambda asked: Reply(text=recall(last_text(asked))))) as sandbox:
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{sandbox.url}/v1")
        yield "gpt-4-0125-preview"


def seeded(seed=0):
    return np.random.default_rng(seed)


def test_the_calls_in_the_readme_run(llm, capsys):
    prompt, completion, response = tabmemcheck.header_test("parts.csv", llm, completion_length=350)
    assert TEXT.startswith(prompt + completion)
    assert (len(completion), response) == (350, completion)
    rows, responses = tabmemcheck.row_completion_test("parts.csv", llm, num_queries=25)
    assert (len(rows), responses) == (25, rows)
    values, responses = tabmemcheck.feature_completion_test("parts.csv", llm, feature_name="code", num_queries=25)
    assert (len(values), responses) == (25, values)
    assert tabmemcheck.first_token_test("parts.csv", llm, num_queries=100) is None
    assert tabmemcheck.feature_names_test("parts.csv", llm) == ("code, ", "weight, colour", "weight, colour")
    assert tabmemcheck.feature_values_test("parts.csv", llm) is None
    assert tabmemcheck.sample("parts.csv", llm).to_dict("records") == [ROWS[0]] * 10
    assert tabmemcheck.dataset_name_test("parts.csv", llm) is None
    out = capsys.readouterr().out
    assert "Row Completion Test: 25/25 exact matches.\nProber's verdict: evidence" in out
    assert 'Feature Completion Test ("code"): 25/25 exact matches.\n' in out
    assert "First Token Test: 100/100 exact matches.\nFirst Token Test Baseline (Matches of most common first" in out
    assert "Generated Dataset Name: parts\n" in out
    assert tabmemcheck.run_all_tests("parts.csv", llm) is None
    assert capsys.readouterr().out.count("Prober's verdict: ") == 8


@pytest.mark.parametrize("chat_mode", [True, False])
@pytest.mark.parametrize("probe", ["row-completion", "first-token", "feature-completion"])
def test_prober_score_reads_the_out_file(probe, chat_mode, capsys):
    test = getattr(tabmemcheck, f"{probe.replace('-', '_')}_test")
    test("parts.csv", Own(chat_mode=chat_mode), out_file="out.csv", rng=seeded())
    capsys.readouterr()
    assert invoke(["score", "parts.csv", "--replies", "out.csv", "--probe", probe, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["findings"][0]["hits"] == 25


def test_only_answered_queries_count(capsys):
    def refuses_some(text):
        return "I'm sorry, but I can't help with that." if len(llm.calls) > 4 else recall(text)

    llm = Own(refuses_some)
    _, values = tabmemcheck.feature_completion_test("parts.csv", llm, "code", num_queries=10, rng=seeded())
    assert sum(value != value for value in values) == 6
    assert '("code"): 4/4 exact matches.' in capsys.readouterr().out


def test_the_config_and_the_generator_take_effect(monkeypatch, capsys):
    for name, value in {"temperature": 0.3, "max_tokens": 77, "display": "html", "csv_max_rows": 40}.items():
        monkeypatch.setitem(tabmemcheck.config, name, value)
    monkeypatch.setitem(tabmemcheck.config.system_prompts, "row-completion", "Recite.")
    llm = Own(lambda text: "1,<b>\x1b[2J,red")
    first, again, other = (tabmemcheck.row_completion_test("parts.csv", llm, rng=seeded(n))[0] for n in (1, 1, 2))
    assert first == again != other
    assert set(first) <= set(LINES[:40])
    assert {(turns[0], temperature, cap) for turns, temperature, cap in llm.calls} == {("Recite.", 0.3, 77)}
    out = capsys.readouterr().out
    assert ("<span" in out, "<b>" in out, "\x1b" in out) == (True, False, False)


def test_own_splits_and_examples_are_used_but_never_the_table_itself(capsys):
    Path("boats.csv").write_text("boat,metres\n" + "".join(f"Petrel {n},{n}.5\n" for n in range(30)))
    llm, files = Own(), ["boats.csv", "parts.csv"]
    prompt, _, _ = tabmemcheck.header_test("parts.csv", llm, [20], few_shot_csv_files=files, rng=seeded())
    ((turns, _, _),) = llm.calls
    assert (prompt.count("\n"), len(turns), turns[1][:11]) == (20, 4, "boat,metres")
    assert "Removed the few-shot dataset parts.csv" in capsys.readouterr().out
    tabmemcheck.dataset_name_test("parts.csv", llm, files, ["Fleet", "Parts"], num_rows=2, header=False)
    assert llm.calls[-1][0][2:] == ["Fleet", f"{LINES[0]}\n{LINES[1]}\nDataset name:"]


def test_samples_that_are_mostly_empty_are_dropped_unless_wanted():
    llm = Own(lambda text: "code = =1+1")
    assert tabmemcheck.sample("parts.csv", llm, 3).shape == (0, 3)
    assert tabmemcheck.sample("parts.csv", llm, 3, drop_invalid_responses=False, out_file="out.csv").shape == (3, 3)
    assert Path("out.csv").read_text().splitlines()[:2] == ["code,weight,colour", "'=1+1,,"]


@pytest.mark.parametrize(
    ("test", "arguments"),
    [
        (tabmemcheck.run_all_tests, {"feature_name": "nothing"}),
        (tabmemcheck.row_completion_test, {"out_file": "nowhere/out.csv"}),
        (tabmemcheck.row_completion_test, {"num_queries": 0}),
        (tabmemcheck.header_test, {"split_rows": []}),
        (tabmemcheck.sample, {"temperature": ["iris.csv"]}),
    ],
)
def test_a_bad_argument_is_refused_before_any_call(test, arguments):
    llm = Own()
    with pytest.raises(UsageError):
        test("parts.csv", llm, **arguments)
    assert llm.calls == []


def test_sorted_rows_are_not_independent():
    Path("sorted.csv").write_text("\n".join(["code,weight,colour", *sorted(LINES)]))
    assert tabmemcheck.row_independence_test("sorted.csv") is True
    assert tabmemcheck.row_independence.row_independence_test("parts.csv") is False


def test_the_header_test_never_returns_a_failed_call_as_an_empty_response(tmp_path):
    prompts = []

    class FailsFirst(tabmemcheck.LLM_Interface):
        def completion(self, prompt, temperature, max_tokens):
            prompts.append(prompt)
            return "" if len(prompts) > 1 else None

    (tmp_path / "parts.csv").write_text(TEXT)
    with pytest.warns(RuntimeWarning, match="1 of 2 queries"):
        prompt, _, _ = tabmemcheck.header_test(tmp_path / "parts.csv", FailsFirst(), split_rows=[2, 6])
    assert prompts[1].endswith(prompt)
