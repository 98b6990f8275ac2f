"""The subjects that an audit names, found but not yet read."""

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

from prober.audit.description import Audit, as_sequence, setting_for, settings_for_table
from prober.errors import UsageError, unknown_name
from prober.files.folders import bytes_in, check_one_split, missing_shards
from prober.files.remote import fetch, is_url, local_copy, pinned_copy
from prober.probes.base import Probe
from prober.probes.options import MOST_QUERIES, ProbeOptions
from prober.probes.prompts import Context
from prober.probes.registry import open_probes, probes_for
from prober.results import SubjectKind
from prober.subjects.benchmark import Benchmark
from prober.subjects.canaries import Manifest, read_manifest
from prober.subjects.corpus import Corpus
from prober.subjects.sources import TableSource, find_tables, fingerprint, read_table, shortest_names
from prober.subjects.table import Table

_NO_CORPUS = "(no corpus)"
_FETCHED = ".sources"
"""In a run folder. It is hidden, so that it is never taken for data of the folder around it."""
_HOW_TO_NAME: Mapping[SubjectKind, str] = {
    "table": "a table file or folder",
    "canaries": "--canaries FILE",
    "corpus": "--corpus FILE",
    "benchmark": "--benchmark FILE",
}


@dataclass(frozen=True, kw_only=True)
class Subject:
    name: str
    kind: SubjectKind
    probes: Sequence[Probe] = ()
    named: Collection[str] = ()
    """The probes that the user asked for by name."""
    has_held_out: bool = False
    options: ProbeOptions
    fingerprint: Callable[[], str]
    """A hash of the source, far cheaper than `read`."""
    read: Callable[[], Any]
    size: Callable[[], int] = int
    """The bytes that `read` goes through on disk."""
    read_as: str = ""
    """All besides the source that decides what `read` returns."""
    skippable: bool = False
    """Found in a folder, so the audit goes on without it if it is unreadable."""


def with_local_sources(audit: Audit, scratch: Callable[[], Path], *, read_only: bool = False) -> Audit:
    """The audit with a copy in the place of each URL. Copies stay in the run folder, if that may be written."""
    kept = Path(audit.out, _FETCHED) if audit.out else None

    @cache
    def fetched(url: str) -> Path:
        if kept and not read_only:
            return fetch(url, kept, fresh=audit.fresh)
        return (kept and not audit.fresh and pinned_copy(url, kept)) or fetch(url, scratch())

    def local(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: local(each) for name, each in value.items()}
        return tuple(map(local, value)) if isinstance(value, tuple) else fetched(value) if is_url(value) else value

    own = {
        name: {**each, **local({"held_out": each["held_out"]} if "held_out" in each else {})}
        for name, each in audit.table_settings.items()
    }
    sources = {name: local(getattr(audit, name)) for name in ("tables", "benchmarks", "corpus", "held_out")}
    return audit.model_copy(update={**sources, "table_settings": own})


