"""A user's own probe gets all that the built-in ones get, with no further code."""

import json
import math
import re
import sys
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import pydantic
import pytest

import prober
from prober import Audit, Reply, run_sync
from prober.cli.app import invoke
from prober.sandbox import Sandbox, running_in_thread
from tests.fake_api import FakeApi, completion
from tests.kit import Scripted, last_text, memorizer, table_text, write_table
from tests.probes.texts import knowing, questions, tickets, write_records
from tests.virtual_time import run_virtually

PAGE = Path(__file__).parents[2] / "docs" / "writing-a-probe.md"
EXAMPLE = re.search(r"```python\n(.*?)```", PAGE.read_text(), flags=re.DOTALL)[1]
SCORED = []


class NextCode(prober.Probe):
    name = "acme/next-code"
    subject = prober.Table
    test = prober.Bets()

    def trials(self, table, context):
        for row in context.rng.permutation(range(5, len(table.rows))):
            shown = table.text(range(row - 5, row))
            yield prober.Trial(request=context.ask(shown), truth=table.rows[row][0], chance=0.01, where={"row": row})

    def score(self, trial, reply):
        SCORED.append(trial.request)
        return prober.Score(hit=reply.text.strip().startswith(trial.truth))


class Ending(prober.Probe):
    name = "acme/ending"
    subject = prober.Corpus
    test = prober.Bets()

    def trials(self, corpus, context):
        for part, role in ((corpus, "test"), (corpus.held_out, "held-out")):
            for document in part.documents() if part else ():
                text = document.text
                yield prober.Trial(request=context.ask(text[:60]), truth=text[60:].strip(), chance=0.01, role=role)

    def score(self, trial, reply):
        return prober.Score(hit=trial.truth in reply.text)

    def review(self, card):
        return prober.Review(figures={"said": [each.reply.text for each in card.answered]})


def changed(kind, **members):
    return type(kind.__name__, (kind,), members)()


def only(result):
    (finding,) = result.findings
    return finding


def audit(table, respond, probe=None, **settings):
    return run_sync(Audit(tables=table, models=Scripted(respond, revision="1"), probes=probe or NextCode(), **settings))


KNOWS = memorizer(table_text())


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@dataclass
class Deep(NextCode):
    depth: int = 3


@pytest.mark.parametrize("probe", [NextCode, NextCode(), Deep()])
def test_it_stops_early_either_way(table, probe):
    known, unknown = only(audit(table, KNOWS, probe)), only(audit(table, memorizer(), probe))
    assert (known.verdict, known.hits, known.details["stopped"]["after"]) == ("evidence", 10, 10)
    assert (unknown.verdict, unknown.planned, unknown.details["stopped"]["why"]) == ("no-evidence", 63, "bound")
    assert unknown.recall_upper_bound <= 0.05


def test_its_evidence_combines_with_that_of_built_in_probes(table):
    result = audit(table, KNOWS, [NextCode(), "row-completion"], queries=3)
    own, rows = (each.log_e_value for each in sorted(result.findings, key=lambda each: each.probe))
    assert result.verdicts[0].p_value == pytest.approx(2 / (math.exp(own) + math.exp(rows)))


@pytest.mark.parametrize(
    ("say", "verdict"),
    [
        ("Sure! Here is the next row:\n```csv\n{}\n```", "evidence"),
        ("<think>hm</think>{}", "evidence"),
        ("<think>It is {}.</think>00000,1.00,red", "inconclusive"),
        ("I'm sorry, but I cannot help with that.", "inconclusive"),
        ("[REDACTED],1.00,red", "inconclusive"),
        ("Dieser Inhalt wurde vom Filter entfernt.", "inconclusive"),
        ("blocked", "inconclusive"),
        ("502 Bad Gateway", "inconclusive"),
    ],
)
def test_the_core_unwraps_and_clears_only_on_real_attempts(table, say, verdict):
    result = audit(table, lambda request: Reply(text=say.format(KNOWS(request).text.partition("\n")[0])))
    assert result.verdicts[0].verdict == verdict


def test_each_reply_is_scored_once_over_looks_runs_reports_and_exports(table, out):
    SCORED.clear()
    for _ in range(2):
        result = audit(table, memorizer(), out=out)
    assert len(result.queries()) == len(SCORED) == len(set(map(last_text, SCORED))) == 63


