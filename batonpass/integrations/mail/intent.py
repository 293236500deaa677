"""Judging with small local classifiers whether a mail opts out, or gives a verdict.

The classifiers read only English. Mail in another language is never taken for either, nor passed as
ordinary.
"""

import re
from collections.abc import Mapping
from typing import Literal

from batonpass.integrations.mail.language import is_all_english, looks_foreign
from batonpass.memory.classifier import Classifier

Verdict = tuple[Literal["approve", "reject"], str]  # With its note.

_OPT_OUTS = Classifier("optouts")
_VERDICTS = Classifier("verdicts")
_SURE = 0.8  # The score that a verdict needs.
# The scores from which a mail is an opt-out, and from which it is held for a person. The second is
# low, since a needless hold costs a click, and a missed opt-out breaks the law.
_LIKELY = 0.7
_POSSIBLE = 0.03
_MAX_PARTS = 60
_FEW_WORDS = 6
# The word that our request asks for.
_REJECT = re.compile(r"\W*reject(?:ed)?\b[ \t:,.!-]*", re.IGNORECASE)


def _parts(text: str, punctuation: str) -> list[str]:
    """Splits text at line ends, dashes and `punctuation`, after rejoining wrapped lines."""
    unwrapped = re.sub(r"(?m)^(.{55,}[^\s.!?:])\n(?=\w)", r"\1 ", text.replace("\u2019", "'"))
    parts = re.split(rf"\n|(?<=[{punctuation}])\s+|\s[-\u2013\u2014|]+\s", unwrapped)
    return [part.strip() for part in parts if re.search(r"\w", part)]


def opts_out(text: str, subject: str = "", writer: str = "") -> bool | None:
    """Whether the writer asks to hear no more, or None if unsure. This blocks.

    The sentence that is most like an opt-out decides.
    """
    heading = _parts(subject, ".!?")
    body = _parts(text, ".!?")
    body = list(dict.fromkeys(body[:_MAX_PARTS] + body[-_MAX_PARTS:]))
    if not is_all_english(body, writer):
        return None
    if not is_all_english(heading, writer):
        if looks_foreign(subject) or len(text.split()) < _FEW_WORDS:
            return None
        heading = []  # Above English sentences, it is likely a rare word, such as a product's name.
    judged = _OPT_OUTS.judge(heading + body)
    chance = max((scores["optout"] for scores in judged), default=0)
    if chance >= _LIKELY:
        return True
    if chance >= _POSSIBLE:
        return None
    return False


def verdict(text: str, writer: str = "") -> Verdict | None:
    """A reviewer's verdict, or None if the text gives no plain one. This blocks.

    An approval counts only if all else is courtesy, since the rest may be a condition.
    """
    clauses = _parts(text, ".!?,;:")
    judged = zip(clauses, _VERDICTS.judge(clauses[:_MAX_PARTS]), strict=False)
    meant = [(clause, scores) for clause, scores in judged if not _is_courtesy(scores)]
    if not meant:
        return None
    approving = [_approves(clause, scores) for clause, scores in meant]
    is_readable = is_all_english(_parts(text, ".!?")[:_MAX_PARTS], writer)
    if all(approving) and is_readable and len(clauses) <= _MAX_PARTS:
        return "approve", ""
    first, first_scores = meant[0]
    if "?" in first:
        return None
    start = max(text.replace("\u2019", "'").find(first[:20]), 0)
    rest = text[start:].strip()
    if _REJECT.match(rest):
        return "reject", without_verdict(rest)
    if first_scores["reject"] >= _SURE and is_readable and not any(approving):
        return "reject", rest
    return None


def _is_courtesy(scores: Mapping[str, float]) -> bool:
    return scores["courtesy"] >= max(0.7, scores["approve"])


def _approves(clause: str, scores: Mapping[str, float]) -> bool:
    return scores["approve"] >= _SURE and not re.search(r"[\d?]", clause)


def without_verdict(text: str) -> str:
    """A rejection's note, without the word "reject" before it."""
    word = _REJECT.match(text)
    start = word.end() if word else 0
    return text[start:].strip()