def find_subjects(audit: Audit, remarks: list[str] | None = None) -> list[Subject]:
    """All its sources must be local. `remarks` is told of files that were passed over."""
    remarks = [] if remarks is None else remarks
    by_name = open_probes(audit.probes, audit.probe_settings)
    named = list(by_name.values())
    subjects = [_table(audit, source) for source in find_tables(cast(Any, audit.tables), remarks)]
    manifest = read_manifest(Path(audit.canaries)) if audit.canaries else None
    if audit.canaries and manifest:
        subjects.append(_canaries(audit, Path(audit.canaries), manifest, {subject.name for subject in subjects}))
    for source in find_tables([Path(each) for each in audit.benchmarks], remarks):
        field = setting_for(audit, source.name, "question_field")
        benchmark = Benchmark(path=source.files[0], more=source.more, text_field=field)
        subjects.append(_text(audit, "benchmark", source.name, benchmark, subjects, skippable=source.found_in_folder))
    paths = list({Path(each).resolve(): Path(each) for each in as_sequence(audit.corpus or ())}.values())
    for path, name in zip(paths, shortest_names([path.resolve() for path in paths]), strict=True):
        subjects.append(_corpus(audit, path, name, manifest, subjects))
        remarks += _check_corpus(name, subjects[-1].read())
    of_a_corpus = [probe for probe in named if probe.kinds == ("corpus",)]
    if not paths and of_a_corpus and all(probe.unprompted for probe in of_a_corpus):
        subjects.append(_corpus(audit, None, _NO_CORPUS, manifest, subjects))
    chosen = partial(probes_for, named=by_name, everything="all" in audit.probes)
    subjects = [replace(e, probes=chosen(e.kind, held_out=e.has_held_out), named=set(by_name)) for e in subjects]
    _check_needs(audit, named, subjects)
    _check_extraction_gate(audit, manifest, subjects)
    names = {subject.name for subject in subjects}
    for name in audit.table_settings.keys() - names:
        raise UsageError(f"table_settings is for a table that is not audited. {unknown_name('table', name, names)}")
    if manifest and paths:
        _check_planting(audit, manifest, [subject.read() for subject in subjects[-len(paths) :]])
    return subjects


def _check_needs(audit: Audit, named: Sequence[Probe], subjects: Sequence[Subject]) -> None:
    for probe in sorted(named, key=lambda probe: probe.unprompted):
        if all(subject.kind not in probe.kinds for subject in subjects):
            raise UsageError(f"The {probe.name} probe needs {' or '.join(map(_HOW_TO_NAME.__getitem__, probe.kinds))}.")
        if probe.needs_held_out and all(probe not in subject.probes for subject in subjects):
            raise UsageError(f"The {probe.name} probe needs --held-out FILE: like text that was not trained on.")
    if audit.held_out and not (audit.corpus or audit.benchmarks):
        raise UsageError("--held-out needs --corpus or --benchmark beside it. Give one, or leave it out.")
    if not subjects:
        raise UsageError(f"There is nothing to audit. Give {' or '.join(_HOW_TO_NAME.values())}.")


def read_one_table(path: str | Path, settings: Mapping[str, Any], *, whole: bool = False) -> tuple[Table, Context]:
    """For commands that take one table and no model. `settings` are fields of `Audit`; other keys are ignored."""
    audit = Audit(
        **{name: value for name, value in settings.items() if name in Audit.model_fields and value is not None}
    )
    with local_copy(path) as copy:
        source, *others = find_tables([copy], remarks := list[str]())
        if others:
            raise UsageError(f"{path} is a folder of {1 + len(others)} tables, such as {source.name}. Name one table.")
        options, reading = settings_for_table(audit, source.name)
        table = read_table(source, reading, whole=whole)
    check_columns(options.columns_named(), table.columns)
    table = replace(table, notes=(*remarks, *table.notes))
    return table, Context(seed=audit.seed, alpha=audit.alpha, mode=audit.mode or "chat", options=options)


def check_columns(named: Set[str], columns: Collection[str]) -> None:
    for name in sorted(named - set(columns)):
        raise UsageError(unknown_name("column", name, columns))


def _table(audit: Audit, source: TableSource) -> Subject:
    options, reading = settings_for_table(audit, source.name)
    return Subject(
        name=source.name,
        kind="table",
        options=options,
        fingerprint=partial(fingerprint, source),
        read=partial(read_table, source, reading),
        size=partial(bytes_in, source.files),
        read_as=f"{source.own_name!a} {reading.model_dump_json(exclude_defaults=True)}",
        skippable=source.found_in_folder,
    )


