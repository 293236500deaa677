"""A run's past: its outputs and calls, which are kept in SQL.

Each entry names the one before it, and a checkpoint names the last. So a reset or a rerun sees exactly its own past.
"""

from batonpass.protocol.outcomes import ToolCallRecord
from batonpass.protocol.values import Json, Record

LOST = "lost"  # In place of an entry's id: what came before is gone.


class Entry(Record):
    id: str = ""
    parent: str | None = None
    run: str
    state: str  # For a tool call, its agent's.
    visit: str
    output: Json = None
    call: ToolCallRecord | None = None
