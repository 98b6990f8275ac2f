"""The models that a script may hold, its own or given by name, and sending them requests with no audit around it."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import anyio

from prober.audit.description import Audit
from prober.engine.budget import Budget
from prober.engine.engine import Engine, OpenModel
from prober.engine.rate_limit import RateLimiters
from prober.engine.retries import Policy
from prober.engine.sender import Query
from prober.engine.tokens import ReasoningAllowance
from prober.errors import ProberError, UsageError
from prober.files.folders import TrainingFiles
from prober.replies.outcomes import Response
from prober.store.store import open_store
from prober.tasks import run_in_own_loop, uninterrupted
from prober_providers.backend import Backend, Failure, ModelSpec, Profile, Receipt, Remedy
from prober_providers.exchange import Message, Mode, Reply, Request
from prober_providers.http import Http
from prober_providers.registry import open_model
from prober_providers.text import excerpt, well_formed

OnResponse = Callable[[int, Response], object]
Messages = list[dict[str, str]]
_OPENAI_BASE_MODEL = re.compile(r"(ft:)?((text-)?(davinci|babbage)|gpt-3\.?5-turbo-instruct)")
_OPENAI_ARGUMENTS = {
    "api_key": "OPENAI_API_KEY",
    "base_url": "OPENAI_BASE_URL",
    "organization": "OPENAI_ORG_ID",
    "project": "OPENAI_PROJECT_ID",
}
_AZURE_ARGUMENTS = {
    "api_key": "AZURE_OPENAI_API_KEY",
    "azure_ad_token": "AZURE_OPENAI_AD_TOKEN",
    "azure_endpoint": "AZURE_OPENAI_ENDPOINT",
    "base_url": "AZURE_OPENAI_ENDPOINT",
    "api_version": "OPENAI_API_VERSION",
}
_OLD_VARIABLES = {
    "OPENAI_API_ORG": "OPENAI_ORG_ID",
    "AZURE_OPENAI_KEY": "AZURE_OPENAI_API_KEY",
    "AZURE_OPENAI_VERSION": "OPENAI_API_VERSION",
}
_OWN_CLIENT = "For anything else, make the client yourself and use OpenAILLM(client, model)."


@dataclass(frozen=True, kw_only=True)
class Asked:
    responses: list[Response]
    """One for each request, in the same order."""
    errors: list[str]
    """The distinct causes of the responses that are errors."""
    stopped: str | None
    """Why sending ended early."""


@asynccontextmanager
async def opened_model(spec: ModelSpec, environ: Mapping[str, str]) -> AsyncIterator[Backend]:
    """The backend for `spec`, with connections of its own."""
    async with AsyncExitStack() as stack:
        http = Http(None, environ)
        stack.push_async_callback(lambda: uninterrupted(http.aclose()))
        backend = await anyio.to_thread.run_sync(
            partial(open_model, spec, http=http, environ=environ, read=TrainingFiles)
        )
        stack.push_async_callback(lambda: uninterrupted(backend.aclose()))
        yield backend


def _response_to(query: Query) -> Response:
    return "not-run" if query.answer is None else query.answer.reply or "error"


async def ask_all(
    backend: Backend,
    requests: Sequence[Request],
    policy: Policy,
    *,
    pause: float = 0.0,
    on_response: OnResponse = lambda position, response: None,
) -> Asked:
    """Ask every request. `on_response` hears of each in order, and after a cancellation of all that had ended.

    With a `pause`, or a model that takes one at a time, each request ends, retries and all, before the next starts.
    """
    await backend.start()
    profile, heard = backend.profile, 0
    model = OpenModel(backend=backend, allowance=ReasoningAllowance(profile, Audit().reasoning_tokens))

    def pass_on(_: Query) -> None:
        nonlocal heard
        while heard < len(queries) and queries[heard].ended:
            heard += 1
            on_response(heard - 1, _response_to(queries[heard - 1]))

    queries = [Query(at.to_bytes(8), request, pass_on) for at, request in enumerate(requests)]
    async with open_store(None) as store:
        engine = Engine(store, Budget(None, {}), RateLimiters(), policy)
        sender = await engine.sender(model, await store.model_id(None, profile.name))
        async with engine.sending(sender):
            for together in [[query] for query in queries] if pause or profile.max_concurrency == 1 else [queries]:
                await sender.ask(together)
                await anyio.sleep(0 if sender.stopped else pause)
    answers = [query.answer for query in queries]
    errors = dict.fromkeys(answer.error for answer in answers if answer and answer.error)
    return Asked(responses=list(map(_response_to, queries)), errors=list(errors), stopped=sender.stopped)


class LLM_Interface:
    """Subclass this with `chat_completion` and `chat_mode = True`, or with `completion`."""

    chat_mode: bool = False
    max_concurrency: int = 1
    """Raise it if the methods may be called from several threads at once."""

    def completion(self, prompt: str, temperature: float, max_tokens: int) -> str:
        raise NotImplementedError("define completion(), or set chat_mode = True")

    def chat_completion(self, messages: Messages, temperature: float, max_tokens: int) -> str:
        raise NotImplementedError("define chat_completion(), or set chat_mode = False")


def is_openai_chat_model(model: str) -> bool:
    return not _OPENAI_BASE_MODEL.match(model)


class OpenAILLM(LLM_Interface):
    """A model that is asked through your own client of the `openai` package."""

    max_concurrency = 8

    def __init__(self, client: Any, model: str, chat_mode: bool | None = None) -> None:
        self.client, self.model = client, model
        self.chat_mode = is_openai_chat_model(model) if chat_mode is None else chat_mode

    def completion(self, prompt: str, temperature: float, max_tokens: int) -> str:
        create = self.client.completions.create
        return (
            create(model=self.model, prompt=prompt, temperature=temperature, max_tokens=max_tokens).choices[0].text
            or ""
        )

    def chat_completion(self, messages: Messages, temperature: float, max_tokens: int) -> str:
        create = self.client.chat.completions.create
        answer = create(model=self.model, messages=messages, temperature=temperature, max_tokens=max_tokens)
        return answer.choices[0].message.content or ""

    def __repr__(self) -> str:
        return self.model


class ChatWrappedLLM(LLM_Interface):
    """A base model as a chat model: `prompt_fn` makes a prompt of the messages, and replies end at `ends_with`."""

    chat_mode = True

    def __init__(self, llm: LLM_Interface, prompt_fn: Callable[[Messages], str], ends_with: str | None = None) -> None:
        self.llm, self.prompt_fn, self.ends_with = llm, prompt_fn, ends_with
        self.max_concurrency = getattr(llm, "max_concurrency", 1)

    def chat_completion(self, messages: Messages, temperature: float, max_tokens: int) -> str:
        text = self.llm.completion(self.prompt_fn(messages), temperature, max_tokens)
        return text.partition(self.ends_with)[0] if self.ends_with else text

    def __repr__(self) -> str:
        return repr(self.llm)


class SyncBackend:
    """Calls a model's methods in threads of its own."""

    def __init__(self, llm: LLM_Interface) -> None:
        name, at_once = type(llm).__name__, getattr(llm, "max_concurrency", 1)
        if not isinstance(at_once, int) or at_once < 1:
            raise UsageError(f"The max_concurrency of {name} is {at_once!r}. Make it a whole number, 1 or more.")
        self._llm = llm
        self._threads = ThreadPoolExecutor(at_once, thread_name_prefix="prober-model")
        self.profile = Profile(
            name=name,
            provider="custom",
            model=name,
            mode="chat" if getattr(llm, "chat_mode", False) else "base",
            identity=None,
            max_concurrency=at_once,
        )

    async def start(self) -> None:
        """The object is its owner's to set up."""

    async def aclose(self) -> None:
        """A call that is under way cannot be stopped, and Ctrl-C should not wait for it."""
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def attempt(self, request: Request) -> Receipt:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._call, request)

    def _call(self, request: Request) -> Receipt:
        method = "completion" if request.messages is None else "chat_completion"
        shown = request.prompt if request.messages is None else [dict(turn) for turn in request.messages]
        where = f"{self.profile.name}.{method}()"
        try:
            text = getattr(self._llm, method)(shown, request.temperature, request.max_tokens)
        except Exception as error:
            # A ProberError comes from a wrapped model of ours, which has had its retries.
            lasting = isinstance(error, TypeError | AttributeError | NameError | NotImplementedError | ProberError)
            message = f"{where} raised {type(error).__name__}: {excerpt(str(error))}".removesuffix(": ")
            raise Failure(Remedy.STOP_MODEL if lasting else Remedy.RETRY, message.rstrip(".") + ".") from error
        if not isinstance(text, str):
            remedy = Remedy.FAIL_QUERY if text is None else Remedy.STOP_MODEL
            raise Failure(remedy, f"{where} returned {type(text).__name__}. Return the reply as a str.")
        return Receipt(reply=Reply(text=well_formed(text)))


