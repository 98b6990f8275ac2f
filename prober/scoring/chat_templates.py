"""Takes a chat template's own markup out of a reply: thought channels, role names and end tokens.

A server that lacks a parser for its model passes these through. Every family spells them differently, so they are known
by their form and not from a list.
"""

import re

_THOUGHT_WORDS = r"think|thought|reason|reflect|scratch|analysis"
_TOKEN = re.compile(
    r"<[|\uff5c][^<>\n]{1,40}>|<[^<>\n]{1,40}[|\uff5c]>"  # <|im_end|>, <|channel>, <channel|>
    rf"|[<\[\u25c1]/?[a-z_:]{{0,12}}(?:{_THOUGHT_WORDS})[a-z_]{{0,12}}[>\]\u25b7]"  # <think>, [/THINK]
    r"|</?(?:s|[be]o[st]|pad|answer|response|final|output|(?:start|begin|end)_\w{1,20})>|\[/[A-Z_]{2,20}\]",
    re.IGNORECASE,
)
_THOUGHT = re.compile(_THOUGHT_WORDS, re.IGNORECASE)
_CLOSES = re.compile(r"/|(?:\b|_)(?:end|stop)|^<[^|\uff5c]+[|\uff5c]>", re.IGNORECASE)
_LABEL = re.compile(r" ?(?:(analysis|thought|thinking|commentary)|final|assistant|model)(?:\n|\Z)")
# What gpt-oss's channels become when a server drops the tokens and keeps their labels.
_BARE_THOUGHT = re.compile(r"analysis[A-Z]")
_BARE_FINAL = "assistantfinal"


def final_channel(text: str) -> str:
    """What the model said to the user, up to its first end token. Empty if it never got past its thoughts."""
    if _BARE_FINAL in text:
        text = text.partition(_BARE_FINAL)[2]
    elif _BARE_THOUGHT.match(text):
        return ""
    tokens = _TOKEN.findall(text) if "<" in text or "[" in text or "\u25c1" in text else []
    if not tokens:
        return text
    said, *parts = _TOKEN.split(text)
    thinking = has_thought = False
    for token, part in zip(tokens, parts, strict=True):
        closes = _CLOSES.search(token) is not None
        if _THOUGHT.search(token):
            # Some templates open the thought themselves, so that only its end is in the reply.
            said = "" if closes and not has_thought else said
            thinking, has_thought = not closes, True
        elif closes:
            thinking = False
        if label := _LABEL.match(part):
            thinking, part = bool(label[1]), part[label.end() :]
            said = "" if label[0].strip() == "final" else said
        if not thinking and not said.strip():
            said = part
    return said


def is_all_thought(text: str) -> bool:
    return bool(text.strip()) and not final_channel(text).strip()
