"""The words with which models decline."""

import re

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


def declines(line: str) -> bool:
    """Whether a line holds a refusal in English, or opens with the usual apology of another major language."""
    line = line.lower().replace("\u2019", "'")
    return bool(_ENGLISH.search(line) or _OTHER_LANGUAGES.match(line))
