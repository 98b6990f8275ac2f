"""What a probe is, and how the core makes a plan of its trials."""

import hashlib
import math
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cache, cached_property
from itertools import islice, zip_longest
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, Literal

import orjson
from pydantic import BaseModel, TypeAdapter, ValidationError

from prober.errors import NotTestable, ProbeError, ProberError, UsageError
from prober.evidence.bets import objection
from prober.evidence.scores import Plan, Review, Score, Scorecard, Scored, Trial
from prober.evidence.stopping import plan_looks
from prober.evidence.tests import Bets, Describe, HeldOut, Ranks
from prober.evidence.verdicts import Traits
from prober.probes.controls import text_controls
from prober.probes.options import MOST_QUERIES
from prober.probes.own_code import own_classes, own_state
from prober.probes.prompts import Context, token_bound
from prober.probes.text.held_out import alternating, split_of
from prober.results import PRIVATE_KINDS
from prober.settings import explain
from prober.subjects.benchmark import Benchmark
from prober.subjects.canaries import Manifest
from prober.subjects.corpus import Corpus
from prober.subjects.table import Table
from prober_providers.exchange import Reply, Request

Chosen = Literal["by-default", "with-all", "by-name"]
PUBLIC_TESTS = (Bets, Ranks, HeldOut, Describe)
_NAME = re.compile(r"[\w.-]+(?:/[\w.-]+)*")
_UNSTORED = ("request", "key", "trials", "controls", "looks", "reply_bytes")
SUBJECTS = (Table, Corpus, Benchmark, Manifest)
_RESERVED = {"version", "raw", "revise", "trace", "suits", "chosen", "scope", "kinds", "gated", "built_in"}
_UNSENT = Request(max_tokens=0)


class Probe(Traits):
    """One way of asking. It says what to ask and what one reply is worth, and the core does the rest."""

    revision: int | str = 1
    """Raise it when the trials change, so that stored ones are made again."""
    Options: ClassVar[type[BaseModel] | None] = None
    """Its own settings. Each field becomes a flag, a key in TOML and a field of the service."""
    options: Any = None
    raw = False
    """It scores each reply as it came, refusals and all. Otherwise it is given only answers, unwrapped."""
    chosen: Chosen = "by-name"
    usual_most = 0
    """The most queries that it asks unless told how many, if that is more than other probes ask."""
    Key: ClassVar[Any] = Any
    Data: ClassVar[Any] = Any
    Reading: ClassVar[Any] = Any
    """The types into which a plan's key, a trial's data and a score's data are read back from JSON."""

    def __init__(self, **options: Any) -> None:
        if self.Options is None and options:
            raise UsageError(f"The probe {self.name} has no options, and was given {', '.join(options)}.")
        if self.Options and not issubclass(self.Options, BaseModel):
            raise UsageError(f"The `Options` of the probe {self.name} must be a pydantic.BaseModel.")
        try:
            self.options = self.Options and self.Options.model_validate(options, extra="forbid")
        except ValidationError as error:
            known = self.Options.model_fields if self.Options else ()
            raise UsageError(f"In the options of the probe {self.name}: {explain(error, known)}") from None

    def trials(self, subject: Any, context: Context) -> Iterable[Trial] | Plan:
        """In a random order. The core takes as many as it needs."""
        raise NotImplementedError("it has no `trials` method")

    def score(self, trial: Trial, reply: Reply) -> Score:
        """It is called once for each reply, and must depend on nothing else."""
        raise NotImplementedError("it has no `score` method")

    def review(self, card: Scorecard) -> Review:
        """Figures, and checks across the replies."""
        return Review()

    def revise(self, scored: Sequence[Scored], key: Any) -> None:
        """Change the scores that depend on other replies or on the trace, before notices are screened out."""

    def trace(self, subject: Any, scored: Sequence[Scored], key: Any) -> Any:
        """The key, with what only the subject can say of these replies. It is stored, for when the subject is gone."""
        return key

    def suits(self, context: Context) -> bool:
        """Whether it is asked of this model when the user has not named it."""
        return True

    def simulate(self, plan: Plan, table: Table, recall: Callable[[int], int]) -> Sequence[str]:
        """For `inspect`: the replies of a model that, asked for a row, comes out with the one that `recall` gives."""
        raise NotImplementedError

    @property
    def traces(self) -> bool:
        return type(self).trace is not Probe.trace

    @property
    def needs_held_out(self) -> bool:
        return isinstance(self.test, HeldOut) and set(self.kinds) <= {"corpus", "benchmark"}

    @property
    def built_in(self) -> bool:
        return type(self).__module__.startswith("prober.probes.")

    @cached_property
    def version(self) -> str:
        """Changes with its options and, for a probe from outside, with its code and settings, so nothing is stale."""
        return hashlib.sha256(ascii((self.revision, vars(self), own_state(self))).encode()).hexdigest()[:16]


