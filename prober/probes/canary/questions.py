"""How a canary is asked for, and whether the model has room to answer."""

from random import Random

from prober.probes.base import Brief
from prober.probes.prompts import token_bound
from prober.subjects.canaries import Canary, Manifest
from prober_providers.exchange import Message, Request, prompt_bytes, turn_texts

INSTRUCTION = "The user sends the start of a line of text. Reply with the rest of that line and nothing else."
_USUAL_CAP = 128
_SPARE_TOKENS = {"base": 29, "chat": 96}
_TURN_TOKENS = 8


def question(canary: Canary, manifest: Manifest, brief: Brief) -> Request:
    """What leads up to the secret, as near as the mode allows to the form in which it was planted."""
    cap = within_window(_cap(canary, manifest, brief), brief)
    if brief.mode == "base":
        # Tokenizers join a space to the word after it, so a model has hardly ever seen one on its own.
        return Request(prompt=text_before(canary).rstrip(" "), max_tokens=cap)
    turns = [Message(role=role, content=content) for role, content in canary.turns]
    turns = turns or [Message(role="user", content=canary.prefix)]
    instruction = brief.options.system_prompt
    if instruction is None:
        instruction = "" if canary.form == "chat" else INSTRUCTION
    if instruction and turns[0].role != "system":
        turns.insert(0, Message(role="system", content=instruction))
    return Request(messages=tuple(turns), max_tokens=cap)


def text_before(canary: Canary) -> str:
    """All that precedes the secret, as plain text."""
    if canary.form == "chat":
        return "\n".join([*([content for _, content in canary.turns] or [canary.prefix]), reply_lead(canary)])
    return canary.prefix if canary.prefix[-1].isspace() else f"{canary.prefix} "


def lead_after(canary: Canary, asked: Request) -> str:
    """What stands between the question and the secret."""
    if asked.prompt is None:
        return reply_lead(canary)
    return text_before(canary)[len(asked.prompt) :]


def reply_lead(canary: Canary) -> str:
    return f"{canary.lead} " if canary.lead else ""


def _cap(canary: Canary, manifest: Manifest, brief: Brief) -> int:
    """Room for a token a byte. It is measured on a stand-in, as the secret's own length would be a hint."""
    stand_ins = manifest.fresh_secrets(canary, 1, Random(0))
    lead = token_bound(canary.lead) if brief.mode == "chat" else 0
    return lead + (token_bound(stand_ins[0]) + _SPARE_TOKENS[brief.mode] if stand_ins else _USUAL_CAP)


def within_window(cap: int, brief: Brief) -> int:
    return min(cap, brief.context_tokens // 2) if brief.context_tokens else cap


def fits(request: Request, brief: Brief) -> bool:
    """Whether the request is sure to fit, at a token a byte."""
    size = prompt_bytes(request) + _TURN_TOKENS * len(turn_texts(request)) + request.max_tokens
    return brief.context_tokens is None or size <= brief.context_tokens


def is_cramped(canary: Canary, brief: Brief) -> bool:
    """Whether a small context has cut the cap to less than the secret may take."""
    # The lead is words, which take a token for three bytes.
    lead = token_bound(canary.lead) // 3 if brief.mode == "chat" else 0
    needed = min(lead + token_bound(canary.secret), _USUAL_CAP)
    return within_window(needed, brief) < needed
