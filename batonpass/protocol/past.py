"""A run's past: its outputs, calls and messages, which are kept in SQL.

Each entry names the one before it, and a checkpoint names the last. So a reset or a rerun sees exactly its own past.
"""

from batonpass.protocol.outcomes import ToolCallRecord
from batonpass.protocol.threads import MessageRecord
from batonpass.protocol.values import Json, Record

LOST = "lost"  # In place of an entry's id: what came before is gone.


class Entry(Record):
    id: str = ""
    parent: str | None = None
    run: str
    state: str  # For a tool call, its agent's. Empty for a message that is no state's output.
    visit: str
    output: Json = None
    call: ToolCallRecord | None = None
    # What `output` says. A user's message has one entry as it arrives, and another as it is taken.
    messages: list[MessageRecord] = []
    # The ids of the messages that a provider refused in this visit. No model is sent them again.
    refused: list[str] | None = None
