"""A run's past: its outputs, calls and messages, which are kept in SQL.

Each entry names the one before it, and a checkpoint names the last. So a reset or a rerun sees
exactly its own past.
"""

from batonpass.protocol.outcomes import ToolCallRecord
from batonpass.protocol.threads import MessageRecord
from batonpass.protocol.values import Json, Record

LOST = "lost"  # In place of an entry's id: what came before is gone.


class Signoff(Record):
    """A person's approval of a call, or their edit.

    Its entry's `output` is the value as they left it.
    """

    by: str
    targets: list[str] | None = []  # As in `Tracing`.
    is_edit: bool = False
    before: Json = None  # For an edit, the value as it was before.


class Lineage(Record):
    """The parent's plan, by its digest, and the end of its past when it started a child."""

    plan: str
    past: str


class Entry(Record):
    """One item of a run's past: an output, a call, a message or a signoff."""

    id: str = ""
    parent: str | None = None  # The id of the entry before this one.
    run: str
    state: str  # For a tool call, its agent's. Empty for a message that is no state's output.
    visit: str
    output: Json = None
    call: ToolCallRecord | None = None
    # What `output` says. A user's message has one entry as it arrives, and another as it is taken.
    messages: list[MessageRecord] = []
    # The ids of the messages that a provider refused in this visit. No model is sent them again.
    refused: list[str] | None = None
    signoff: Signoff | None = None
    # Set on a child's input, which is known only as far as its parent knew it.
    inherits: Lineage | None = None
