"""Extraction for a small model, which can answer one short question about one sentence, and little more."""

import re
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from batonpass.machine.keys import OTHER
from batonpass.machine.values import Json, encode
from batonpass.memory.extraction import Claim, Setting, an_object, offered, placed
from batonpass.memory.words import fold, stems

Ask: TypeAlias = Callable[[str, str, dict[str, Json]], Awaitable[dict[str, Json]]]  # Instructions, text, schema.

_PERSONAL = re.compile(r"\b(i|my|we|our|must|never|always|don't|do not|avoid|prefer\w*|please|keep it|too)\b")
_TASK = re.compile(r"^[^\"]*\"[^\"]{20,}|[=;{}]|\?$")  # Pasted text, code, or a question.
_KINDS = ["preference", "request", "remark"]
_SORT = """\
Label what a user said.
preference: what they like, dislike, need or require in general, or a lasting fact about them.
request: they ask for one task to be done.
remark: small talk, or what is happening just now."""
_NONE = "none"


def worth_asking(sentence: str) -> bool:
    """Each question takes seconds on a CPU, so only sentences that could be about the speaker get one."""
    return bool(_PERSONAL.search(fold(sentence))) and not _TASK.search(sentence)


def _hinted(sentence: str, setting: Setting) -> list[str]:
    """The keys that a sentence shares a word with. Offered them all, the model picks at random."""
    said = set(stems(sentence))

    def shared(key: str) -> int:
        return len(said & set(stems(f"{key.rpartition('.')[2]} {setting.schema.spec(key).description}")))

    return sorted((key for key in offered(setting) if key != OTHER and shared(key)), key=shared, reverse=True)[:3]


async def claims(number: int, sentence: str, setting: Setting, ask: Ask) -> list[Claim]:
    said = f"The user said: {encode(sentence)}"
    label = await ask(_SORT, said, an_object(label={"type": "string", "enum": _KINDS}))
    if label.get("label") != _KINDS[0]:
        return []
    for key in _hinted(sentence, setting):
        wanted = f'{said}\n\nCopy the few words that give {setting.schema.spec(key).description or key}, or "{_NONE}".'
        answer = await ask("Copy words exactly.", wanted, an_object(words={"type": "string", "maxLength": 60}))
        claim = Claim(sentence=number, key=key, value=answer.get("words"))
        if placed(claim, sentence, setting)[0] == key:
            return [claim]
    return [Claim(sentence=number, key=OTHER)]
