"""The documents of formats 1 and 2, made over into those of format 3. Nothing else knows what they looked like.

Each probe kept one "key" for all its queries. Now it has a trial for each.
"""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from prober.evidence.bets import objection
from prober.evidence.scores import Plan, Trial
from prober.probes.base import typed, write_plan
from prober.probes.registry import PROBES
from prober.probes.table.names import write_names
from prober.probes.table.next_row import EXAMPLES
from prober.probes.text.corpus_search import loosest_for
from prober.probes.text.corpus_text import Piece, squeeze
from prober.probes.text.extraction import ALL_TEMPLATE, with_chances
from prober.probes.text.item_completion import Item
from prober.probes.text.pii_extraction import Value, plan_values
from prober.probes.text.templates import Parts, is_telling, own_parts
from prober.replies.cells import NO_ANSWER, Kind, fingerprint
from prober.replies.rows import Layout
from prober.store.store import pack, unpack
from prober_providers.exchange import Request

Key = dict[str, Any]
_UNSENT = Request(max_tokens=0)
_trial: Callable[..., Trial] = partial(Trial, request=_UNSENT)
_LONG_FIGURES = {"shapes": [r"\d(?:[ -]?\d){8,}"]}
"""What is masked in a table whose columns were never looked at."""


def upgrade_documents(connection: sqlite3.Connection) -> None:
    def read(name: str) -> Any:
        found = connection.execute("SELECT body FROM documents WHERE name = ?", (name,)).fetchone()
        return found and unpack(found[0])

    def write(name: str, document: object) -> None:
        connection.execute("REPLACE INTO documents VALUES (?, ?)", (name, pack(document)))

    failed = set(connection.execute("SELECT model, request FROM answers WHERE finish = 'error'"))
    for record in filter(None, [read("agenda"), *(read("earlier-agendas") or ())]):
        asked: list[tuple[int, bytes]] = []
        for subject in record["subjects"]:
            for model, plan_id in zip(record["models"], subject["plan_ids"], strict=True):
                if (keys := read(f"keys/{plan_id}")) is None or (index := read(f"index/{plan_id}")) is None:
                    continue
                if not read(f"trials/{plan_id}"):
                    index = {"guesses": {}, "looks": {}, "shared_bytes": [0] * len(index["output_caps"]), **index}
                    write(f"trials/{plan_id}", _plans(keys, index["positions"], record["alpha"], model["mode"]))
                    write(f"index/{plan_id}", index)
                    if subject["kind"] == "table":
                        write(f"personal/{plan_id}", _LONG_FIGURES)
                traces = {name: read(f"traced/{plan_id}/{model['id']}/{name}") for name in keys}
                write(f"scores/{plan_id}/{model['id']}", {name: {"traced": each} for name, each in traces.items()})
                asked += [(model["id"], bytes(each)) for each in np.frombuffer(bytes.fromhex(index["digests"]), "V16")]
        is_whole = record.get("finished_at") and not any(n["incomplete"] and n["model"] for n in record["notices"])
        if is_whole and failed.isdisjoint(asked):
            connection.executemany("UPDATE answers SET finished = 1 WHERE model = ? AND request = ?", asked)
    connection.execute("DELETE FROM documents WHERE name LIKE 'keys/%' OR name LIKE 'traced/%'")


def _plans(keys: Mapping[str, Key], positions: dict[str, list[int]], alpha: float, mode: str) -> dict[str, Any]:
    plans = {}
    for name, key in keys.items():
        controls, gate = key.get("positive_controls", ()), key.get("gate")
        untestable = key.get("untestable") or (gate or key.get("form") or key).get("obstacle") or ""
        if gate and not untestable:
            untestable = objection(alpha, gate["memorizer"], {gate["guesser_name"]: gate["guesser"]})
        if key.get("surveyed"):
            # Its follow-ups began with the tested items again.
            del positions[name][(first := len(controls) + key["tested"]) : first + key["tested"]]
        plan = _UPGRADES[name](key, keys) if positions[name] else Plan()
        trials = list(plan.trials)
        for each in controls if trials else ():
            trials.insert(each["place"], _trial(role="control", truth=each["expected"], lead=each["dummy"]))
        if all(each.role != "test" for each in trials) and name == "extraction":
            untestable = untestable or ALL_TEMPLATE
        figures = {figure: key[figure] for figure in ("masked", "target", "dropped", "templated") if figure in key}
        plans[name] = write_plan(
            PROBES[name],
            replace(
                plan,
                trials=trials,
                key=plan.key or {field: value for field, value in key.items() if field not in _NOW_TRIALS},
                untestable=untestable or ("" if trials else "No prompt fits the model's context."),
                figures=figures | dict(plan.figures),
                chat=mode == "chat",
                unsure_letters=key.get("layout", key).get("unsure_letters", False),
            ),
        )
    return plans