class NamedLLM(LLM_Interface):
    """The model PROVIDER/NAME. `variables` take the place of the environment's."""

    max_concurrency = 8

    def __init__(
        self,
        name: str,
        variables: Mapping[str, str] | None = None,
        *,
        mode: Mode | None = None,
        policy: Policy | None = None,
    ) -> None:
        self.model = name.partition("/")[2]
        self._spec = ModelSpec(name=name, mode=mode)
        self._environ = {**os.environ, **(variables or {})}
        self._policy = policy or Policy()
        run_in_own_loop(self._look_up())

    async def _look_up(self) -> None:
        async with opened_model(self._spec, self._environ) as backend:
            self.chat_mode = backend.profile.mode == "chat"
            if backend.profile.url is None:  # Each thread would load a copy of its own.
                self.max_concurrency = 1

    async def ask(self, requests: Sequence[Request], pause: float, on_response: OnResponse) -> Asked:
        spec = replace(self._spec, mode="base" if requests[0].messages is None else "chat")
        async with opened_model(spec, self._environ) as backend:
            return await ask_all(backend, requests, self._policy, pause=pause, on_response=on_response)

    def completion(self, prompt: str, temperature: float, max_tokens: int) -> str:
        return self._text(Request(prompt=prompt, temperature=temperature, max_tokens=max_tokens))

    def chat_completion(self, messages: Messages, temperature: float, max_tokens: int) -> str:
        return self._text(Request(messages=as_turns(messages), temperature=temperature, max_tokens=max_tokens))

    def _text(self, request: Request) -> str:
        asked = run_in_own_loop(self.ask([request], 0, lambda position, response: None))
        if isinstance(reply := asked.responses[0], Reply):
            return reply.text
        raise no_reply(asked)

    def __repr__(self) -> str:
        return self.model


