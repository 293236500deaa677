"""What a person means by their mail: a wish to hear no more, or a verdict. Small local classifiers
judge it.

They read only English, so nothing in another language is taken for either, or passed as ordinary.
"""

import re
from typing import Literal

from batonpass.integrations.mail.language import is_all_english, looks_foreign
from batonpass.memory.classifier import Classifier

Verdict = tuple[Literal["approve", "reject"], str]  # With its note.

_OPT_OUTS, _VERDICTS = Classifier("optouts"), Classifier("verdicts")
_SURE = 0.8
# A needless hold costs a click, and a missed opt-out breaks the law.
_LIKELY, _POSSIBLE = 0.7, 0.03
_MAX_PARTS = 60
_FEW_WORDS = 6
# The word that our request asks for.
_REJECT = re.compile(r"\W*reject(?:ed)?\b[ \t:,.!-]*", re.IGNORECASE)


def _parts(text: str, marks: str) -> list[str]:
    """Lines that a mail program wrapped are joined again."""
    unwrapped = re.sub(r"(?m)^(.{55,}[^\s.!?:])\n(?=\w)", r"\1 ", text.replace("\u2019", "'"))
    parts = re.split(rf"\n|(?<=[{marks}])\s+|\s[-\u2013\u2014|]+\s", unwrapped)
    return [part.strip() for part in parts if re.search(r"\w", part)]


def opts_out(text: str, subject: str = "", writer: str = "") -> bool | None:
    """None when unsure. It goes by the sentence that is most like an opt-out. It blocks."""
    body, heading = _parts(text, ".!?"), _parts(subject, ".!?")
    body = list(dict.fromkeys(body[:_MAX_PARTS] + body[-_MAX_PARTS:]))
    if not is_all_english(body, writer):
        return None
    if not is_all_english(heading, writer):
        if looks_foreign(subject) or len(text.split()) < _FEW_WORDS:
            return None
        heading = []  # Above English sentences, it is likely a rare word, such as a product's name.
    judged = _OPT_OUTS.judge(heading + body)
    chance = max((said["optout"] for said in judged), default=0)
    return True if chance >= _LIKELY else None if chance >= _POSSIBLE else False


def verdict(text: str, writer: str = "") -> Verdict | None:
    """An approval counts only if all else is courtesy, since the rest may be a condition.

    It blocks.
    """
    clauses = _parts(text, ".!?,;:")
    judged = list(zip(clauses, _VERDICTS.judge(clauses[:_MAX_PARTS]), strict=False))
    if not (
        meant := [
            (clause, said)
            for clause, said in judged
            if said["courtesy"] < max(0.7, said["approve"])
        ]
    ):
        return None
    first, said = meant[0]
    approving = [
        said["approve"] >= _SURE and not re.search(r"[\d?]", clause) for clause, said in meant
    ]
    is_readable = is_all_english(_parts(text, ".!?")[:_MAX_PARTS], writer)
    if all(approving) and is_readable and len(clauses) <= _MAX_PARTS:
        return "approve", ""
    rest = text[max(text.replace("\u2019", "'").find(first[:20]), 0) :].strip()
    if _REJECT.match(rest) and "?" not in first:
        return "reject", without_verdict(rest)
    if said["reject"] >= _SURE and is_readable and "?" not in first and not any(approving):
        return "reject", rest
    return None


def without_verdict(text: str) -> str:
    """A rejection's note, without the word "reject" before it."""
    word = _REJECT.match(text)
    return text[word.end() if word else 0 :].strip()
