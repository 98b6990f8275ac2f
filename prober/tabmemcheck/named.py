"""Models given by name, which Prober's own adapters reach."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from prober.engine.retries import Policy
from prober.errors import ProberError, UsageError
from prober.tabmemcheck.asking import Asked, OnResponse, ask_all, opened_model
from prober.tabmemcheck.interface import LLM_Interface, Messages, is_openai_chat_model
from prober.tasks import run_in_own_loop
from prober_providers.backend import ModelSpec
from prober_providers.exchange import Message, Mode, Reply, Request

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
