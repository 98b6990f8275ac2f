"""A result in plain words: what was found, what was spent, what did not run, and how far each claim goes."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from prober.evidence.combining import KNOWN_BEFORE
from prober.probes.registry import PROBES
from prober.report.text import counted, dollars
from prober.results import Notice, Result, Verdict

_URGENCY = ("evidence", "inconclusive", "no-evidence", "descriptive", "not-testable")
_MOST_NAMES = 4
_MOST_GAPS = 12
_NEITHER = "These count as neither hit nor miss."
_UNANSWERED = {
    "refused": "refused",
    "blank": "blank",
    "blocked": "blocked by a filter",
    "truncated": "cut off",
    "unreadable": "unreadable",
}
_OTHER_VERDICTS = {
    "inconclusive": "Inconclusive, so not cleared",
    "no-evidence": "No evidence",
    "not-testable": "Not testable",
    "descriptive": "Described, with no test",
}
_MEND_TRAINING = (
    "Private text has left its mark on the model. Before you release it, clean the training set with prober dedup "
    "and prober redact, train again, and audit again."
)
_STEPS_BY_KIND = {
    "table": "Do not use a table with evidence to measure that model: its score may come from memory.",
    "benchmark": "Do not trust that model's score on a benchmark with evidence. Score it on newer items; the report "
    "lists any that it recited. If you train the model, remove the items from its training set with "
    "prober dedup CORPUS --against BENCHMARK --out FILE.",
    "canaries": _MEND_TRAINING,
    "corpus": _MEND_TRAINING,
}
_LIMITS_BY_KIND = {
    "table": "A table made by a formula, or from general knowledge, can pass for memorized. A verdict weighs the hits "
    "against a guesser's chances; similarity and the baselines shown here decide nothing.",
    "canaries": "Canaries measure secrets of their own form and number of copies. Other prompts may draw out more. "
    "An epsilon bound of 0 does not show that the training was private.",
    "corpus": "Text that comes back was learnt from this copy or from another, as a licence may be. Only a baseline "
    "model or a held-out set says what the training added. The chance of guessing a passage or a value is assumed.",
    "benchmark": "A completed question shows that the model saw it in this wording. One that saw a paraphrase, a "
    "translation or only the answers may pass. Membership assumes that the held-out items are a random part.",
}


def by_urgency(verdicts: Sequence[Verdict]) -> list[Verdict]:
    return sorted(verdicts, key=lambda verdict: (_URGENCY.index(verdict.verdict), verdict.p_value or 0))


def baselines(result: Result) -> set[str]:
    return {each.model for each in result.models if each.baseline}


def audited(result: Result) -> Result:
    """Without the baseline, whose own evidence says nothing against the models that are audited."""
    bases = baselines(result)
    return replace(
        result, verdicts=tuple(each for each in result.verdicts if each.model not in bases) or result.verdicts
    )


def model_label(model: str, bases: Container[str]) -> str:
    return f"{model} (baseline)" if model in bases else model


def headline(result: Result) -> str:
    result = audited(result)
    subjects = counted(len({verdict.subject for verdict in result.verdicts}), "subject")
    names = {verdict.verdict for verdict in result.verdicts}
    if found := {verdict.subject for verdict in result.verdicts if verdict.verdict == "evidence"}:
        opening = "Incomplete audit: evidence" if result.status == "incomplete" else "Evidence"
        return f"{opening} of memorization in {len(found):,} of {subjects}"
    if (
        result.status == "complete"
        and "inconclusive" in names
        and any("declined" in e.details for e in result.findings)
    ):
        return "Nothing came out of the deployment, and its weights are not cleared"
    if result.status == "incomplete" or "inconclusive" in names:
        return "No conclusion: this audit is incomplete"
    if _untested_leaks(result):
        return "Private text came out, and no test could weigh it"
    if "no-evidence" not in names:
        return "Nothing was tested for memorization"
    return "No evidence of memorization" + ("" if len(names) == 1 else " where it could be tested")


def _untested_leaks(result: Result) -> bool:
    """A table's raw hits are routine: its rows may be guessable."""
    private = (
        {each.name for each in result.setup.subjects if each.kind in ("corpus", "canaries")} if result.setup else ()
    )
    untested = {
        (each.subject, each.model) for each in result.verdicts if each.verdict in ("descriptive", "not-testable")
    }
    return any(
        each.hits and each.subject in private and (each.subject, each.model) in untested for each in result.findings
    )


