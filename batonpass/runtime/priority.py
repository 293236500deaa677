"""The order in which Temporal gives out waiting work: live chats first, and otherwise each user in
turn.
"""

from temporalio.common import Priority

from batonpass.protocol.values import digest

_FIRST = 1  # Temporal's default is 3.


def priority_of(user: str, *, is_live: bool) -> Priority:
    """A fairness key has at most 64 bytes, and is not encrypted."""
    return Priority(priority_key=_FIRST if is_live else None, fairness_key=digest(user)[:16])