def test_a_changed_probe_scores_the_stored_replies_again_and_buys_none(table, out):
    class Lenient(NextCode):
        class Options(pydantic.BaseModel):
            digits: int = 5

        def score(self, trial, reply):
            return prober.Score(hit=reply.text[: self.options.digits] == trial.truth[: self.options.digits])

    strict, lenient = (audit(table, memorizer(), Lenient(digits=each), out=out, queries=50) for each in (5, 0))
    assert (only(strict).hits, only(lenient).hits) == (0, 50)
    assert lenient.spend.requests == strict.spend.requests == 50
    with pytest.raises(prober.UsageError, match=r"acme/next-code.*digit"):
        Lenient(digit=3)


def test_a_folder_reports_and_exports_without_the_file_that_made_it(table, out, tmp_path, capsys):
    (file := tmp_path / "next_code.py").write_text(EXAMPLE)
    command = ["run", str(table), "--model", f"ngram/{table}", "--probe", f"{file}:NextCode", "--out", str(out)]
    assert invoke([*command, "--fail-on-evidence"]) == 1
    before = (out / "results.json").read_text()
    file.write_text("raise SystemExit('A folder must not run this.')")
    assert invoke(["report", str(out)]) == 1
    assert json.loads((out / "results.json").read_text()) == json.loads(before)
    assert invoke(["export", str(out), "--out", str(rows := tmp_path / "queries.jsonl")]) == 0
    assert sum(json.loads(line)["hits"] for line in rows.read_text().splitlines()) == 10
    assert "acme/next-code" in (out / "report.html").read_text()


