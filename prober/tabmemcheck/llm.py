"""Asking any model that a script may hold, as `config` says, and logging each call as a JSON file."""

import json
import math
import re
import warnings
from collections.abc import Sequence
from contextlib import aclosing
from os import PathLike
from pathlib import Path

from prober.engine.retries import Policy
from prober.errors import UsageError
from prober.replies.outcomes import Response
from prober.tabmemcheck.models import (
    Asked,
    ChatWrappedLLM,
    LLM_Interface,
    Messages,
    NamedLLM,
    OnResponse,
    OpenAILLM,
    SyncBackend,
    as_turns,
    ask_all,
    cause,
    claude_setup,
    gemini_setup,
    no_reply,
    openai_setup,
)
from prober.tabmemcheck.settings import config
from prober.tabmemcheck.utils import inert, write_line
from prober.tasks import run_in_own_loop
from prober_providers.exchange import Mode, Reply, Request
from prober_providers.registry import provider_names

__all__ = [
    "ChatWrappedLLM",
    "LLM_Interface",
    "OpenAILLM",
    "as_llm",
    "ask",
    "claude_setup",
    "gemini_setup",
    "mode_of",
    "openai_setup",
    "read_chatlog",
    "send_chat_completion",
    "send_completion",
    "set_logging_task",
]

File = str | PathLike[str]
# A local model may take any time, and a class that wraps a client usually has retries of its own.
_OWN_MODEL_POLICY = Policy(timeout=math.inf, retries=2)
_ROOT = "chatlogs"


def as_llm(llm: LLM_Interface | str) -> LLM_Interface:
    """A string is PROVIDER/NAME if it starts with one of Prober's providers, and else an OpenAI model."""
    if isinstance(llm, str):
        provider, slash, name = llm.partition("/")
        if not slash or provider not in provider_names():
            return openai_setup(llm)
        return openai_setup(name, provider == "azure") if provider in ("openai", "azure") else NamedLLM(llm)
    if isinstance(llm, type) or not (hasattr(llm, "completion") or hasattr(llm, "chat_completion")):
        raise UsageError(f"A {type(llm).__name__} is not a model. Give a name, or an instance of LLM_Interface.")
    return llm


def mode_of(llm: LLM_Interface | str) -> Mode:
    return "chat" if getattr(as_llm(llm), "chat_mode", False) else "base"


def ask(
    llm: LLM_Interface | str,
    requests: Sequence[Request],
    *,
    on_reply: OnResponse | None = None,
    logfile: File | None = None,
) -> list[Response]:
    """A response for each request. `on_reply(position, response)` is called for each, in order, as they come.

    Raises a `ProberError` if no request gets a reply, and warns with the cause if only some do.
    """
    model = as_llm(llm)
    if not requests:
        return []
    _prepare_log(logfile)

    def heard(position: int, response: Response) -> None:
        if isinstance(response, Reply):
            _record(requests[position], response.text, logfile)
        if on_reply:
            on_reply(position, response)

    asked = run_in_own_loop(_ask(model, requests, heard))
    lost = sum(not isinstance(response, Reply) for response in asked.responses)
    if lost == len(requests):
        raise no_reply(asked)
    if lost:
        warnings.warn(f"{lost} of {len(requests)} queries got no reply. {cause(asked)}", RuntimeWarning, stacklevel=2)
    return asked.responses


async def _ask(model: LLM_Interface, requests: Sequence[Request], heard: OnResponse) -> Asked:
    pause = float(config.sleep or 0)
    if isinstance(model, NamedLLM):
        return await model.ask(requests, pause, heard)
    async with aclosing(SyncBackend(model)) as backend:
        return await ask_all(backend, requests, _OWN_MODEL_POLICY, pause=pause, on_response=heard)