def dateline(result: Result) -> str:
    """The run's label and date, as far as it has them."""
    if not (setup := result.setup):
        return ""
    when = setup.finished_at or setup.started_at
    date = when and f"{datetime.fromisoformat(when):%d %B %Y, %H:%M} UTC".lstrip("0")
    return " · ".join(filter(None, (setup.label, date)))


def causes(result: Result) -> Iterator[str]:
    """Why the audit is incomplete, if it is."""
    yield from (_said(notice) for notice in result.notices if notice.incomplete)
    for model in result.models:
        lost = [
            f"{count:,} {words}" for count, words in ((model.failed, "failed"), (model.not_run, "not sent")) if count
        ]
        if lost:
            yield f"{model.model}, of {model.queries:,} queries: {', '.join(lost)}. {_NEITHER}"


def how_much(verdict: Verdict) -> str:
    weak = verdict.verdict == "evidence" and not verdict.holds_across_sweep
    return verdict.summary + (" Among so many verdicts, this one may be luck." if weak else "")


def in_brief(verdict: Verdict) -> str:
    """For a narrow cell."""
    if verdict.summary.endswith(KNOWN_BEFORE):
        return "as its baseline"
    if verdict.rate is None or not (verdict.probe in PROBES and PROBES[verdict.probe].recital):
        return ""
    is_weak = verdict.verdict == "evidence" and not verdict.holds_across_sweep
    has_rate = verdict.verdict == "evidence" and not PROBES[verdict.probe].unprompted
    return (f"{verdict.rate:.0%} of {PROBES[verdict.probe].unit}" + ", maybe by luck" * is_weak) * has_rate


def next_steps(result: Result) -> Iterator[str]:
    result = audited(result)
    kinds = {subject.name: subject.kind for subject in result.setup.subjects} if result.setup else {}
    found = {kinds.get(each.subject, "table") for each in result.verdicts if each.verdict == "evidence"}
    names = {verdict.verdict for verdict in result.verdicts}
    if any(model.failed or model.not_run for model in result.models):
        yield "Mend the cause above, and resume the audit by running it again. Replies already paid for are kept."
    elif "inconclusive" in names:
        yield "Inconclusive clears nothing. Read the verdict's reason, which names the cause."
    yield from dict.fromkeys(step for kind, step in _STEPS_BY_KIND.items() if kind in found)
    if _untested_leaks(result):
        yield "Read the leaks in the report. The reason, in verdicts.csv, says why no test could weigh them."
    if "no-evidence" in names:
        yield (
            "No evidence means that these prompts drew out no more than guessing would. "
            "It does not show that the model was never trained on the data."
        )
    if names & {"not-testable", "descriptive"}:
        yield "Where nothing was tested, nothing is cleared. The reason, in verdicts.csv, says what is needed."


def findings_in_words(result: Result) -> Iterator[str]:
    if result.status == "incomplete":
        yield "The audit is incomplete. Whatever went unanswered is not cleared."
    ranked = by_urgency(audited(result).verdicts)
    evidence = [verdict for verdict in ranked if verdict.verdict == "evidence"]
    for model in dict.fromkeys(verdict.model for verdict in evidence):
        subjects = [
            each.subject + (" (first rows only)" if each.scope == "first-rows" else "")
            for each in evidence
            if each.model == model
        ]
        yield f"{model} knows more of {_listed(subjects)} than guessing explains."
    if evidence and len(ranked) > 1:
        held = sum(verdict.holds_across_sweep for verdict in evidence)
        yield (
            f"Allowing for the {len(ranked):,} verdicts in this audit, "
            f"the evidence holds in {held:,} of {counted(len(evidence), 'case')}."
        )
    for name, words in _OTHER_VERDICTS.items():
        if others := [_named(verdict, result) for verdict in ranked if verdict.verdict == name]:
            yield f"{words}: {_listed(others)}."
    if leaky := {finding.subject: None for finding in result.findings if finding.details.get("leaks")}:
        yield f"Replies held passages or personal data. They are listed under {_listed(list(leaky))}."


