"""The usual chat message is a little text for a `Message`.

The plan is enough to check that, with no activity.
"""

from batonpass.machine.engine.signals import MESSAGE_BYTES
from batonpass.protocol.checkpoint import Unread
from batonpass.protocol.plan import Plan, Step
from batonpass.protocol.threads import FROM_USER, PLAIN_MESSAGE, sides_of
from batonpass.protocol.values import Json, printable, size


def checked(plan: Plan, waits: list[Step], message: dict[str, Json]) -> Unread | None:
    """None for any message that is not surely valid. Only the activity refuses one."""
    if message.get(FROM_USER):
        waits = [wait for wait in waits if wait.name in sides_of(plan).waits]
    if not waits or not all(wait.output and wait.output.name in PLAIN_MESSAGE for wait in waits):
        return None
    text = message.get("text")
    if message.keys() - {"text", "id", FROM_USER} or not isinstance(text, str):
        return None
    value = {"text": text}
    if (
        size(value) > min(MESSAGE_BYTES, plan.sure_room)
        or not text.strip()
        or printable(text) != text
    ):
        return None
    return Unread(value=value, fits=[wait.name for wait in waits], validated=True)