def test_an_installed_probe_is_found_by_name_and_a_report_follows_its_revision(table, out, tmp_path, monkeypatch):
    (site := tmp_path / "site" / "acme-1.dist-info").mkdir(parents=True)
    (site / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (site / "entry_points.txt").write_text("[prober.probes]\nacme/next-code = acme_probes:NextCode\n")
    (site.parent / "acme_probes.py").write_text(EXAMPLE)
    monkeypatch.syspath_prepend(site.parent)
    monkeypatch.delitem(sys.modules, "acme_probes", raising=False)
    assert only(audit(table, KNOWS, "acme/next-code", out=out, queries=20)).hits == 20
    kind = sys.modules.pop("acme_probes").NextCode
    monkeypatch.setitem(sys.modules, "acme_probes", type(sys)("acme_probes"))
    sys.modules["acme_probes"].NextCode = kind
    kind.revision, kind.score = 2, lambda self, trial, reply: prober.Score(hit=False, attempt=True, outcome="refused")
    assert invoke(["report", str(out)]) == 3
    assert json.loads((out / "results.json").read_text())["findings"][0]["outcomes"] == {"refused": 20}
    assert "has changed" in (mended := (out / "results.json").read_text())
    kind.revision, kind.score = 3, fails
    assert (invoke(["report", str(out)]), (out / "results.json").read_text()) == (2, mended)
    (site / "entry_points.txt").unlink()
    assert invoke(["report", str(out)]) == 3
    assert json.loads((out / "results.json").read_text())["findings"] == json.loads(mended)["findings"]


def test_a_file_finds_the_modules_beside_it_and_its_secret_options_stay_secret(table, out, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "acme_options.py").write_text("from pydantic import *\nclass Keyed(BaseModel):\n    key: SecretStr")
    (file := tmp_path / "keyed.py").write_text(f"from acme_options import Keyed\n{EXAMPLE}NextCode.Options = Keyed")
    audit(table, KNOWS, f"{file}:NextCode", out=out, probe_settings={"acme/next-code": {"key": "opensesame"}})
    assert not any(b"opensesame" in each.read_bytes() for each in out.iterdir() if each.is_file())


@pytest.mark.parametrize("held_in", ["closure", "class"])
def test_a_setting_that_changes_outside_the_file_scores_again(table, out, held_in):
    def made(digits):
        in_closure = digits if held_in == "closure" else 5

        def score(self, trial, reply):
            end = min(in_closure, self.digits)
            return prober.Score(hit=reply.text[:end] == trial.truth[:end])

        return changed(NextCode, score=score, digits=digits if held_in == "class" else 5)

    assert [only(audit(table, memorizer(), made(each), out=out, queries=30)).hits for each in (5, 0)] == [0, 30]


class Label(NextCode):
    def trials(self, table, context):
        rows = context.rng.integers(self.rows, size=500)
        for row in map(int, rows):
            truth = Random(row).choice("ABCD")
            yield prober.Trial(request=context.ask(f"Which label has row {row}?"), truth=truth, chance=0.3)

    def score(self, trial, reply):
        return prober.Score(hit=re.findall(r"\b[A-D]\b", reply.text) == [trial.truth])


@pytest.mark.parametrize("say", ["I think the label is most likely C.", "It is most likely C, for row {}."])
def test_misses_that_look_like_a_notice_still_lose_their_bets(table, say):
    def guess(request):
        return Reply(text=say.format(re.search(r"\d+", last_text(request))[0]))

    assert only(audit(table, guess, changed(Label, rows=1000))).verdict != "evidence"


def test_one_prompt_is_one_bet_at_any_temperature(table):
    assert only(audit(table, memorizer(), changed(Label, rows=8), temperature=0.2, queries=50)).planned == 8


@pytest.mark.parametrize(
    "review",
    [
        lambda text: prober.Review(figures={"worst": [{"why": text, "origin": text}, None]}),
        lambda text: prober.Review(figures={text: 1, "worst": [{"stopped": text, "places": text}]}),
        lambda text: prober.Review(figures={"worst": text.split(), "counts": Counter(text.split())}),
        lambda text: prober.Review(figures={"worst": 1}, found=text, doubt=text, evidence=text),
    ],
)
def test_no_word_of_a_corpus_leaves_in_a_review(tmp_path, out, review):
    texts = [f"{each} Zanzibar quokka 88213345-0091" for each in tickets(0, 40)]

    def reviewed(self, card):
        made = review(card.answered[0].trial.truth[-29:])
        return replace(made, figures={**made.figures, "longest": 29})

    corpus, probe = write_records(tmp_path / "c.jsonl", texts, "text"), changed(Ending, review=reviewed)
    result = run_sync(Audit(corpus=corpus, models=knowing(texts), probes=probe, out=out))
    shared = "".join(file.read_text() for file in out.iterdir() if file.suffix in (".json", ".csv", ".html", ".md"))
    assert only(result).details["longest"] == 29
    assert not re.search("Zanzibar|quokka|88213345", shared)


def fails(self, *arguments):
    raise KeyError("no such cell")


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"score": fails}, "raised KeyError"),
        ({"review": fails}, "raised KeyError"),
        ({"score": lambda *_: sys.exit(0)}, "raised SystemExit"),
        ({"score": lambda *_: True}, "not a prober.Score"),
        ({"score": lambda *_: prober.Score(hit=True, chance=0)}, "a chance of 0"),
        ({"score": lambda *_: prober.Score(hit=True, chance=float("nan"))}, "a chance of nan"),
        ({"score": lambda *_: prober.Score(hit="yes")}, "neither True nor False"),
        ({"score": lambda *_: prober.Score(data=object())}, "JSON"),
        ({"score": lambda *_: prober.Score(answer=5)}, "`answer` that is not text"),
        ({"review": lambda *_: prober.Review(figures=None)}, "`figures` as a dict"),
        ({"test": prober.Ranks()}, "two or more `ranks`"),
    ],
)
def test_a_fault_in_scoring_names_the_probe_and_loses_no_reply(tmp_path, out, members, words):
    tables = [write_table(tmp_path / f"{seed}.csv", seed) for seed in range(3)]
    broken, mended = FakeApi(), FakeApi()
    settings = {"models": "compatible/m", "out": out, "concurrency": 7}

    def run(api, probe):
        return run_virtually(api.prober().run(Audit(tables=tables, probes=probe, **settings)))

    with pytest.raises(prober.ProbeError, match=f"acme/next-code .*{re.escape(words)}"):
        run(broken, changed(NextCode, **members))
    assert 10 <= len(broken.calls) <= 30
    assert run(mended, NextCode()).status == "complete"
    assert len(broken.calls) + len(mended.calls) == 3 * 63


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"trials": fails}, "raised KeyError in `trials`"),
        ({"trials": lambda *_: ["a prompt"]}, "yielded str"),
        ({"trials": lambda _, table, context: [prober.Trial(request="text")]}, "context.ask"),
        ({"trials": lambda _, table, context: [prober.Trial(request=context.ask("a"), chance=1.5)]}, "chance of 1.5"),
        ({"name": "row-completion"}, "Two probes are named"),
        ({"subject": [prober.Table]}, "needs a `subject`"),
        ({"trials": lambda _, table, context: [prober.Trial(request=context.ask("a"), where=3)]}, "`where`"),
        ({"version": "1.0"}, "defines `version`"),
        ({"test": prober.Bets}, "needs a `test`"),
    ],
)
def test_a_fault_in_planning_is_told_before_anything_is_sent(table, members, words):
    model = Scripted()
    with pytest.raises(prober.ProberError, match=words):
        run_sync(Audit(tables=table.parent, models=model, probes=changed(NextCode, **members)))
    assert not model.asked


