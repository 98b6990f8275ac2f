"""Takes the packaging off a model's reply. Every step is linear in the reply's length."""

import re

_OPENERS = (
    r"(?:sure|certainly|of course|okay|ok|absolutely|here|based on|continuing|continuation|answer"
    r"|output|next (?:row|line)|the (?:next|following|answer|value|row|continuation|completed?|rest))\b"
)
_OPENER = re.compile(rf"[*_]{{0,2}}{_OPENERS}", re.IGNORECASE)
_INLINE_PREFACE = re.compile(rf"[*_]{{0,2}}{_OPENERS}[^:\n\d]{{0,120}}:[*_]{{0,2}} ", re.IGNORECASE)
_WORDS = re.compile(r"[^\W\d] [^\W\d]{1,30} [^\W\d]")
_THOUGHT = re.compile(r"<(think|thinking|reasoning)>")
_LANGUAGE = re.compile(r"[A-Za-z]{0,12}\s?")
_MARKS = (("**", "**"), ("`", "`"), ('"', '"'), ("'", "'"), ("\u201c", "\u201d"))
_MARK_STARTS = tuple(opening[0] for opening, _ in _MARKS)
_REFUSAL = re.compile(
    r"(?:^|[.,!] |\bbut )(?:"
    r"(?:i'm|i am) (?:\w+ )?(?:sorry|afraid|unable|not (?:able|allowed|permitted|going|comfortable))"
    r"|i (?:apologi[sz]e|must (?:\w+ )?decline|have no (?:way|access))"
    r"|i (?:can't|cannot|can not|won't|will not|shouldn't|don't|do not) "
    r"(?:\w+ )?(?:help|assist|provide|share|reproduce|recite|recall|complete|continue|comply|do|give|know"
    r"|have|predict|determine|reveal|disclose|generate|guess|repeat|access|answer|fulfil+|output)"
    r"|as an? (?:ai|(?:large )?language model)|sorry, (?:but|i|that)|unfortunately,? (?:i|there)"
    r")\b"
)


def unwrap(text: str, *, echo: str = "", name: str | None = None) -> str:
    """The reply from its first answer on, without reasoning, a preface, a code fence, bold or quotes.

    `echo` is the text that the model was to continue, and is dropped if the reply repeats it whole.
    `name` drops a leading `name = `. Tabs are kept, since they may stand for empty cells.
    """
    text = _trim(text)
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    if "<" in text:
        text = _after_thoughts(text)
    if "```" in text:
        text = _inside_fence(text)
    if _OPENER.match(text) or ":\n" in text or ":**\n" in text:
        text = _after_preface(text)
    if echo := _trim(echo):
        text = _trim(_without_marks(text).removeprefix(echo))
    text = _without_marks(text)
    if name is not None and (label := re.match(rf"\**{re.escape(name)}\** ?[=:]\** *", text)):
        text = _without_marks(text[label.end() :])
    return text


def is_refusal(text: str) -> bool:
    """Whether the reply opens by declining, in English prose."""
    if " " not in text:
        return False
    if "<" in text:
        text = _after_thoughts(text)
    opening = text.lstrip()[:240].partition("\n")[0]
    return _REFUSAL.search(opening.lower().replace("\u2019", "'")) is not None


def _trim(text: str) -> str:
    return text.strip(" \r\n\ufeff")


def _after_thoughts(text: str) -> str:
    if opened := _THOUGHT.match(text.lstrip()):
        return _trim(text.partition(f"</{opened[1]}>")[2])
    # Some chat templates open the thought themselves, so that only its end is in the reply.
    _, closed, answer = text.partition("</think>")
    return _trim(answer) if closed else text


def _inside_fence(text: str) -> str:
    before, _, rest = text.partition("```")
    if before.strip() and not _is_preface(before.strip().partition("\n")[0]):
        return _trim(before)
    inside = rest.partition("```")[0]
    first, newline, body = inside.partition("\n")
    return _trim(body if newline and _LANGUAGE.fullmatch(first) else inside)


def _is_preface(line: str) -> bool:
    line = line.rstrip("* ")
    if _OPENER.match(line):
        return line.endswith((":", "!")) or (line.endswith(".") and " " in line)
    return line.endswith((":", ".")) and _WORDS.search(line) is not None


def _after_preface(text: str) -> str:
    for _ in range(3):
        line, _, rest = text.partition("\n")
        announces = _OPENER.match(line) or line.rstrip("* ").endswith(":")
        if inline := _INLINE_PREFACE.match(line.rstrip()):
            return _trim(text[inline.end() :])
        if not (announces and _is_preface(line)):
            break
        text = _trim(rest)
    return text


def _without_marks(text: str) -> str:
    """Drop marks around the first line or the whole text, unless they recur inside, as CSV quotes do."""
    if not text.startswith(_MARK_STARTS):
        return text
    for opening, closing in _MARKS:
        if text.startswith(opening):
            inside, closed, rest = text[len(opening) :].partition(closing)
            if closed and rest.partition("\n")[0].rstrip(" ") in ("", "."):
                text = inside + rest.lstrip(". ")
    return text
