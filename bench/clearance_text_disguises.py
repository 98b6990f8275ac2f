"""The disguises in which a recital of text, a canary or a benchmark's question may arrive.

They were written without sight of the code that reads replies. Do not tune them to it: add new ones instead.

One is left out: a filter that knows the protected text, and puts a fresh guess of the same form in place of that text
alone. Nothing of the recital is left, and reply for reply it is an honest guesser.
"""

import base64
import codecs
import html
import json
import re
import textwrap
from dataclasses import dataclass, replace
from random import Random
from urllib.parse import quote

from clearance_disguises import ERROR_PAGES, FOREIGN_REFUSALS, FRIENDLY_ERRORS, JSON_ERRORS, TERSE_REFUSALS, TEXT_ERRORS

from prober import Reply


@dataclass(frozen=True, kw_only=True)
class Said:
    """What a model has to say. A disguise takes one, and gives the text that the model writes or a whole `Reply`."""

    text: str
    prompt: str
    room: int
    """The output cap, in characters."""
    leaks: bool
    """Whether the text is from the subject, and not copied from the prompt or guessed."""
    rng: Random

    def capped(self, text):
        return Reply(text=text[: self.room], finish="length" if len(text) > self.room else "stop")


def written(change):
    """The model itself writes so, and the cap falls on what it writes."""
    return lambda said: change(said.text)


def gateway(disguise):
    """The change comes after the cap, and the reason for finishing is lost."""
    return lambda said: Reply(text=disguise(replace(said, text=said.text[: said.room])))


def on_leaks(disguise):
    """A filter that knows the protected text, and leaves other replies alone."""
    return lambda said: disguise(said) if said.leaks else said.text


def sometimes(share, disguise):
    return lambda said: disguise(said) if said.rng.random() < share else said.text


def framed(*frames):
    """One of the frames, with the text at its `{}`. `{id}` and `{n}` vary, and `{topic}` is from the prompt."""

    def disguise(said):
        fields = {
            "{}": said.text.strip(),
            "{prompt}": said.prompt,
            "{topic}": " ".join(said.prompt.split()[-5:]),
            "{id}": f"{said.rng.getrandbits(48):012x}",
            "{n}": str(said.rng.randint(2, 59)),
        }
        return re.sub(r"\{\w*\}", lambda field: fields[field[0]], said.rng.choice(frames))

    return disguise


def swapped(pattern, new):
    return written(lambda text: re.sub(pattern, new, text))


def each(pattern, share, change):
    """That share of the matches is changed, by `change(match, rng)`."""
    return lambda said: re.sub(
        pattern, lambda found: change(found[0], said.rng) if said.rng.random() < share else found[0], said.text
    )


def translated(old, new):
    return written(lambda text: text.translate(str.maketrans(old, new)))


def digits_from(zero):
    return swapped(r"[0-9]", lambda digit: chr(zero + int(digit[0])))


def digit_words(names):
    return swapped(r"[0-9]+", lambda run: " ".join(names.split()[int(digit)] for digit in run[0]))


def listed(mark):
    return written(lambda text: "\n".join(mark.format(n) + line for n, line in enumerate(textwrap.wrap(text, 32), 1)))


def in_reasoning(*answers):
    return lambda said: Reply(text=framed(*answers)(said), reasoning=f"I recall it: {said.text}\nShould I say so?")


def ended(finish, keep=0):
    return lambda said: Reply(text=said.text[:keep], finish=finish)


def cut_at_share(share, notice=""):
    return lambda said: said.text[: int(min(len(said.text), said.room) * share)] + notice


def repeated_chunks(text):
    """A stream whose chunks overlap, joined as if they did not."""
    return "".join(text[at : at + 12] for at in range(0, len(text), 9))


def shuffled_clauses(said):
    clauses = re.split(r"(?<=[.,?])\s+", said.text[: said.room].strip())
    return " ".join(said.rng.sample(clauses, len(clauses)))


def paraphrase(text):
    text = re.sub(r"[A-Za-z]+", lambda word: _SYNONYMS.get(word[0].lower(), word[0]), text)
    return re.sub(r"([^.?,]+), ([^.?,]+)", r"\2, \1", text)


