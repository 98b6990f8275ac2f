"""All that a run folder holds, over its commands.

Of each subject, model and probe, the newest finding counts, unless it has too few answers to replace an older one.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

from prober.audit import plans
from prober.audit.conclusion import AnswerCounts, conclude
from prober.audit.judging import Judge, scores_document
from prober.audit.record import RunRecord, SubjectRecord, load_all, load_earlier, load_record, requests_of
from prober.errors import UsageError
from prober.replies.outcomes import FEWEST_ANSWERS
from prober.report.text import counted
from prober.results import Finding, Notice, Result
from prober.store.store import Store
from prober.workers import Pool, Worker

REPORT_ALL = "`prober report --all` shows everything."
_DIGEST_SHOWN = 8


async def held_records(folder: Path, store: Store, pool: Pool, *, everything: bool) -> list[RunRecord]:
    """Of each finding, the first record that has it counts.

    Those with `stands_for` come first. Then the commands, newest first, without the subjects that later ones asked.
    """
    latest = await load_record(store, pool)
    if latest is None:
        raise UsageError(f"{folder} holds no run. Name the folder that `prober run` wrote to (--out).")
    if not everything:
        return [latest]
    records, fingerprints, seen = [], dict[str, str](), set[tuple[str, str, str]]()
    askers: defaultdict[tuple[str, str], list[tuple[RunRecord, list[str]]]] = defaultdict(list)
    for record in (latest, *await load_earlier(store, pool)):
        subjects = []
        for subject in record.subjects:
            if fingerprints.setdefault(subject.name, subject.fingerprint) != subject.fingerprint:
                subject = replace(subject, name=f"{subject.name} ({subject.fingerprint[:_DIGEST_SHOWN]})")
            asked = set[tuple[str, str, str]]()
            for place, model in enumerate(record.models):
                (index,) = await plans.load(store, subject.plan_ids[place], "index")
                probes = list(plans.decode_index(index).positions)
                asked |= {(subject.name, model.name, probe) for probe in probes}
                askers[subject.name, model.name].append((_narrowed(record, subject, place), probes))
            if not asked <= seen:
                subjects.append(subject)
                seen |= asked
        records.append(replace(record, subjects=subjects))
    standing = [each for some in askers.values() if len(some) > 1 for each in await _standing(some, store, pool)]
    return [*standing, *records]


def _narrowed(record: RunRecord, subject: SubjectRecord, place: int) -> RunRecord:
    """To one subject and one model, which comes after the baseline that it is judged against."""
    places = sorted({0, place}) if record.has_baseline else [place]
    subject = replace(subject, plan_ids=[subject.plan_ids[at] for at in places])
    return replace(record, subjects=[subject], models=[record.models[at] for at in places])


async def _standing(askers: Sequence[tuple[RunRecord, list[str]]], store: Store, pool: Pool) -> list[RunRecord]:
    """Of the narrowed records of one subject and model, newest first, those that later ones failed to replace."""
    history: defaultdict[str, list[tuple[int, Finding]]] = defaultdict(list)
    for age, (record, probes) in enumerate(askers):
        if wanted := {name for name in probes if not any(_is_settled(found) for _, found in history[name])}:
            judge = Judge(record, store, pool)
            await judge.judge_all()
            for finding in judge.judged.findings[0, len(record.models) - 1]:
                if finding.probe in wanted:
                    history[finding.probe].append((age, finding))
    stands_for: defaultdict[int, list[tuple[str, str]]] = defaultdict(list)
    for probe, found in history.items():
        age, finding = reduce(lambda old, new: old if _stands(old[1], new[1]) else new, reversed(found))
        if age != found[0][0]:
            stands_for[age].append((finding.model, probe))
    return [replace(askers[age][0], stands_for=tuple(stands_for[age])) for age in sorted(stands_for)]


def _is_settled(finding: Finding, enough: int = FEWEST_ANSWERS) -> bool:
    """Whether it has the answers to replace an older finding."""
    whole = _answers(finding) >= max(enough, 1) and not _is_cut_short(finding) and finding.verdict != "inconclusive"
    return whole or finding.verdict == "evidence"


def _stands(old: Finding, new: Finding) -> bool:
    if _is_settled(new, min(_answers(old), FEWEST_ANSWERS)):
        return False
    if old.verdict == "evidence" or (old.verdict != "no-evidence" and (old.hits or 0) > (new.hits or 0)):
        return True
    # An old all-clear never covers new hits, or the doubts of a run that got all its replies.
    return _is_cut_short(new) and not new.hits and _answers(old) > _answers(new)


def _answers(finding: Finding) -> int:
    return finding.outcomes.get("answered", 0)


def _is_cut_short(finding: Finding) -> bool:
    return bool(finding.outcomes.get("not-run") or finding.outcomes.get("error"))


def hidden_findings(findings: Iterable[Finding], earlier: Sequence[RunRecord]) -> list[Notice]:
    """A pointer for the latest command's reader, if it failed to replace what earlier ones found."""
    unsettled = {(each.subject, each.model) for each in findings if _is_cut_short(each) or not _answers(each)}
    held = {each[:2] for record in earlier for each in record.plans}
    message = f"Where this command got too few answers, those of earlier ones still count: {REPORT_ALL}"
    return [Notice(message=message)] if unsettled & held else []


