"""Validates the usual chat message, a short text for a `Message`, with no activity.

The plan alone is enough for that.
"""

from batonpass.machine.engine.signals import MESSAGE_BYTES
from batonpass.protocol.checkpoint import Unread
from batonpass.protocol.plan import Plan, Step
from batonpass.protocol.threads import FROM_USER, PLAIN_MESSAGE, sides_of
from batonpass.protocol.values import Json, printable, size


def checked(plan: Plan, waits: list[Step], message: dict[str, Json]) -> Unread | None:
    """The message ready for the inbox, or None if an activity must validate or refuse it."""
    if message.get(FROM_USER):
        waits = [wait for wait in waits if wait.name in sides_of(plan).waits]
    if not waits or not all(wait.output and wait.output.name in PLAIN_MESSAGE for wait in waits):
        return None
    text = message.get("text")
    if message.keys() - {"text", "id", FROM_USER} or not isinstance(text, str):
        return None
    value = {"text": text}
    if size(value) > min(MESSAGE_BYTES, plan.sure_room):
        return None
    if not text.strip() or printable(text) != text:
        return None
    return Unread(value=value, fits=[wait.name for wait in waits], validated=True)