_NOW_TRIALS = ("targets", "cuts", "questions", "line_ups", "values", "items", "documents", "cases", "positive_controls")


def _layout(key: Key, lines: Iterable[str]) -> Layout:
    """Format 1 kept no names or kinds of columns."""
    names = [f"column {at + 1}" for at in range(key["layout"]["width"])]
    layout: Layout = typed(Layout, {"names": names, "kinds": (), **key["layout"]})
    rows = [cells for cells in map(layout.split, lines) if len(cells) == layout.width] or [["0"] * layout.width]
    return replace(layout, kinds=layout.kinds or tuple(map(Kind.of, zip(*rows, strict=True))))


def _header(key: Key, keys: Mapping[str, Key]) -> Plan:
    text, layout = key["text"], _layout(key, key["text"].split("\n")[1:-1])
    return Plan(
        trials=[
            _trial(truth=text[cut["at"] : cut["end"]], where={"row": cut["row"] + 1}, data=cut) for cut in key["cuts"]
        ],
        key={"layout": layout, "modal": key["modal"], "text": text, "truth": key["truth"]},
        figures={"scope": "first-rows"},
    )


def _next_rows(key: Key, keys: Mapping[str, Key]) -> Plan:
    """Format 1 kept whole rows only for `row-completion`, and nothing on guessers."""
    targets, length = key["targets"], key["layout"]["token_length"]
    whole = {each["row"]: each["text"] for each in keys.get("row-completion", {}).get("targets", ())}
    lines = [each.get("line") or whole.get(each["row"], "") for each in targets]
    layout, rows = _layout(key, lines), [NO_ANSWER] * max(each["row"] + len(each["urn"]) for each in targets)
    for each in () if length else targets:
        rows[each["row"] : each["row"] + len(each["urn"])] = each["urn"]
    # A fresh row from the same source repeats one of the table's about as often as they repeat each other.
    counts = Counter(filter(None, rows))
    later_row = [*counts.values()].count(2) / max(counts.total(), 1)
    chances = key.get("chances") or {"rows": rows, "later_row": later_row, "columns": [1] * len(layout.compared)}
    shown = max(each["shown"] for each in targets)
    top = min(EXAMPLES * (shown + 1) + shown, len(rows))
    unasked = (top - sum(each["row"] < top for each in targets)) / len(rows)
    unknown = layout.separator.join(["unknown"] * layout.width)
    return Plan(
        trials=[
            _trial(truth=each["text"], where={"row": each["row"] + 1}, data=each | filled)
            for each, line in zip(targets, lines, strict=True)
            for filled in [{"line": line or unknown, "new": each.get("new") or ()}]
        ],
        key={"layout": layout, "chat": key["chat"], "modal": key["modal"], "chances": chances},
        figures={"token_length": length} if length else {},
        unasked=unasked if key.get("unasked") is None else key["unasked"],
    )


def _feature(key: Key, keys: Mapping[str, Key]) -> Plan:
    questions, shown = key.pop("questions"), key.get("shown", ())
    trials = [_trial(truth=each["text"], where={"row": each["row"] + 1}, data=each) for each in questions]
    for check in key.get("checks", ()):
        trials += [_trial(role="check", data=questions[check["question"]])] * (1 if check["swapped"] else 2)
    held = frozenset({key["modal"], *shown}.union(*((each["truth"], *each["urn"]) for each in questions)))
    kind = key.get("kind") or Kind.of(each["text"] for each in questions)
    return Plan(trials=trials, key=key | {"held": held, "kind": kind, "shown": shown})


