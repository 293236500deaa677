"""Runs' pasts, as a worker has them. An entry never changes, so each is read once."""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field

from batonpass.machine.states import Call
from batonpass.memory.history import Summary
from batonpass.protocol.jobs import RunRef
from batonpass.protocol.past import Entry
from batonpass.protocol.values import reveal
from batonpass.store import past
from batonpass.store.database import Database

_CACHED_ENTRIES = 50_000


@dataclass(frozen=True)
class Past:
    entries: list[Entry] = field(default_factory=list)
    summaries: defaultdict[str, Summary] = field(default_factory=lambda: defaultdict(Summary))  # By agent.
    lost: bool = False

    @property
    def last(self) -> str:
        return self.entries[-1].id if self.entries else ""

    def calls(self) -> list[Call]:
        return [
            Call(
                entry.state,
                call.tool,
                reveal(call.arguments or {}),
                call.error is None,
                call.error or reveal(call.result),
            )
            for entry in self.entries
            if (call := entry.call) and not call.answered
        ]


@dataclass(frozen=True)
class Pasts:
    database: Database
    _known: OrderedDict[str, Past] = field(default_factory=OrderedDict)

    async def of(self, run: RunRef, last: str | None) -> Past:
        known = self._known.get(run.key) or Past()
        if last is None or known.last == last:
            return known if last else Past()
        new = await self.database.read(past.chain, run.user, last, known.last)
        if new and known.entries and new[0].parent == known.last and self._known.get(run.key) is known:
            found = Past([*known.entries, *new], known.summaries, known.lost)
        else:
            new[:0] = known.entries if new and new[0].parent == known.last else []
            found = Past(new, lost=not new or new[0].parent is not None)
        self._known[run.key] = found
        self._known.move_to_end(run.key)
        while len(self._known) > 1 and sum(len(kept.entries) + 50 for kept in self._known.values()) > _CACHED_ENTRIES:
            self._known.popitem(last=False)
        return found
