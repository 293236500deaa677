"""The check on what support tells a customer about money. It errs towards holding a reply for a person."""

import re
from decimal import Decimal

from pydantic import BaseModel

from batonpass import Call

_NUMBER, _CURRENCY = r"\d(?:[\d,]*\d)?(?:\.\d+)?", r"(?:[$€£]|\b(?:usd|eur|gbp|dollars?|euros?|pounds?)\b)"
_AMOUNT = re.compile(rf"{_CURRENCY} ?({_NUMBER})|({_NUMBER}) ?{_CURRENCY}|\b(\d[\d,]*\.\d\d)\b(?!\.\d)")
_REFUND, _NEGATION = (
    re.compile(r"refund|reimburs|money back|credited"),
    re.compile(r"\b(no|not|cannot|unable)\b|n['\u2019]t\b"),
)


class Reply(BaseModel):
    text: str


def claims_only_what_happened(draft: Reply, calls: list[Call]) -> str | None:
    made = {
        call.tool: Decimal(call.result["amount"])
        for call in calls
        if call.state in ("order", "pay") and call.ok and call.result
    }
    for clause in re.split(r"[.,;:!?]\s|\n| but | and ", draft.text.lower()):
        of_a_refund = _REFUND.search(clause) and not _NEGATION.search(clause)
        if of_a_refund and "refund" not in made:
            return "It speaks of a refund, and none was paid."
        named = {Decimal("".join(found).replace(",", "")) for found in _AMOUNT.findall(clause)}
        if named - set(made.values()) or (named and of_a_refund and made["refund"] not in named):
            return f"It names the amount {max(named)}, which is not what was ordered or paid."
    return None
