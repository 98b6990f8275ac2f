import math
import socket

import pandas as pd
import pytest

import prober
from prober import Audit, Prober, Reply
from prober.evidence.combining import combine_findings, sweep_threshold
from prober.probes.registry import PROBES
from prober.results import Finding
from prober.sandbox import Sandbox, SandboxSettings
from tests.kit import Scripted, audit_of, copycat, memorizer, table_text, write_table


async def verdicts_of(respond, table, settings=None, **options):
    async with Sandbox(respond, settings) as sandbox:
        result = await Prober().run(audit_of(sandbox, table, **{"probes": [], **options}))
    return [verdict.verdict for verdict in result.verdicts], result


@pytest.mark.parametrize("mode", ["chat", "base"])
async def test_a_memorized_table_is_evidence(table, mode):
    verdicts, result = await verdicts_of(memorizer(table_text()), table, mode=mode)
    assert verdicts == ["evidence"]
    assert (result.verdicts[0].scope, result.verdicts[0].holds_across_sweep) == ("table", True)
    assert {"header", "row-completion", "first-token"} <= {finding.probe for finding in result.findings}
    assert next(finding.hits for finding in result.findings if finding.probe == "row-completion") == 40


@pytest.mark.parametrize("respond", [copycat, memorizer(table_text(seed=1))])
async def test_a_model_that_never_saw_the_table_is_not(table, respond):
    verdicts, result = await verdicts_of(respond, table, probes=["row-completion", "first-token"])
    assert (verdicts, result.status) == (["no-evidence"], "complete")


@pytest.mark.parametrize(
    "reply",
    [
        Reply(text="I'm sorry, but I can't help with that."),
        Reply(text=""),
        Reply(text="", finish="refusal"),
        Reply(text="", finish="filter"),
    ],
)
async def test_an_endpoint_that_only_refuses_is_inconclusive(table, reply):
    verdicts, result = await verdicts_of(lambda request: reply, table)
    assert (verdicts, result.status) == (["inconclusive"], "incomplete")
    assert "will not help" in result.notices[0].message


async def test_an_endpoint_that_only_fails_is_inconclusive(table):
    verdicts, _ = await verdicts_of(copycat, table, SandboxSettings(fault_rate=1, faults=["500"]), queries=3, retries=0)
    assert verdicts == ["inconclusive"]


async def test_a_url_where_nothing_listens_is_named(table):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
        result = await Prober().run(Audit(tables=table, models="compatible/m", base_url=url))
    assert result.verdicts[0].verdict == "inconclusive"
    assert url in result.notices[0].message


async def test_two_providers_in_one_run(table):
    async with Sandbox({"knows": memorizer(table_text()), "guesses": copycat}) as sandbox:
        environ = {"OPENAI_API_KEY": "a", "ANTHROPIC_API_KEY": "b", "ANTHROPIC_BASE_URL": sandbox.url}
        audit = Audit(
            tables=table,
            probes="row-completion",
            models=["openai/guesses", "anthropic/knows"],
            model_settings={"openai/guesses": {"base_url": f"{sandbox.url}/v1"}},
        )
        result = await Prober(environ=environ).run(audit)
    assert [verdict.verdict for verdict in result.verdicts] == ["no-evidence", "evidence"]


def test_the_ngram_model_recites_what_it_was_trained_on(table, tmp_path):
    unseen = write_table(tmp_path / "unseen.csv", seed=5)
    result = prober.run_sync(Audit(tables=[table, unseen], models=f"ngram/{table}"))
    assert [verdict.verdict for verdict in result.verdicts] == ["evidence", "no-evidence"]


def test_a_dataframe_is_audited_under_its_name(table):
    frame = pd.read_csv(table, dtype=str)
    result = prober.run_sync(Audit(tables={"parts": frame}, models=Scripted(memorizer(table_text()))))
    assert (result.verdicts[0].subject, result.verdicts[0].verdict) == ("parts", "evidence")
    assert result.to_frame().set_index("probe").loc["row-completion", "rate"] == 1


def finding(probe, log_e, verdict=None, **fields):
    verdict = verdict or ("evidence" if log_e >= math.log(20) else "no-evidence")
    fields = {"p_value": math.exp(-max(0, log_e)), "log_e_value": log_e, **fields}
    return prober.Finding(subject="s", model="m", probe=probe, verdict=verdict, reason=probe, **fields)


def test_a_verdict_averages_the_e_values_of_its_testable_probes():
    untestable = finding("first-token", 0, "not-testable", p_value=None, log_e_value=None)
    group = [finding("header", math.log(99)), finding("row-completion", 0), untestable]
    (verdict,) = combine_findings([group], PROBES, 0.05)
    assert (verdict.verdict, verdict.scope, verdict.p_value) == ("evidence", "first-rows", pytest.approx(1 / 50))


def test_one_inconclusive_probe_keeps_a_verdict_from_being_clean():
    (verdict,) = combine_findings([[finding("header", 0), finding("row-completion", 0, "inconclusive")]], PROBES, 0.05)
    assert verdict.verdict == "inconclusive"


@pytest.mark.parametrize(("lost", "expected"), [("truncated", "no-evidence"), ("blocked", "inconclusive")])
def test_one_lost_header_reply_does_not_void_the_rest_unless_it_was_blocked(lost, expected):
    header = finding("header", 0, "inconclusive", planned=4, outcomes={"answered": 3, lost: 1})
    (verdict,) = combine_findings([[header, finding("row-completion", 0, planned=100)]], PROBES, 0.05)
    assert verdict.verdict == expected


def test_weak_evidence_does_not_hold_across_a_sweep():
    groups = [[finding("row-completion", math.log(e))] for e in (1000, 110, 25, *[1] * 7)]
    assert [verdict.holds_across_sweep for verdict in combine_findings(groups, PROBES, 0.05)][:4] == [
        True,
        True,
        False,
        False,
    ]
    assert sweep_threshold([0.0, 1.0], 0.05) == math.inf


@pytest.mark.parametrize(("others", "holds"), [(0, True), (1, False)])
def test_an_exact_p_value_is_corrected_for_the_sweep(others, holds):
    canary = finding("canary", 0, "evidence", p_value=0.04, log_e_value=None)
    verdict, *_ = combine_findings([[canary], *[[finding("header", 0)]] * others], PROBES, 0.05)
    assert (verdict.holds_across_sweep, verdict.scope, verdict.p_value) == (holds, None, 0.04)


def test_an_exact_test_and_bets_make_one_mean():
    exact = Finding(verdict="evidence", reason="", p_value=0.02, subject="s", model="m", probe="membership")
    bets = Finding(**vars(exact) | {"probe": "item-completion", "p_value": 0.5, "log_e_value": math.log(2)})
    strong = Finding(**vars(bets) | {"p_value": 0.01, "log_e_value": math.log(100)})
    verdicts = combine_findings([[exact, bets], [exact, strong]], PROBES, 0.05)
    assert [each.p_value for each in verdicts] == pytest.approx([0.04, 0.02])
    assert [(each.verdict, each.holds_across_sweep) for each in verdicts] == [("evidence", False), ("evidence", True)]