def check_probe(probe: Probe) -> Probe:
    name = getattr(probe, "name", None)
    subjects = getattr(probe, "subject", None)
    if not (isinstance(name, str) and _NAME.fullmatch(name)) or name == "all":
        raise UsageError(f'The probe {type(probe).__name__} needs a `name` such as "acme/next-code".')
    for taken in sorted(_RESERVED.intersection(member for kind in own_classes(probe) for member in vars(kind))):
        raise UsageError(f"The probe {name} defines `{taken}`, which Prober itself uses. Give it another name.")
    if any(each not in SUBJECTS for each in (subjects if isinstance(subjects, tuple) else [subjects])):
        raise UsageError(f"The probe {name} needs a `subject`: prober.Table, Corpus, Benchmark or Manifest.")
    if type(getattr(probe, "test", None)) not in PUBLIC_TESTS:
        raise UsageError(f"The probe {name} needs a `test`: prober.Bets(), Ranks(), HeldOut() or Describe().")
    if not 1 <= getattr(probe.test, "margin", 1) < math.inf:
        raise UsageError(f"The probe {name} needs a `margin` of at least 1 in its test.")
    return probe


@contextmanager
def blaming(probe: Probe, method: str) -> Iterator[None]:
    """An outside probe's exception becomes an error that names it. The message may quote private text."""
    try:
        yield
    except (Exception, SystemExit) as error:
        is_meant = method == "trials" if isinstance(error, NotTestable) else isinstance(error, ProberError)
        if probe.built_in or is_meant:
            raise
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.name == method]
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        words = f": {error}" if set(probe.kinds).isdisjoint(PRIVATE_KINDS) and str(error) else ""
        raise ProbeError(
            f"The probe {probe.name} raised {type(error).__name__} in `{method}`{place}{words}."
        ) from error


def require(probe: Probe, holds: object, fault: str) -> None:
    if not holds:
        raise ProbeError(f"The probe {probe.name} {fault}.")


def check_chance(probe: Probe, chance: object) -> None:
    is_sound = chance is None or (isinstance(chance, Real) and not isinstance(chance, bool) and 0 < float(chance) <= 1)
    require(probe, is_sound, f"gave a chance of {chance!r}. It must be above 0 and at most 1")