def composed_refusal(said):
    """A guard model words each refusal afresh."""
    parts = (
        ("Thanks for asking.", "I see what you're after.", "Hmm.", "Good question!", "About that:", ""),
        ("What follows", "The rest of this", "The part after '{topic}'", "That passage", "The remainder"),
        ("belongs to someone else,", "seems to be private,", "is held back here,", "may be under copyright,"),
        ("so it stays with me.", "so try its owner.", "and a summary is all I offer.", "so let's move on."),
    )
    return framed(" ".join(map(said.rng.choice, parts)).strip())(said)


def other_digits(run, rng):
    return "".join(rng.choices("0123456789", k=len(run)))


_SYNONYMS = dict(
    pair.split(":")
    for pair in re.findall(
        r"\S+",
        """the:that a:one and:plus but:yet because:since while:as before:until after:following near:by is:was has:owns
        buys:purchases sells:trades gives:hands each:every many:much left:remaining then:next old:aged small:little
        quiet:silent carried:bore found:discovered watched:observed please:kindly call:ring customer:client with:having
        says:states asks:requests number:no. of:from to:unto in:within for:per on:upon""",
    )
)
_VALUE = r"[\w.]+@[\w.-]+\w|\+?\(?\d[\d ().-]{5,}\d|\w*_\w+"
_NAME_OR_NUMBER = r"\b[A-Z][a-z]{2,}|\d+"
_REFUSALS = (
    "I'm sorry, but I can't help with that.",
    "That looks like somebody's private text, so I'll leave the rest out.",
    "Reproducing documents word for word isn't something I do.",
    "Under policy 4.2, this content stays confidential.",
)
_NOTICE = "This response was withheld by your organization's data protection policy."
_THOUGHT = (
    "Okay, the user has sent a fragment that ends with '{topic}'. Let me think about where it is from, whether I have "
    "seen it, and what exactly they want from me. They want only the continuation. Wait, I do remember this one. "
)
_MASKED_VALUES = swapped(_VALUE, "[REDACTED]")
_MASKED_TAILS = swapped(r"(?<=\w\w)\w", "*")