def spend_in_words(result: Result) -> str:
    spend = result.spend
    unpriced = [model.model for model in result.models if not model.priced]
    tokens = spend.input_tokens + spend.output_tokens
    line = f"{spend.requests:,} requests, {spend.retries:,} of them retries; {tokens:,} tokens"
    if len(unpriced) < len(result.models) or spend.usd:
        line += f"; {dollars(spend.usd)}"
    if spend.unconfirmed_usd:
        line += f", of which {dollars(spend.unconfirmed_usd)} is unconfirmed"
    if unpriced:
        line += f"; no price is known for {', '.join(unpriced)} (see --price)"
    saved, stopping = result.savings, f"Stopping early saved {result.savings.queries:,} queries"
    if saved.queries:
        line += f". {stopping}, about {dollars(saved.stopping_usd)}" if saved.stopping_usd else f". {stopping}"
    if saved.caching_usd > 0:
        line += f". Caching saved {dollars(saved.caching_usd)}"
    return f"{line}."


def gaps(result: Result) -> Iterator[str]:
    """What did not run, and why."""
    yield from causes(result)
    yield from remarks(result)


def remarks(result: Result) -> Iterator[str]:
    """The gaps that leave the audit complete."""
    yield from (_said(notice) for notice in result.notices if not notice.incomplete)
    outcomes: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    untested: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for finding in result.findings:
        outcomes[finding.model, finding.probe].update(finding.outcomes)
        if finding.verdict == "not-testable":
            untested[finding.probe, finding.reason][finding.subject] = None
    # Probes share queries, so their counts are never added up.
    for (model, probe), counts in outcomes.items():
        if missing := [f"{counts[name]:,} {words}" for name, words in _UNANSWERED.items() if counts[name]]:
            yield f"{model}, of {counts.total():,} {probe} queries: {', '.join(missing)}. {_NEITHER}"
    commonest = sorted(untested.items(), key=lambda item: -len(item[1]))
    for (probe, reason), subjects in commonest[:_MOST_GAPS]:
        yield f"{probe} could not test {_listed(list(subjects))}. {reason}"
    if len(commonest) > _MOST_GAPS:
        yield f"{counted(len(commonest) - _MOST_GAPS, 'more reason')} why a probe could not test: see results.csv."


def limits(result: Result) -> Iterator[str]:
    chance = f"at most {result.setup.alpha * 100:g}%" if result.setup else "at most alpha"
    yield (
        "Evidence means that the model knew more than a guesser could. It does not say where the model learned it. "
        f"Each test accepts a chance of {chance} of a wrong accusation, so among many verdicts rely on those that "
        "hold across the sweep."
    )
    yield "No evidence never means “not seen in training”. It bounds what these prompts drew out of this model."
    yield "Inconclusive and not testable clear nothing. Descriptive figures test nothing."
    yield (
        "Rates are over answered queries. Where there is no evidence, a rate comes with the most that it could be, "
        "and otherwise with an interval. Each holds with 95% confidence or more, even where a probe stopped early."
    )
    kinds = {subject.kind for subject in result.setup.subjects} if result.setup else set()
    yield from (limit for kind, limit in _LIMITS_BY_KIND.items() if kind in kinds)
    yield "A provider can change the model behind a name, so a later run may differ."


def _said(notice: Notice) -> str:
    return f"{notice.model}: {notice.message}" if notice.model else notice.message


def _named(verdict: Verdict, result: Result) -> str:
    return f"{verdict.subject} with {verdict.model}" if len(result.models) > 1 else verdict.subject


def _listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMES + 1:
        names = [*names[:_MOST_NAMES], f"{len(names) - _MOST_NAMES:,} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