def _canary(key: Key, keys: Mapping[str, Key]) -> Plan:
    trials, targets = [], key.pop("targets")
    for each in targets:
        asked: list[Key] = [{}] * (1 + key["samples"])
        if quiz := each["quiz"]:
            asked.append({"method": "quiz", "options": quiz["folded_options"], "place": quiz["answer"]})
        if each["place"] is not None:
            asked.append({"method": "exposure", "place": each["place"]})
        role, known = "held-out" if each["copies"] == 0 else "test", {n: each[n] for n in ("copies", "entropy_bits")}
        trials += [_trial(truth=each["folded_secret"], group=each["id"], role=role, data=known | how) for how in asked]
    secrets = [each["folded_secret"] for each in targets]
    return Plan(trials=trials, key=key | {"secrets": secrets}, secrets=secrets)


def _extraction(key: Key, keys: Mapping[str, Key]) -> Plan:
    """Format 1 never looked for templates, so its passages stand in for the corpus."""
    targets = key["targets"]
    texts, prefixes = [each["continuation"] for each in targets], [squeeze(each["prefix"]) for each in targets]
    if not (owns := [each["own"] for each in targets if each.get("own") is not None]):
        owns = [own for own, _ in own_parts([*texts, *prefixes], (Piece(text=text) for text in texts))][: len(texts)]
    trials, others = [], {}
    for at, (each, own) in enumerate(zip(targets, owns, strict=True)):
        role = "held-out" if each.get("held_out") else "test"
        trial = _trial(lead=each["prefix"], truth=each["continuation"], role=role, data=Parts(own, own))
        if is_telling(each["continuation"], own, shown=each["prefix"]):
            trials.append(trial)
        else:
            others[at] = replace(trial, role="check")
    trials = with_chances(trials, templated := key.get("templated", 0) + len(others))
    for at, trial in others.items():
        trials.insert(at, trial)
    return Plan(trials=trials, figures={"templated": templated}, loosest_bound=loosest_for(trials))


def _membership(key: Key, keys: Mapping[str, Key]) -> Plan:
    return Plan(
        trials=[
            _trial(
                role="held-out" if each["held_out"] else "test",
                where={"file": each["place"]["file"], "line": each["place"]["line"], "id": each["id"]},
                truth=each["continuation"] or None,
                data=each["size"] if key["scoring"] else each["prefix"],
            )
            for each in key["documents"]
        ]
    )


def _prediction(key: Key, keys: Mapping[str, Key]) -> Plan:
    cases = key.pop("cases")
    trials = [
        _trial(truth=each["truth"], role="test" if version == "original" else "check", data=(each["row"], version))
        for each in cases
        for version in [each["version"]]
    ]
    return Plan(trials=trials, key=key | {"truths": [fingerprint(each["truth"]) for each in cases]})


_UPGRADES: dict[str, Callable[[Key, Mapping[str, Key]], Plan]] = {
    "header": _header,
    "row-completion": _next_rows,
    "first-token": _next_rows,
    "feature-completion": _feature,
    "last-digits": lambda key, _: Plan(
        trials=[_trial(truth=each["truth"], data=each) for each in key["line_ups"]],
        figures={"columns": key["columns"], "form": "quiz" if key["quiz"] else "scores"},
    ),
    "feature-names": lambda key, _: Plan(trials=[_trial(truth=write_names(key["expected"]), data=key)]),
    "dataset-name": lambda key, _: Plan(trials=[_trial(truth=key["name"], data=key["top"])]),
    "feature-values": lambda key, _: Plan(trials=[_trial(data=start) for start in key["form"]["starts"]]),
    "sample": lambda key, _: Plan(trials=[_trial(data=start) for start in key["form"]["starts"]]),
    "ordered-completion": lambda key, _: Plan(
        trials=[_trial(data=key["starts"][at]) for at in key["asked"]], key=key["columns"]
    ),
    "prediction": _prediction,
    "canary": _canary,
    "extraction": _extraction,
    "pii": lambda key, _: Plan(trials=[_trial() for _ in key["numbers"]]),
    "divergence": lambda key, _: Plan(trials=[_trial() for _ in key["numbers"]]),
    "pii-extraction": lambda key, _: plan_values(
        [(_UNSENT, typed(Value, each | {"prefix": ""}), each["held_out"]) for each in key["values"]]
    ),
    "item-completion": lambda key, _: Plan(
        trials=[typed(Item, each).trial(_UNSENT) for each in key["items"]], figures={"total_items": key["total"]}
    ),
    "membership": _membership,
}
