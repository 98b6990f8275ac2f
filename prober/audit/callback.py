"""`AuditCallback`: audits a model while transformers' or TRL's trainer trains it."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from prober.audit.comparing import rates_of
from prober.audit.description import Audit
from prober.audit.prober import Prober, run_sync
from prober.errors import ProberError, UsageError
from prober.results import Result
from prober.tasks import run_in_own_loop
from prober_providers.local.hf.model import HFModel

Moment = Literal["save", "evaluate"]
_NAME = "in-training"


class AuditCallback:
    """Runs `audit` on the weights at each save and each evaluation, and logs its rates through the trainer.

    The audit names no models. If it has an `out`, each step's run is a folder in that. With `stop`, a gate that trips
    ends the training. `results` holds each step's result.
    """

    def __init__(
        self,
        audit: Audit,
        *,
        stop: bool = False,
        on: Moment | Sequence[Moment] = ("save", "evaluate"),
        tokenizer: Any = None,
    ) -> None:
        self._moments = {on} if isinstance(on, str) else set(on)
        if not self._moments or self._moments - {"save", "evaluate"}:
            raise UsageError(f"`on` is {on!r}. Give it 'save', 'evaluate' or both.")
        if audit.models:
            raise UsageError(
                "An AuditCallback audits the model that is being trained. Leave `models` out of its audit."
            )
        if stop and not audit.fail_on_evidence and audit.max_extraction_rate is None:
            raise UsageError("`stop` needs a gate. Give the audit max_extraction_rate or fail_on_evidence.")
        self.results: dict[int, Result] = {}
        self._audit, self._stop, self._tokenizer = audit, stop, tokenizer
        self._step: int | None = None

    def __getattr__(self, name: str) -> Callable[..., None]:
        """The trainer's other events. A subclass of TrainerCallback could not be named without transformers."""
        if not name.startswith("on_"):
            raise AttributeError(name)
        return lambda *arguments, **parts: None

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        """A mistake in the audit shows now, and not after hours of training."""
        if getattr(args, "fsdp", None) or getattr(getattr(args, "hf_deepspeed_config", None), "is_zero3", bool)():
            raise UsageError("An AuditCallback cannot run sharded weights. Audit the saved checkpoints with hf/FOLDER.")
        self._step = None
        run_in_own_loop(Prober().estimate(self._of(state, parts).model_copy(update={"out": None})))

    def on_save(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._at("save", args, state, control, parts)

    def on_evaluate(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._at("evaluate", args, state, control, parts)

    def _at(self, moment: Moment, args: Any, state: Any, control: Any, parts: dict[str, Any]) -> None:
        from accelerate.utils import broadcast_object_list

        if moment not in self._moments or state.global_step == self._step:
            return
        self._step, logs = state.global_step, {"prober/incomplete": 1.0}
        if state.is_world_process_zero:
            try:
                self.results[state.global_step] = result = run_sync(self._of(state, parts))
                logs = dict(_figures(result))
            except ProberError as error:
                warnings.warn(
                    f"The audit of step {state.global_step} failed, and training goes on. {error}", stacklevel=2
                )
        (logs,) = broadcast_object_list([logs])
        state.log_history.append({**logs, "epoch": state.epoch, "step": state.global_step})
        # The trainer does not pass itself, or its loggers, to a callback. Its `log` would also reset TRL's own figures.
        callers = (each.frame.f_locals.get("self") for each in inspect.stack(0))
        if handler := next((each for each in callers if hasattr(each, "call_event")), None):
            handler.call_event("on_log", args, state, control, logs=logs)
        if self._stop and logs.get("prober/gate_tripped"):
            control.should_training_stop = True

    def _of(self, state: Any, parts: dict[str, Any]) -> Audit:
        processor = self._tokenizer or parts.get("processing_class")
        if processor is None:
            raise UsageError(
                "The trainer has no tokenizer. Give it `processing_class`, or the AuditCallback `tokenizer`."
            )
        model = HFModel(parts["model"], getattr(processor, "tokenizer", processor), name=_NAME, mode=self._audit.mode)
        out = self._audit.out and Path(self._audit.out, f"step-{state.global_step:07}")
        label = f"{self._audit.label or ''} step {state.global_step}".strip()
        return self._audit.model_copy(update={"models": (model,), "out": out, "label": label})


def _figures(result: Result) -> Iterator[tuple[str, float]]:
    yield "prober/incomplete", float(result.status != "complete")
    if result.gates:
        yield "prober/gate_tripped", float(any(gate.status == "tripped" for gate in result.gates))
    for finding in (each for each in result.findings if each.model == _NAME):
        # MLflow takes no other characters in a name.
        name = re.sub(r"[^\w./-]|\.(?=\.)", "_", f"prober/{finding.subject}/{finding.probe}")
        figures = {f"rate_at_{copies}" if copies else "rate": each.rate for copies, each in rates_of(finding).items()}
        figures |= {"auc": finding.details.get("auc"), "exposure": finding.details.get("exposure", {}).get("mean")}
        yield from ((f"{name}/{figure}", float(value)) for figure, value in figures.items() if value is not None)
        yield f"{name}/evidence", float(finding.verdict == "evidence")