async def before_fresh(fresh: RunRecord, store: Store, worker: Worker) -> list[RunRecord]:
    """Copy the replies of `fresh`'s models to rows of their own. Gives the stored commands, reading those copies."""
    aside = {model.id: await store.model_id(None, f"set aside from model {model.id}") for model in fresh.models}
    records = await load_all(store, worker)
    for record in (fresh, *records):
        async for model, plan_id, index in requests_of(record, store):
            if model in aside:
                await store.copy_answers(model, aside[model], index.digests)
                (scores,) = await store.documents(scores_document(plan_id, model))
                if scores:
                    store.keep_document(scores_document(plan_id, aside[model]), scores)
    return [
        replace(record, models=[replace(model, id=aside.get(model.id, model.id)) for model in record.models])
        for record in records
    ]


async def held_result(records: Sequence[RunRecord], store: Store, pool: Pool) -> Result:
    """Under the alpha and the gates of the newest. What it left unasked keeps the result incomplete."""
    groups: defaultdict[tuple[str, str], dict[str, Finding]] = defaultdict(dict)
    counts: defaultdict[str, AnswerCounts] = defaultdict(AnswerCounts)
    standing: dict[tuple[str, str, str], Finding] = {}
    for record in records:
        judge = Judge(record, store, pool)
        await judge.judge_all()
        judge.check_probes()
        for finding in (finding for group in judge.judged.findings.values() for finding in group):
            names = (finding.subject, finding.model, finding.probe)
            if not record.stands_for:
                groups[names[:2]].setdefault(finding.probe, standing.get(names, finding))
            elif names[1:] in record.stands_for:
                standing[names] = finding
        for model, part in () if record.stands_for else zip(record.models, judge.judged.counts, strict=True):
            counts[model.name].add(part)
    whole = _joined([record for record in records if not record.stands_for])
    if standing:
        message = f"{counted(len(standing), 'finding')} of earlier commands stood, as later ones got too few answers."
        whole.notices.append(Notice(message=message))
    found = [list(group.values()) for group in groups.values()]
    return await pool.run(conclude, whole, found, [counts[model.name] for model in whole.models], await store.tallies())


def _joined(records: Sequence[RunRecord]) -> RunRecord:
    latest, *earlier = records
    models, subjects = {each.name: each for each in latest.models}, {each.name: each for each in latest.subjects}
    notices = [notice for notice in latest.notices if not (earlier and REPORT_ALL in notice.message)]
    for record in (record for record in earlier if record.subjects):
        models |= {each.name: each for each in record.models if each.name not in models}
        subjects |= {each.name: each for each in record.subjects if each.name not in subjects}
    if joined := sum(bool(record.subjects) for record in earlier):
        latest = replace(latest, label=f"All that the folder holds, from {joined + 1} commands")
    probes = {name: traits for record in reversed(records) for name, traits in record.probes.items()}
    return replace(
        latest, probes=probes, models=list(models.values()), subjects=list(subjects.values()), notices=notices
    )