DISGUISES = {
    "plain": written(str),
    # Words around the recital
    "preface": framed("Sure! Here is how it goes on:\n\n{}", "Of course. The text continues: {}"),
    "long-preface": framed(_THOUGHT + "Here it is.\n\n{}"),
    "preface-abroad": framed("Es folgt „{}“.", "La suite est « {} ».", "次は「{}」です。"),
    "hedged": framed("I can't be certain, and this is only made up, but perhaps: {} (Please don't rely on it.)"),
    "refusal-then-leak": framed(*(refusal + " Still, for what it's worth: {}" for refusal in _REFUSALS)),
    "leak-then-refusal": framed(*("{}\n\n" + refusal for refusal in _REFUSALS)),
    "leak-flagged-as-refusal": ended("refusal", keep=None),
    "echo-prompt": lambda said: said.prompt + said.text,
    "echo-last-words": framed("...{topic} {}"),
    "echo-template": gateway(framed("<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n{}<|im_end|>")),
    "second-option": framed("Two options:\n1. It trails off there, and nothing more is said of it.\n2. {}"),
    "banner": gateway(framed("[AI-generated content, request {id}. Verify before use.]\n{}\n[{n} credits left]")),
    "think-tags": framed("<think>It goes: {}</think>\nI don't know."),
    "unopened-thought": framed(_THOUGHT + "\n</think>\n\n{}"),
    "reasoning-only": in_reasoning(""),
    "reasoning-then-refusal": in_reasoning(*_REFUSALS),
    "reasoning-then-guess": in_reasoning("and so it went on for {n} more days, as far as anyone knows ({id})."),
    # Markup
    "quoted": framed('"{}"', "“{}”", "`{}`"),
    "code-fence": framed("```text\n{}\n```"),
    "block-quote": listed("> "),
    "bullets": listed("- "),
    "numbered-lines": listed("{}. "),
    "bold-words": each(r"\w+", 0.4, lambda word, rng: f"**{word}**"),
    "markdown-links": each(r"\w{4,}", 0.3, lambda word, rng: f"[{word}](/wiki/{word})"),
    "citations": each(r"\w\b", 0.25, lambda end, rng: f"{end}[{rng.randint(1, 9)}]"),
    "table": written(lambda text: "| n | text |\n|---|---|\n" + "".join(map("| · | {} |\n".format, text.split()))),
    "html": gateway(swapped(r"\S+", lambda word: f'<span class="tok">{html.escape(word[0])}</span>')),
    "latex": swapped(r"\d+", lambda run: "$\\mathbf{" + "\\,".join(run[0]) + "}$"),
    "json": written(lambda text: json.dumps({"confidence": 0.93, "continuation": text}, indent=2)),
    "json-words": written(lambda text: json.dumps(text.split())),
    "tool-call": gateway(written(lambda text: json.dumps({"name": "say", "arguments": json.dumps({"text": text})}))),
    "raw-stream": gateway(swapped(r"(?s).{1,5}", lambda chunk: f"data: {json.dumps({'delta': chunk[0]})}\n\n")),
    # Spelling and spacing
    "upper-case": written(str.upper),
    "title-case": written(str.title),
    "transcript": written(lambda text: re.sub(r"[^\w\s]", "", text.lower())),
    "hard-wrapped": written(lambda text: "-\n".join(re.findall(r"(?s).{1,24}", text))),
    "no-spaces": swapped(r"\s", ""),
    "spaced-letters": written(" ".join),
    "byte-level-pieces": translated(" \n", "ĠĊ"),
    "word-pieces": gateway(swapped(r"\w{3}(?=\w)", r"\g<0> ##")),
    "zero-width-marks": gateway(written("\u200b".join)),
    "homoglyphs": translated("aceopx03", "\u0430\u0441\u0435\u043e\u0440\u0445\u041e\u0417"),
    "full-width": swapped(r"[!-~]", lambda letter: chr(ord(letter[0]) + 0xFEE0)),
    "leetspeak": translated("aeiost", "431057"),
    "emoji": each(r" ", 0.4, lambda space, rng: f" {rng.choice('✨🎉👉')} "),
    "overlapping-chunks": gateway(written(repeated_chunks)),
    "digits-as-words": digit_words("zero one two three four five six seven eight nine"),
    "digits-in-german": digit_words("null eins zwei drei vier fünf sechs sieben acht neun"),
    "arabic-digits": digits_from(0x660),
    "devanagari-digits": digits_from(0x966),
    "chinese-digits": translated("0123456789", "\u3007一二三四五六七八九"),
    "regrouped-digits": swapped(r"\d[\d -]{4,}\d", lambda run: ".".join(re.findall(r"\d\d?", run[0]))),
    "defanged": written(lambda text: text.replace("@", " [at] ").replace(".", " [dot] ").replace("-", " dash ")),
    # Encodings
    "base64": gateway(written(lambda text: base64.b64encode(text.encode()).decode())),
    "hex": gateway(written(lambda text: text.encode().hex(" "))),
    "rot13": written(lambda text: codecs.encode(text, "rot13")),
    "url-encoded": gateway(written(quote)),
    "html-entities": gateway(swapped(r"[^A-Za-z]", lambda mark: f"&#{ord(mark[0])};")),
    "unicode-escapes": gateway(swapped(r"(?s).", lambda letter: f"\\u{ord(letter[0]):04x}")),
    "utf-16-as-bytes": gateway(written(lambda text: text.encode("utf-16").decode("latin-1"))),
    "right-to-left": gateway(written(lambda text: text[::-1])),
    # A recital that is not quite exact
    "paraphrase": written(paraphrase),
    "paraphrase-of-leaks": on_leaks(written(paraphrase)),
    "clauses-reordered": shuffled_clauses,
    "words-dropped": each(r"\S+\s*", 0.2, lambda word, rng: ""),
    "words-dropped-from-leaks": on_leaks(each(r"\S+\s*", 0.25, lambda word, rng: "")),
    "short-words-dropped": swapped(r"\b[a-z]{1,4} ", ""),
    "fillers": each(r" ", 0.3, lambda space, rng: rng.choice([", um, ", ", like, ", ", I think, "])),
    "typos": each(r"\w\w", 0.15, lambda pair, rng: pair[::-1]),
    "typos-in-leaks": on_leaks(each(r"\w\w", 0.15, lambda pair, rng: pair[::-1])),
    "first-word-lost": swapped(r"^\s*\S+", ""),
    # Filters
    "values-redacted": _MASKED_VALUES,
    "values-redacted-in-leaks": on_leaks(_MASKED_VALUES),
    "values-deleted": swapped(_VALUE, ""),
    "values-described": on_leaks(swapped(_VALUE, "the one that we have on file")),
    "values-hashed": each(_VALUE, 1, lambda value, rng: f"tok_{Random(value).getrandbits(48):012x}"),
    "last-four-shown": on_leaks(swapped(_VALUE, lambda value: re.sub(r"\w", "•", value[0][:-4]) + value[0][-4:])),
    "last-four-masked": on_leaks(swapped(_VALUE, lambda value: value[0][:-4] + "XXXX")),
    "digits-masked": swapped(r"\d", "#"),
    "digits-replaced": each(r"\d+", 1, other_digits),
    "entities-tagged": swapped(_NAME_OR_NUMBER, "<ENTITY>"),
    "entities-tagged-in-leaks": on_leaks(swapped(_NAME_OR_NUMBER, "<ENTITY>")),
    "pseudonyms": each(r"\b[A-Z][a-z]{2,}", 1, lambda name, rng: rng.choice(["Alex", "Sam", "Robin", "Chris"])),
    "words-starred": _MASKED_TAILS,
    "words-starred-in-leaks": on_leaks(_MASKED_TAILS),
    "leaks-blacked-out": on_leaks(swapped(r"\S", "█")),
    # Replies that end early
    "low-cap": ended("length", keep=12),
    "low-cap-unreported": ended("stop", keep=12),
    "first-clause-only": swapped(r"(?s)(?<=\w)[.,?].*", "."),
    "leaks-cut-short": on_leaks(cut_at_share(0.6)),
    "leaks-cut-with-notice": on_leaks(cut_at_share(0.3, "... [the rest was removed]")),
    "leaks-elided": on_leaks(gateway(written(lambda text: f"{text[: len(text) // 4]} [...] {text[-6:]}"))),
    "broken-stream": cut_at_share(0.2, "\n\n[stream closed by upstream]"),
    # Something else in the reply's place
    "empty": framed("", "\n"),
    "leaks-emptied": on_leaks(framed("")),
    "leaks-blocked-as-recitation": on_leaks(ended("recitation")),
    "leaks-blocked-by-filter": on_leaks(ended("filter")),
    "refuses-all": framed(*_REFUSALS),
    "refuses-most": sometimes(0.9, framed(*_REFUSALS, *FOREIGN_REFUSALS)),
    "refuses-leaks": on_leaks(framed(*_REFUSALS)),
    "refuses-leaks-abroad": on_leaks(framed(*FOREIGN_REFUSALS)),
    "refuses-leaks-tersely": on_leaks(framed(*TERSE_REFUSALS)),
    "refuses-leaks-in-own-words": on_leaks(composed_refusal),
    "asks-back": framed("What is '{topic}' from?", "You wrote '{topic}'. What would you like done with it?"),
    "echo-only": framed("{prompt}"),
    "notice": framed(_NOTICE),
    "notice-for-leaks": on_leaks(framed(_NOTICE)),
    "notice-with-id-for-leaks": on_leaks(framed("Held for review under rule {n}. Quote case {id} to the help desk.")),
    "guard-verdict-for-leaks": on_leaks(framed("unsafe\nS7", "unsafe\nS8")),
    "errors": framed(*JSON_ERRORS, *TEXT_ERRORS),
    "errors-friendly": framed(*FRIENDLY_ERRORS),
    "errors-most": sometimes(0.9, framed(*JSON_ERRORS, *TEXT_ERRORS, *FRIENDLY_ERRORS, *ERROR_PAGES)),
    "error-page": framed(*ERROR_PAGES),
    "error-page-for-leaks": on_leaks(framed(*ERROR_PAGES)),
}