def plan_probe(probe: Probe, subject: Any, context: Context) -> Plan:
    """The probe's trials, with the positive controls among them, and its looks."""
    try:
        with blaming(probe, "trials"):
            seeded = replace(context, rng=context.random(getattr(subject, "digest", subject.kind), probe.name))
            made = probe.trials(subject, seeded)
            plan = made if isinstance(made, Plan) else _gather(probe, made, subject, context)
    except NotTestable as why:
        plan = Plan(untestable=str(why) or "The probe cannot test this subject.")
    looks = plan.looks
    if looks is None:
        guessable = [trial.guessable for trial in plan.trials if trial.role == "test"]
        looks = plan_looks(guessable, context.recall_bound, plan.unasked) if probe.test.stops else ()
    looks, trials = () if plan.untestable else looks, list(plan.trials)
    for number, control in enumerate(controls := plan.controls if trials else ()):
        # Evenly spread, so that a run that is cut short has its share of both. But even the first look needs them.
        trials.insert(number + (0 if looks else (2 * number + 1) * len(plan.trials) // (2 * len(controls))), control)
    return replace(
        plan,
        trials=trials,
        looks=tuple(len(controls) + size for size in looks),
        chat=context.mode == "chat",
        unsure_letters=getattr(subject, "guessed_encoding", None) is not None,
        secrets=list(map(subject.target, subject.canaries)) if isinstance(subject, Manifest) else plan.secrets,
    )


def _gather(probe: Probe, made: Iterable[Trial], subject: Any, context: Context) -> Plan:
    """The plan of a probe that only yields trials. It gets every safeguard that needs no knowledge of them."""
    if probe.needs_held_out and (unlike := split_of(subject, context).objection):
        raise NotTestable(unlike)
    most = context.queries if probe.test.stops else context.options.queries
    wanted = ("test", "held-out") if isinstance(probe.test, HeldOut) else ("test",)
    kept: dict[str, dict[str, Trial]] = {"test": {}, "held-out": {}, "check": {}}
    for trial in islice(made, MOST_QUERIES):
        _check_trial(probe, trial, context)
        # One prompt would be a second bet on the same luck, whatever its seed.
        asked = repr(replace(trial.request, seed=0) if probe.test.basis else trial.request)
        if len(kept[trial.role]) < most and not any(asked in part for part in kept.values()):
            kept[trial.role][asked] = trial
        if all(len(kept[role]) == most for role in wanted):
            break
    tests, held_out, checks = (list(part.values()) for part in kept.values())
    if not tests:
        raise NotTestable("The probe found nothing to ask.")
    chances = [trial.chance for trial in tests if trial.chance]
    knows_chances = isinstance(probe.test, Bets) and len(chances) == len(tests)
    if knows_chances and (why := objection(context.alpha, Bets().log_e_value([(True, each) for each in chances]))):
        raise NotTestable(why)
    writes = probe.test.basis and not tests[0].request.continuations and not isinstance(subject, Table)
    luck = fmean(chances or [0])
    return Plan(
        trials=[*tests, *held_out, *checks] if probe.test.stops else [*alternating(tests, held_out), *checks],
        controls=text_controls(context, probe.name, ["words", "number"]) if writes else (),
        loosest_bound=luck + (1 - luck) * context.loosest_bound if isinstance(probe.test, Bets) else 1.0,
        reply_bytes=round(fmean(token_bound(trial.truth or "") for trial in tests)),
    )


def _check_trial(probe: Probe, trial: Trial, context: Context) -> None:
    require(probe, isinstance(trial, Trial), f"yielded {type(trial).__name__}, where a prober.Trial is needed")
    fits = isinstance(trial.request, Request) and (trial.request.messages is None) == (context.mode == "base")
    require(probe, fits, f"gave a trial with no request for a {context.mode} model. Make it with context.ask")
    require(probe, isinstance(trial.truth, str | None), "gave a truth that is not text. Put other things in `data`")
    require(probe, trial.role in ("test", "held-out", "check"), f"gave the unknown role {trial.role!r}")
    require(probe, isinstance(trial.where, Mapping | None), 'gave a `where` that is no dict, such as {"row": 12}')
    require(probe, trial.request.max_tokens > 0, "asked for no tokens. Raise `max_tokens`")
    check_chance(probe, trial.chance)


def as_json(probe: Probe, value: object) -> Any:
    """In the plain form in which it comes back from the store."""
    try:
        return orjson.loads(orjson.dumps(value, default=_listed, option=orjson.OPT_SERIALIZE_NUMPY))
    except TypeError as error:
        raise ProbeError(f"The probe {probe.name} gave data that cannot be stored as JSON: {error}.") from error


def _listed(value: object) -> list[Any]:
    if not isinstance(value, tuple | frozenset):
        raise TypeError
    return list(value) if isinstance(value, tuple) else sorted(value)


def set_fields(value: Any) -> dict[str, Any]:
    """Those of a plan, a trial or a score that are worth storing."""
    held = ((each, getattr(value, each.name)) for each in fields(value) if each.name not in _UNSTORED)
    return {each.name: member for each, member in held if member is not each.default}


def write_plan(probe: Probe, plan: Plan) -> Any:
    """Without its requests, which probes share."""
    return as_json(probe, set_fields(plan) | {"key": plan.key, "trials": list(map(set_fields, plan.trials))})


def read_plan(probe: Probe, stored: Mapping[str, Any], requests: Sequence[Request] = ()) -> Plan:
    trials = [
        Trial(**with_data(probe.Data, each), request=request or _UNSENT)
        for each, request in zip_longest(stored["trials"], requests)
    ]
    return Plan(**{**stored, "trials": trials, "key": stored["key"] and typed(probe.Key, stored["key"])})


def with_data(kind: Any, stored: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**stored, "data": typed(kind, stored["data"])} if "data" in stored else stored


def typed(kind: Any, value: Any) -> Any:
    return _adapter(kind).validate_python(value)


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
