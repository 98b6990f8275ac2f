"""All that a run folder holds, over its commands. Of each subject, model and probe, the newest finding counts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from prober.audit import plans
from prober.audit.conclusion import AnswerCounts, conclude
from prober.audit.judging import Judge
from prober.audit.record import RunRecord, load_earlier, load_record
from prober.errors import UsageError
from prober.results import Finding, Result
from prober.store.store import Store
from prober.workers import Pool

REPORT_ALL = "`prober report --all` shows everything."
_DIGEST_SHOWN = 8


async def held_records(folder: Path, store: Store, pool: Pool, *, everything: bool) -> list[RunRecord]:
    """Newest first, each without the subjects that later commands asked again."""
    latest = await load_record(store, pool)
    if latest is None:
        raise UsageError(f"{folder} holds no run. Name the folder that `prober run` wrote to (--out).")
    if not everything:
        return [latest]
    records, fingerprints, seen = [], dict[str, str](), set[tuple[str, str, str]]()
    for record in (latest, *await load_earlier(store, pool)):
        subjects = []
        for subject in record.subjects:
            if fingerprints.setdefault(subject.name, subject.fingerprint) != subject.fingerprint:
                subject = replace(subject, name=f"{subject.name} ({subject.fingerprint[:_DIGEST_SHOWN]})")
            asked = set[tuple[str, str, str]]()
            for model, plan_id in zip(record.models, subject.plan_ids, strict=True):
                (index,) = await plans.load(store, plan_id, "index")
                asked |= {(subject.name, model.name, probe) for probe in plans.decode_index(index).positions}
            if not asked <= seen:
                subjects.append(subject)
                seen |= asked
        records.append(replace(record, subjects=subjects))
    return records


async def held_result(records: Sequence[RunRecord], store: Store, pool: Pool) -> Result:
    """Under the alpha and the gates of the newest."""
    groups: defaultdict[tuple[str, str], dict[str, Finding]] = defaultdict(dict)
    counts: defaultdict[str, AnswerCounts] = defaultdict(AnswerCounts)
    for record in records:
        judge = Judge(record, store, pool)
        await judge.judge_all()
        for finding in (finding for group in judge.judged.findings.values() for finding in group):
            groups[finding.subject, finding.model].setdefault(finding.probe, finding)
        for model, part in zip(record.models, judge.judged.counts, strict=True):
            counts[model.name].add(part)
    whole = _joined(records)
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
    return replace(latest, models=list(models.values()), subjects=list(subjects.values()), notices=notices)