def cause(asked: Asked) -> str:
    return asked.stopped or asked.errors[0]


def no_reply(asked: Asked) -> ProberError:
    return ProberError(f"The model gave no reply. {cause(asked)}")


def as_turns(messages: Sequence[Mapping[str, Any]]) -> tuple[Message, ...]:
    for turn in messages:
        if not isinstance(turn, Mapping) or not all(isinstance(turn.get(key), str) for key in ("role", "content")):
            raise UsageError('Each message must be a dict with text for "role" and for "content".')
    return tuple(Message(role=turn["role"], content=turn["content"]) for turn in messages)


def openai_setup(model: str | None = None, azure: bool = False, *args: Any, **kwargs: Any) -> LLM_Interface:
    """A model at OpenAI, at a server that speaks its protocol, or at Azure. `kwargs` are named as for their client."""
    usual = Policy()
    timeout, retries = kwargs.pop("timeout", None) or usual.timeout, kwargs.pop("max_retries", usual.retries)
    known = _AZURE_ARGUMENTS if azure else _OPENAI_ARGUMENTS
    name = _required((kwargs.pop("azure_deployment", None) if azure else None) or model, "openai_setup")
    if args or kwargs.keys() - known.keys():
        raise UsageError(f"openai_setup takes {', '.join(known)}, timeout and max_retries, by name. {_OWN_CLIENT}")
    if not isinstance(timeout, int | float) or not isinstance(retries, int) or any(map(callable, kwargs.values())):
        raise UsageError(f"openai_setup takes text and numbers as arguments. {_OWN_CLIENT}")
    variables = {new: os.environ[old] for old, new in _OLD_VARIABLES.items() if os.environ.get(old)}
    if kwargs.get("azure_ad_token"):
        variables["AZURE_OPENAI_API_KEY"] = ""
    variables |= {known[argument]: str(value) for argument, value in kwargs.items() if value is not None}
    return NamedLLM(
        f"{'azure' if azure else 'openai'}/{name}",
        variables,
        mode="chat" if is_openai_chat_model(model or name) else "base",
        policy=Policy(timeout=timeout, retries=retries),
    )


def gemini_setup(model: str | None = None, api_key: str | None = None) -> LLM_Interface:
    """A Gemini model. The key is `api_key`, or else GEMINI_API_KEY, or else GOOGLE_API_KEY."""
    key = api_key or os.environ.get("GEMINI_API_KEY")
    return NamedLLM(f"gemini/{_required(model, 'gemini_setup')}", {"GOOGLE_API_KEY": key} if key else {})


def claude_setup(model: str | None = None, api_key: str | None = None) -> LLM_Interface:
    """A Claude model. The key is `api_key`, or else ANTHROPIC_API_KEY."""
    return NamedLLM(f"anthropic/{_required(model, 'claude_setup')}", {"ANTHROPIC_API_KEY": api_key} if api_key else {})


def _required(model: str | None, function: str) -> str:
    if not model:
        raise UsageError(f'Name the model, as in {function}("NAME").')
    return model