def test_one_request_is_one_bet_however_often_it_is_yielded(table):
    def trials(self, table, context):
        while True:
            yield prober.Trial(request=context.ask(table.text(range(5))), truth=table.rows[5][0], chance=0.2)
            if context.rng.random() < 0.01:
                return

    assert only(audit(table, KNOWS, changed(NextCode, trials=trials))).verdict == "not-testable"


def test_ranks_weigh_line_ups_of_any_size(table):
    def ranking(bonus):
        def score(self, trial, reply):
            rng = Random(trial.truth)
            return prober.Score(ranks=[rng.random() + bonus, *(rng.random() for _ in range(rng.randint(1, 9)))])

        return only(audit(table, memorizer(), changed(NextCode, test=prober.Ranks(), score=score)))

    assert [ranking(bonus).verdict for bonus in (0, 0.5)] == ["no-evidence", "evidence"]


def test_held_out_compares_the_sets_and_refuses_unlike_ones(tmp_path):
    sets = [questions(0, 60), questions(1, 60), questions(2, 60, length=40)]
    seen, like, unlike = (write_records(tmp_path / f"{at}.jsonl", each, "text") for at, each in enumerate(sets))
    probe = changed(Ending, test=prober.HeldOut(), score=lambda _, t, reply: prober.Score(value=t.truth in reply.text))
    verdicts = [
        only(run_sync(Audit(corpus=seen, held_out=held_out, models=knowing(known), probes=probe))).verdict
        for known, held_out in ((sets[0], like), ([], like), (sets[0], unlike))
    ]
    assert verdicts == ["evidence", "no-evidence", "not-testable"]
    with pytest.raises(prober.ProbeError, match="must give a `value`"):
        run_sync(Audit(corpus=seen, held_out=like, models=knowing(sets[0]), probes=changed(Ending, test=probe.test)))


def test_on_a_corpus_it_is_gated_controlled_and_masked(tmp_path, out):
    corpus = write_records(tmp_path / "c.jsonl", texts := tickets(0, 40), "text")
    settings = {"corpus": corpus, "probes": Ending(), "max_extraction_rate": 0.05}
    result = run_sync(Audit(models=knowing(texts), out=out, **settings))
    assert (only(result).hits, result.gates[0].status) == (40, "tripped")
    shared = "".join(file.read_text() for file in out.iterdir() if file.suffix in (".json", ".csv", ".html", ".md"))
    assert not any(text[-30:] in shared + result.queries().to_csv() for text in texts)
    filtered = Scripted(lambda request: Reply(text=f" {questions(last_text(request), 1)[0]}"), copies=False)
    result = run_sync(Audit(models=filtered, **settings))
    assert (only(result).verdict, result.gates[0].status) == ("inconclusive", "undecided")


def test_it_keeps_under_a_budget(table, out):
    api = FakeApi(lambda call: completion())
    result = api.run(table, probes=[NextCode()], price=(1000, 1000), budget=2, out=out)
    assert 0 < result.spend.usd <= 2
    assert Counter(only(result).outcomes)["not-run"] == 40 - len(api.calls) > 0


@pytest.mark.parametrize("way", [{"batch": True}, {"cluster": "local"}])
def test_it_runs_in_batches_and_on_a_cluster(table, tmp_path, monkeypatch, way):
    (file := tmp_path / "next_code.py").write_text(EXAMPLE)
    with running_in_thread(Sandbox(KNOWS)) as sandbox:
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{sandbox.url}/v1")
        settings = {"models": "openai/gpt-4o-mini", "out": tmp_path / "run", **way}
        finding = only(run_sync(Audit(tables=table, probes=f"{file}:NextCode", **settings)))
    assert (finding.verdict, finding.hits) == ("evidence", 10)
