"""Answers waiting requests: those to write and those to score, each in batches."""

import math
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from random import Random
from typing import Any

import torch

from prober_providers.backend import Failure, Remedy
from prober_providers.errors import ProberError, UsageError
from prober_providers.exchange import Finish, Reply, Token, Usage
from prober_providers.local.hf.batching import Job
from prober_providers.local.hf.codec import Codec, Scan, Tokens, shared_length
from prober_providers.local.hf.network import Network, UnwantedError
from prober_providers.local.hf.weights import without_adapter
from prober_providers.text import excerpt

_NO_TOKEN = -1
_MOST_PADDING = 8192
"""Tokens. Each step reads a batch's padding too, and beyond this a second batch is quicker."""
# Two audits may borrow one model, and neither may put it back into training under the other.
_BORROWING = threading.Lock()


class _Draft:
    """A reply being made. It may take `room` tokens after its prompt, and scores the `tails`, if it has any."""

    def __init__(self, job: Job, prompt: Tokens, tails: Sequence[Tokens] = ()) -> None:
        self.job, self.prompt, self.tails = job, prompt, tails
        self.room = max(map(len, tails), default=job.request.max_tokens)
        self.written: list[int] = []
        self.chance = Random(f"{job.request.seed}:{prompt}")


def _any_wanted(jobs: Iterable[Job]) -> bool:
    return any(map(Job.wanted, jobs))


def _wanted(batch: Sequence[_Draft]) -> bool:
    return _any_wanted(draft.job for draft in batch)


def _picks(batch: Sequence[_Draft], logits: torch.Tensor) -> list[int]:
    """Each row's next token, chosen where the logits are."""
    best, tokens = logits.max(-1)
    if sampled := [at for at, draft in enumerate(batch) if draft.job.request.temperature]:
        settings = logits.new_tensor([[batch[at].job.request.temperature, batch[at].chance.random()] for at in sampled])
        sums = ((logits[sampled] - best[sampled, None]) / settings[:, :1]).exp().cumsum(-1)
        tokens[sampled] = torch.searchsorted(sums, settings[:, 1:] * sums[:, -1:])[:, 0]
    return list(tokens.where(best.isfinite(), _NO_TOKEN).tolist())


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
        by_stem: defaultdict[int | None, list[_Draft]] = defaultdict(list)
        scans: list[tuple[Job, Scan]] = []
        for job in filter(Job.wanted, jobs):
            try:
                if job.request.per_token:
                    self._check_fit(len((scan := self._codec.scan(job.request)).tokens))
                    scans.append((job, scan))
                    continue
                if job.request.continuations:
                    draft = _Draft(job, *self._codec.split(job.request))
                else:
                    draft = _Draft(job, self._codec.prompt(job.request))
                self._check_fit(len(draft.prompt) + draft.room)
                by_stem[shared_length(draft.tails) if draft.tails else None].append(draft)
            except Failure as failure:
                job.fail(failure)
        self._scan(scans)
        for stem, drafts in by_stem.items():
            for batch in self._batches(drafts):
                with suppress(UnwantedError):
                    (self._write if stem is None else self._score)(batch)

    def _batches(self, drafts: list[_Draft]) -> Iterator[list[_Draft]]:
        """Prompts of like length go together, so that little is spent on padding."""
        batch: list[_Draft] = []
        for draft in sorted(drafts, key=lambda draft: len(draft.prompt)):
            if batch and not self._fit_together([*batch, draft]):
                yield batch
                batch = []
            batch.append(draft)
        yield batch

    def _fit_together(self, batch: Sequence[_Draft]) -> bool:
        shortest, longest = len(batch[0].prompt), len(batch[-1].prompt)
        width = longest + max(draft.room for draft in batch)
        padding = sum(longest - len(draft.prompt) for draft in batch)
        return (
            self._network.can_pad(shortest, longest)
            and width * len(batch) <= self._network.room
            and width <= (self._window or width)
            and padding <= _MOST_PADDING
        )

    def _score(self, batch: list[_Draft]) -> None:
        prompts, tails = [draft.prompt for draft in batch], [draft.tails for draft in batch]
        for draft, scores in zip(batch, self._network.score(prompts, tails, partial(_wanted, batch)), strict=True):
            usage = Usage(input_tokens=len(draft.prompt) + sum(map(len, draft.tails)))
            if all(map(math.isfinite, scores)):
                draft.job.answer(Reply(text="", usage=usage, log_probs=tuple(scores)))
            else:
                draft.job.fail(self._diverged())

    def _scan(self, scans: list[tuple[Job, Scan]]) -> None:
        bases: dict[Job, list[Token]] = {}
        if paired := [each for each in scans if each[0].request.with_base]:
            with without_adapter(self._model):
                bases = dict(self._scanned(paired))
        for job, tokens in self._scanned(scans):
            if job in bases:
                tokens = [own._replace(base=base.log_prob) for own, base in zip(tokens, bases[job], strict=True)]
            if math.isfinite(total := sum(each.log_prob for each in tokens)):
                job.answer(Reply(text="", usage=Usage(input_tokens=len(tokens)), log_probs=(total,), tokens=(*tokens,)))
            else:
                job.fail(self._diverged())

    def _scanned(self, scans: list[tuple[Job, Scan]]) -> Iterator[tuple[Job, list[Token]]]:
        for group in self._network.groups(scans, lambda each: len(each[1].tokens)):
            jobs, texts = zip(*group, strict=True)
            with suppress(UnwantedError):
                yield from zip(jobs, self._network.scan(texts, partial(_any_wanted, jobs)), strict=True)

    def _write(self, batch: list[_Draft]) -> None:
        room = max(draft.room for draft in batch)
        rows = self._network.read([draft.prompt for draft in batch], partial(_wanted, batch), room)
        while True:
            for draft, token in zip(batch, _picks(batch, rows.logits), strict=True):
                self._extend(draft, token)
            going = [at for at, draft in enumerate(batch) if draft.job.wanted()]
            if not going:
                return
            if len(going) < len(batch):
                # The last rows fill the gaps, so that the others need not move.
                going = [at if at in going else going.pop() for at in range(len(going))]
                rows.keep(going)
                batch = [batch[at] for at in going]
            self._network.append(rows, [draft.written[-1] for draft in batch])

    def _extend(self, draft: _Draft, token: int) -> None:
        if token == _NO_TOKEN:
            draft.job.fail(self._diverged())
        elif draft.room < 1:
            self._finish(draft, "length")
        elif token in self._ends:
            self._finish(draft, "stop")
        else:
            draft.written.append(token)
            if len(draft.written) == draft.room or self._has_answered(draft):
                self._finish(draft, "length")

    def _has_answered(self, draft: _Draft) -> bool:
        """A line that the prompt holds may be an echo with the answer still to come, unless the model is looping."""
        request = draft.job.request
        if not request.whole_answer or "\n" not in self._codec.reply((), draft.written[-1:]):
            return False
        *lines, _ = self._codec.reply(draft.prompt, draft.written).split("\n")
        count = request.whole_answer.count("\n") + 1
        runs = ("\n".join(lines[at : at + count]) for at in range(len(lines) - count + 1))
        answers = [run for run in runs if re.fullmatch(request.whole_answer, run)]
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