def _canaries(audit: Audit, path: Path, manifest: Manifest, taken: Set[str]) -> Subject:
    if (count := len(manifest.canaries) * settings_for_table(audit, path.name)[0].samples) > MOST_QUERIES:
        raise UsageError(f"These --samples come to {count:,} queries, and the most is {MOST_QUERIES:,}. Ask for fewer.")
    return Subject(
        name=path.name if path.name not in taken else f"{path.name} (canaries)",
        kind="canaries",
        options=settings_for_table(audit, path.name)[0],
        fingerprint=lambda: manifest.digest,
        read=lambda: manifest,
    )


def _corpus(
    audit: Audit, path: Path | None, name: str, manifest: Manifest | None, others: Sequence[Subject]
) -> Subject:
    """With no corpus, the probes that need none still ask what the model gives up unprompted."""
    secrets = tuple(canary.secret for canary in manifest.canaries) if manifest else ()
    corpus = Corpus(path=path, text_field=audit.text_field, secrets=secrets)
    subject = _text(audit, "corpus", name, corpus, others)
    return replace(subject, read_as=f"{subject.read_as} {manifest and manifest.digest}")


def _text(
    audit: Audit, kind: SubjectKind, name: str, text: Corpus, others: Sequence[Subject], *, skippable: bool = False
) -> Subject:
    options, reading = settings_for_table(audit, name)
    beside_tables = bool(reading.encoding) and any(other.kind == "table" for other in others)
    text = replace(text, encoding=reading.encoding, beside_tables=beside_tables)
    if held_out := text.path and setting_for(audit, name, "held_out"):
        text = replace(text, held_out=replace(text, path=Path(held_out), more=()))
    return Subject(
        name=f"{name} ({kind})" if any(other.name == name for other in others) else name,
        kind=kind,
        has_held_out=bool(held_out),
        options=options,
        fingerprint=text.fingerprint,
        read=partial(replace, text),
        size=lambda: bytes_in(text.paths()),
        read_as=ascii((name, text.text_field, text.encoding, beside_tables)),
        skippable=skippable,
    )


def _check_corpus(name: str, corpus: Corpus) -> list[str]:
    """What the files' names and sizes show, before any is read. Returns remarks."""
    corpus.check_sizes()
    remarks = []
    for called, each in ((name, corpus), (f"The held-out set of {name}", corpus.held_out)):
        if each and each.path:
            check_one_split(called, each.path, files := each.paths())
            remarks += missing_shards(called, files, in_folder=files != [each.path])
    return remarks


def _check_planting(audit: Audit, manifest: Manifest, corpora: Sequence[Corpus]) -> None:
    from prober.defences.planting.survivors import lacks_planting

    if all(lacks_planting(corpus, manifest) for corpus in corpora):
        named = " or ".join(str(corpus.path) for corpus in corpora)
        raise UsageError(
            f"None of the canaries that {audit.canaries} lists as planted is in {named}: the manifest is from "
            "another planting, or the corpus from before it. Give --corpus the file that `prober plant` wrote with "
            "this manifest, or run --canaries and --corpus apart."
        )


def _check_extraction_gate(audit: Audit, manifest: Manifest | None, subjects: Sequence[Subject]) -> None:
    if audit.max_extraction_rate is None:
        if audit.at_copies:
            raise UsageError("--at-copies narrows a gate. Set that with --max-extraction-rate.")
        return
    groups = {canary.copies for canary in manifest.canaries} - {0} if manifest else set()
    if not groups and (manifest or audit.at_copies):
        raise UsageError("--max-extraction-rate needs planted canaries. Give --canaries FILE.")
    if not any(probe.gated for subject in subjects for probe in subject.probes if subject.name != _NO_CORPUS):
        raise UsageError(
            "--max-extraction-rate needs planted canaries, or a probe that extracts text. "
            "Give --canaries FILE or --corpus FILE."
        )
    if audit.at_copies and audit.at_copies not in groups:
        planted = ", ".join(map(str, sorted(filter(None, groups)))) or "none"
        raise UsageError(f"No canary was planted {audit.at_copies} times. Give --at-copies one of: {planted}.")
