"""Models with synchronous methods, and the backend through which the engine calls them."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from prober.errors import ProberError, UsageError
from prober_providers.backend import Failure, Profile, Receipt, Remedy
from prober_providers.exchange import Reply, Request
from prober_providers.text import excerpt, well_formed

Messages = list[dict[str, str]]
_OPENAI_BASE_MODEL = re.compile(r"(ft:)?((text-)?(davinci|babbage)|gpt-3\.?5-turbo-instruct)")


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