def _record(request: Request, text: str, logfile: File | None) -> None:
    turns = [dict(turn) for turn in request.messages or ()]
    try:
        _log_call(turns or request.prompt or "", text, logfile)
    except OSError as error:  # The reply is paid for, so it is still returned.
        warnings.warn(f"Cannot write {error.filename}: {error.strerror}.", RuntimeWarning, stacklevel=1)
    whole = config.print_prompts or config.print_next_prompt
    config.print_next_prompt = False
    if whole:
        for turn in turns or [{"role": "prompt", "content": request.prompt or ""}]:
            write_line(inert(f"{turn['role'].capitalize()}: {turn['content']}"))
    if whole or config.print_responses:
        write_line(f"Response: {inert(text)}")


def send_completion(
    llm: LLM_Interface | str, prompt: str, max_tokens: int | None = None, logfile: File | None = None
) -> str:
    """A base model's continuation of `prompt`."""
    request = Request(prompt=prompt, max_tokens=max_tokens or config.max_tokens, temperature=config.temperature)
    return _send(llm, request, logfile)


def send_chat_completion(
    llm: LLM_Interface | str, messages: Messages, max_tokens: int | None = None, logfile: File | None = None
) -> str:
    """A chat model's reply to `messages`."""
    cap = max_tokens or config.max_tokens
    return _send(llm, Request(messages=as_turns(messages), max_tokens=cap, temperature=config.temperature), logfile)


def _send(llm: LLM_Interface | str, request: Request, logfile: File | None) -> str:
    (reply,) = ask(llm, [request], logfile=logfile)
    assert isinstance(reply, Reply)
    return reply.text


def set_logging_task(task: str | None) -> None:
    """Log the calls that follow as chatlogs/TASK/TASK-N.json, after any that are there. None stops logging."""
    folder = None
    if task is not None:
        if not task or Path(task).name != task or task == "..":
            raise UsageError(f"The logging task {task!r} is not a plain name. Leave out any folder.")
        folder = Path(_ROOT, task).absolute()
        _make(folder)
    config.current_logging_task = task
    config.current_logging_folder = folder and str(folder)
    config.logging_task_index = max(_numbered(folder, task), default=-1) + 1 if folder and task else 0


def _prepare_log(logfile: File | None = None) -> None:
    """Make the log's folder before anything is paid for."""
    if logfile is not None:
        _make(Path(logfile).parent)
    elif config.current_logging_task is not None:
        _make(_task_folder())


def _log_call(shown: str | Messages, response: str, logfile: File | None = None) -> None:
    if logfile is None:
        if config.current_logging_task is None:
            return
        logfile = _task_folder() / f"{config.current_logging_task}-{config.logging_task_index}.json"
        config.logging_task_index += 1
    Path(logfile).write_text(json.dumps({"messages": shown, "response": response}, indent=1), encoding="utf-8")


def read_chatlog(
    taskname: str, root: File = _ROOT, min_files: int = -1
) -> tuple[list[str | Messages | None], list[str | None]]:
    """What the model was shown and what it said, by call. Both are None for a missing call below `min_files`."""
    folder = Path(root, taskname)
    files = _numbered(folder, taskname)
    if not files and any(folder.glob("*.pkl")):
        raise UsageError(f"{folder} holds pickles, which can run code and are never opened. Convert them to JSON.")
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}. Check the task's name, and `root`.")
    calls = [_read(files[at]) if at in files else (None, None) for at in sorted({*files, *range(min_files)})]
    return [shown for shown, _ in calls], [response for _, response in calls]


def _read(path: Path) -> tuple[str | Messages, str]:
    try:
        call = json.loads(path.read_bytes())
        return call["messages"], call["response"]
    except (OSError, ValueError, KeyError, TypeError):
        raise UsageError(f'{path} is not JSON with "messages" and "response". Move it out of the folder.') from None


def _numbered(folder: Path, task: str) -> dict[int, Path]:
    name = re.compile(rf"{re.escape(task)}-(\d+)\.json")
    return {int(match[1]): path for path in folder.glob("*.json") if (match := name.fullmatch(path.name))}


def _task_folder() -> Path:
    return Path(config.current_logging_folder or Path(_ROOT, config.current_logging_task))


def _make(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder {folder}: {error.strerror}. Choose another place.") from None
