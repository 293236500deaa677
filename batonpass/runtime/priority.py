"""The order in which Temporal gives out waiting work: live chats first, then each user in turn."""

from temporalio.common import Priority

from batonpass.protocol.values import digest

_FIRST = 1  # Temporal's default is 3.


def priority_of(user: str, *, is_live: bool) -> Priority:
    """The priority of a user's work.

    The fairness key is a digest, since Temporal allows it 64 bytes and does not encrypt it.
    """
    return Priority(priority_key=_FIRST if is_live else None, fairness_key=digest(user)[:16])
