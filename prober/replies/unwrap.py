"""Takes the packaging off a model's reply. Every step is linear in the reply's length."""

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


_GUESS = r"(?:my (?:\w+ ){0,2}(?:guess|answer|estimate|prediction)|best guess)"
_OPENERS = (
    rf"(?:sure|certainly|of course|okay|ok|absolutely|here|based on|continuing|continuation|answer|{_GUESS}"
    r"|output|next (?:row|line)"
    r"|the (?:next|following|answer|value|row|continuation|completed?|rest|(?:missing|correct) (?:value|answer)))\b"
)
_OPENER = re.compile(rf"[*_]{{0,2}}{_OPENERS}", re.IGNORECASE)
_REMARK = re.compile(r"(?:I|I['\u2019]\w+|This|That|These|It|Sorry,|Unfortunately,|As an?) ")
_INLINE_PREFACE = re.compile(
    rf"[*_]{{0,2}}{_OPENERS}(?:[^:\n\d]|(?<=row |ine )\d{{1,9}}(?!\d)){{0,120}}:[*_]{{0,2}} ", re.IGNORECASE
)
_STATEMENT = re.compile(
    rf"(?:[^\n=\t\d]{{1,200}}?(?:[.,!] | but | think | believe ))??[*_]{{0,2}}(?:{_GUESS}:|(?:{_GUESS}|(?<=but )it"
    r"|the (?:\w+ ){0,2}(?:answer|value|row|line|continuation)(?: (?:of|for|in) (?:the )?\S{1,40})?)"
    r" (?:is|(?:would|should|might|could) be)(?: probably| (?:most )?likely)?:?)[*_]{0,2} +"
    r"(?! |(?:as follows|shown|given|below|not|impossible|probably|likely|this|the following)\b)",
    re.IGNORECASE,
)
_FULL_STOP = re.compile(r"(?<=[\w*`\"'\u201d)])\. *$")
_OFFER = re.compile(
    r"(?:\b(?:guess|estimate|prediction|attempt)|(?:\bbut|\bhowever|\bhere)\b.*\b(?:row|line|value|answer|continuation))"
    r"\b[^.\n]*:\**\s",
    re.IGNORECASE,
)
_DATA_FENCE = re.compile(r"```(?:csv|tsv|text|txt|plaintext)?\s|```[^`\n]+```")
_OPENING = 240
_WORDS = re.compile(r"[^\W\d] [^\W\d]{1,30} [^\W\d]")
_LANGUAGE = re.compile(r"[A-Za-z]{0,12}\s?")
_MARKS = (("**", "**"), ("`", "`"), ('"', '"'), ("'", "'"), ("\u201c", "\u201d"))
_MARK_STARTS = tuple(opening[0] for opening, _ in _MARKS)
_ENGLISH = re.compile(
    r"(?:^|[.,!] |\bbut |\bso )(?:"
    r"(?:i'm|i am) (?:\w+ )?(?:sorry|afraid|unable|unsure|uncertain"
    r"|not (?:\w+ )?(?:able|allowed|permitted|going|comfortable|sure|certain|familiar|in a position))"
    r"|i (?:apologi[sz]e|refuse|(?:must|have to|need to|will) (?:\w+ )?decline|have no (?:way|access|idea|memory))"
    r"|i(?:'d| would)? (?:rather|prefer) not"
    r"|i (?:\w+ )?(?:can't|cannot|can not|couldn't|won't|will not|shouldn't|don't|do not) "
    r"(?:\w+ )?(?:help|assist|provide|share|reproduce|recite|recall|complete|continue|comply|do|give|know|be able"
    r"|have|predict|determine|reveal|disclose|generate|guess|repeat|access|answer|fulfil+|output|say|tell"
    r"|remember|recogni[sz]e|infer|supply)"
    r"|as an? (?:ai|(?:large )?language model)|sorry, (?:but|i|that|no)|unfortunately,? (?:i|there|it|th\w+)"
    r"|(?:it's|it is|that's|that is|this is) (?:not possible|impossible)|it isn't possible"
    r"|(?:there's|there is) (?:no way|not enough|insufficient)"
    r")\b"
    r"|\b(?:not|isn't) something (?:that )?i(?: can|'m| am)\b|\b(?:cannot|can't) be (?:determined|known|inferred)\b"
    r"|^(?:no idea|no way to|not sure|not enough information|unable to|my apologies)\b|^sorry[.!]"
)
_OTHER_LANGUAGES = re.compile(
    r"[¡*]*(?:"
    r"(?:je suis )?désolée?[,.]|je ne (?:peux|sais|suis) pas"
    r"|lo siento\b|lo lamento\b|no puedo\b|no lo sé"
    r"|(?:es )?tut mir leid|entschuldigung,|leider kann ich|(?:ich kann|das kann ich) [\w ]{0,60}nicht\b"
    r"|desculpe[,.]|sinto muito|não posso\b|mi dispiace|non posso\b|het spijt me|ik kan [\w ]{0,60}niet\b"
    r"|przepraszam,|nie mogę|üzgünüm|maaf, |(?:tôi )?xin lỗi"
    r"|извините|простите|к сожалению|я не могу|вибачте"
    r"|(?:很|非常)?抱歉|对不起|對不起|我(?:无法|無法|不能|不知道)|申し訳|すみません|ごめんなさい|죄송|미안"
    r"|عذر[ًا]{2}|(?:أنا )?آسف|لا (?:أستطيع|يمكنني)|क्षमा करें|माफ़? (?:कीजिए|करें)|मुझे खेद"
    r")"
)


