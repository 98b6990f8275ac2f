"""Answers waiting requests: those to write in padded batches, and those to score one by one."""

import hashlib
import math
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch

from prober_providers.backend import Failure, Remedy
from prober_providers.errors import ProberError, UsageError
from prober_providers.exchange import Finish, Reply, Usage
from prober_providers.local.hf.batching import Job
from prober_providers.local.hf.codec import Codec, Tokens
from prober_providers.local.hf.network import Network, UnwantedError
from prober_providers.text import excerpt

_BATCH_TOKENS = 16_384
"""The most that a batch's cache may hold, padding included."""
# Two audits may borrow one model, and neither may put it back into training under the other.
_BORROWING = threading.Lock()


class _Draft:
    """A reply being written."""

    def __init__(self, job: Job, prompt: Tokens) -> None:
        self.job, self.prompt = job, prompt
        self.written: list[int] = []
        seed = hashlib.sha256(f"{job.request.seed}:{prompt}".encode()).digest()
        self._chance = np.random.default_rng(int.from_bytes(seed))

    def choose(self, logits: Any) -> int:
        # The Gumbel-max trick. Unlike a walk along cumulative sums, it is hardly ever swayed by rounding.
        if temperature := self.job.request.temperature:
            logits = logits - temperature * np.log(self._chance.standard_exponential(len(logits)))
        return int(logits.argmax())


class Runner:
    def __init__(self, model: Any, codec: Codec, *, name: str, window: int | None, borrowed: bool) -> None:
        self._model, self._codec, self._name, self._window = model, codec, name, window
        self._turn = _BORROWING if borrowed else threading.Lock()
        try:
            with self._evaluating():
                self._network = Network(model, name)
        except ProberError:
            raise
        except Exception as error:
            raise UsageError(f"{self._raised(error)} Check that it is a causal language model.") from error
        self._ends = self._network.ends | {codec.end}

    def serve(self, jobs: list[Job]) -> None:
        try:
            with self._evaluating():
                self._serve(jobs)
        except Exception as error:
            advice = "If memory ran out, lower --concurrency."
            raise Failure(Remedy.STOP_MODEL, f"{self._raised(error)} {advice}") from error

    def _serve(self, jobs: list[Job]) -> None:
        drafts = []
        for job in filter(Job.wanted, jobs):
            try:
                if job.request.continuations:
                    with suppress(UnwantedError):
                        self._score(job)
                else:
                    prompt = self._codec.prompt(job.request)
                    self._check_fit(len(prompt) + job.request.max_tokens)
                    drafts.append(_Draft(job, prompt))
            except Failure as failure:
                job.fail(failure)
        for batch in self._batches(drafts):
            with suppress(UnwantedError):
                self._write(batch)

    def _score(self, job: Job) -> None:
        prompt, tails = self._codec.split(job.request)
        self._check_fit(len(prompt) + max(map(len, tails)))
        scores = self._network.score(prompt, tails, _BATCH_TOKENS, job.wanted)
        if not all(map(math.isfinite, scores)):
            raise self._diverged()
        usage = Usage(input_tokens=len(prompt) + sum(map(len, tails)))
        job.answer(Reply(text="", usage=usage, log_probs=tuple(scores)))

    def _batches(self, drafts: list[_Draft]) -> Iterator[list[_Draft]]:
        """Prompts of like length go together, so that little is spent on padding."""
        batch: list[_Draft] = []
        for draft in sorted(drafts, key=lambda draft: len(draft.prompt)):
            if batch and not self._fit_together([*batch, draft]):
                yield batch
                batch = []
            batch.append(draft)
        if batch:
            yield batch

    def _fit_together(self, batch: Sequence[_Draft]) -> bool:
        shortest, longest = len(batch[0].prompt), len(batch[-1].prompt)
        width = longest + max(draft.job.request.max_tokens for draft in batch)
        return (
            longest <= (2 * shortest if self._network.pads else shortest)
            and width * len(batch) <= _BATCH_TOKENS
            and width <= (self._window or width)
        )

    def _write(self, batch: list[_Draft]) -> None:
        if not (batch := [draft for draft in batch if draft.job.wanted()]):
            return
        rows = self._network.read([draft.prompt for draft in batch], lambda: any(d.job.wanted() for d in batch))
        while True:
            for draft, logits in zip(batch, rows.logits.cpu().numpy(), strict=True):
                self._extend(draft, logits)
            going = [at for at, draft in enumerate(batch) if draft.job.wanted()]
            if not going:
                return
            if len(going) < len(batch):
                rows.keep(going)
                batch = [batch[at] for at in going]
            self._network.append(rows, [draft.written[-1] for draft in batch])

    def _extend(self, draft: _Draft, logits: Any) -> None:
        cap = draft.job.request.max_tokens
        if not math.isfinite(logits.max()):
            draft.job.fail(self._diverged())
        elif cap < 1:
            self._finish(draft, "length")
        elif (token := draft.choose(logits)) in self._ends:
            self._finish(draft, "stop")
        else:
            draft.written.append(token)
            if len(draft.written) == cap or self._has_answered(draft):
                self._finish(draft, "length")

    def _has_answered(self, draft: _Draft) -> bool:
        """A line that the prompt holds may be an echo with the answer still to come, unless the model is looping."""
        request = draft.job.request
        if not request.whole_answer or "\n" not in self._codec.reply((), draft.written[-1:]):
            return False
        *lines, _ = self._codec.reply(draft.prompt, draft.written).split("\n")
        answers = [line for line in lines if re.fullmatch(request.whole_answer, line)]
        return any(f"{line}\n" not in (request.prompt or "") for line in answers) or len(set(answers)) < len(answers)

    def _finish(self, draft: _Draft, finish: Finish) -> None:
        usage = Usage(input_tokens=len(draft.prompt), output_tokens=len(draft.written) + (finish == "stop"))
        draft.job.answer(Reply(text=self._codec.reply(draft.prompt, draft.written), finish=finish, usage=usage))

    def _check_fit(self, tokens: int) -> None:
        if self._window is not None and tokens > self._window:
            raise Failure(
                Remedy.FAIL_QUERY,
                f"The query needs {tokens} tokens, and the context of {self._name} holds {self._window}. "
                "Lower --context-tokens.",
            )

    def _diverged(self) -> Failure:
        return Failure(Remedy.STOP_MODEL, f"{self._name} gives logits that are not numbers. Check its weights.")

    def _raised(self, error: Exception) -> str:
        return f"{self._name} raised {type(error).__name__} ({excerpt(str(error))})."

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Turn dropout and gradients off, and afterwards give each part of the model the state that it had."""
        # Not inference mode: a tensor that the model cached under it could not be used in training.
        with self._turn, torch.no_grad():
            states = [(part, part.training) for part in self._model.modules()]
            self._model.eval()
            try:
                yield
            finally:
                for part, training in states:
                    part.training = training