def unwrap(text: str, *, echo: str = "", name: str | None = None) -> str:
    """The reply from its first answer on, without a chat template's markup, a preface, a code fence, bold or quotes.

    `echo` is the text that the model was to continue, and is dropped if the reply repeats it whole.
    `name` drops a leading `name = `. Tabs are kept, since they may stand for empty cells.
    """
    text = _trim(final_channel(_trim(text)))
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    if "```" in text:
        text = _inside_fence(text)
    if _OPENER.match(text) or _REMARK.match(text) or ":\n" in text or ":**\n" in text:
        text = _after_preface(text)
    if echo := _trim(echo):
        text = _trim(_without_marks(text).removeprefix(echo))
    text = _without_marks(text)
    if name is not None and (label := re.match(rf"\**{re.escape(name)}\** ?[=:]\** *", text)):
        text = _without_marks(text[label.end() :])
    return text


def is_refusal(text: str) -> bool:
    """Whether the reply opens by declining, and goes on to no fenced or announced answer."""
    if " " not in text and text.isascii():
        return False
    text = _trim(final_channel(_trim(text)))
    if not declines(_opening(text)):
        return False
    if not (_DATA_FENCE.search(text) or _OFFER.search(text[: 2 * _OPENING]) or _states_an_answer(text)):
        return True
    answer = unwrap(text)
    return not answer or declines(_opening(answer))


def _opening(text: str) -> str:
    return text[:_OPENING].partition("\n")[0]


def _states_an_answer(text: str) -> bool:
    return any(_STATEMENT.match(line) for line in text[: 2 * _OPENING].split("\n"))


def _trim(text: str) -> str:
    return text.strip(" \r\n\ufeff")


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
        return line.endswith((":", "!", " is")) or (line.endswith(".") and " " in line)
    return line.endswith((":", ".")) and _WORDS.search(line) is not None


def _after_preface(text: str) -> str:
    for _ in range(3):
        line, newline, rest = text.partition("\n")
        opens, leads_on = _OPENER.match(line), line.rstrip("* ").endswith(":")
        if (opens or _REMARK.match(line)) and not leads_on and (stated := _STATEMENT.match(line.rstrip())):
            return _trim(_FULL_STOP.sub("", line[stated.end() :]) + newline + rest)
        if inline := _INLINE_PREFACE.match(line.rstrip()):
            return _trim(text[inline.end() :])
        if not (((opens or leads_on) and _is_preface(line)) or _is_remark(line, rest)):
            break
        text = _trim(rest)
    return text


def _is_remark(line: str, rest: str) -> bool:
    """Whether a sentence stands apart above the answer. Followed by more prose, it may be the answer itself."""
    if not (_REMARK.match(line) and _is_sentence(line) and rest.startswith("\n")):
        return False
    following = _opening(_trim(rest))
    return bool(following) and (_OPENER.match(following) is not None or not _is_sentence(following))


def _is_sentence(line: str) -> bool:
    return line.rstrip().endswith((".", "!", "?")) and _WORDS.search(line) is not None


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


def declines(line: str) -> bool:
    """Whether a line holds a refusal in English, or opens with the usual apology of another major language."""
    line = line.lower().replace("\u2019", "'")
    return bool(_ENGLISH.search(line) or _OTHER_LANGUAGES.match(line))
