"""Runs' pasts, as a worker has them. An entry never changes, so each is read once."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from cachetools import TTLCache

from batonpass.machine.files import files_in
from batonpass.machine.states import Call
from batonpass.memory.summary import Summary
from batonpass.origins.index import SourceIndex
from batonpass.protocol.jobs import RunRef
from batonpass.protocol.outcomes import ToolCallRecord
from batonpass.protocol.past import Entry, Lineage
from batonpass.protocol.plan import Plan
from batonpass.protocol.values import is_ref, reveal
from batonpass.runtime.activities.isolation import text_work
from batonpass.store import erasures, past
from batonpass.store.blobs import BlobStore
from batonpass.store.database import Database

_CACHE_BYTES = 100_000_000
_IDLE_SECONDS = 3600
_ENTRY_BYTES = 2000  # Of its objects, and its share of the summaries, beside its text.


@dataclass
class Past:
    entries: list[Entry] = field(default_factory=list)
    # By agent.
    summaries: defaultdict[str, Summary] = field(default_factory=lambda: defaultdict(Summary))
    lost: bool = False
    size: int = _ENTRY_BYTES  # In bytes, roughly.
    with_files: list[int] = field(
        default_factory=list
    )  # The places of such entries, which spares each prompt a search.
    origins: SourceIndex = field(default_factory=SourceIndex)
    _indexed: int = 0  # How much of its `size` that has.

    @property
    def last(self) -> str:
        return self.entries[-1].id if self.entries else ""

    @property
    def characters(self) -> int:
        return self.size - _ENTRY_BYTES * (len(self.entries) + 1)

    @property
    def lineage(self) -> Lineage | None:
        return self.entries[0].inherits if self.entries else None

    def extended(self, new: list[Entry]) -> "Past":
        with_files = self.with_files + _with_files(new, len(self.entries))
        return replace(
            self, entries=[*self.entries, *new], size=self.size + _size(new), with_files=with_files
        )

    async def index_origins(self, plan: Plan) -> None:
        if self.origins.entries < len(self.entries):
            self.origins = await text_work(
                self.size - self._indexed, self.origins.extended, self.entries, plan
            )
            self._indexed = self.size

    def calls(self, besides: str | None = None) -> list[Call]:
        """`besides` is the name of a waiting call that is asking about the others."""
        return [
            Call(
                state,
                call.tool,
                reveal(call.arguments or {}),
                call.error is None,
                call.error or reveal(call.result),
            )
            for state, call in self.records(besides)
        ]

    def records(self, besides: str | None = None) -> list[tuple[str, ToolCallRecord]]:
        """Each call with its state. A waiting call gives way to its outcome."""
        over = {entry.call.concludes for entry in self.entries if entry.call} | {besides}
        return [
            (entry.state, call)
            for entry in self.entries
            if (call := entry.call)
            and not call.answered
            and (call.waits_as is None or call.waits_as not in over)
        ]


async def loaded(blobs: BlobStore, entry: Entry) -> Entry:
    """A copy of an entry that has not been stored, with its values in the place of their
    references.
    """
    copy = entry.model_copy(update={"output": await blobs.load(entry.output, secrets=True)})
    if entry.call:
        names = ("arguments", "result", "reply")
        values = {name: await blobs.load(getattr(entry.call, name), secrets=True) for name in names}
        copy.call = entry.call.model_copy(update=values)
    return copy


def _with_files(entries: list[Entry], start: int = 0) -> list[int]:
    return [at for at, entry in enumerate(entries, start) if files_in(entry.output)]


def _has_references(entry: Entry) -> bool:
    values = [entry.call.arguments, entry.call.result, entry.call.reply] if entry.call else []
    return bool(entry.signoff) or any(map(is_ref, [entry.output, *values]))


def _size(entries: list[Entry]) -> int:
    return sum(
        _ENTRY_BYTES + len(entry.model_dump_json(exclude_defaults=True)) for entry in entries
    )


class Pasts:
    """It lets go of a run that has ended or lain idle, and of all runs when any user is erased."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: TTLCache[str, Past] = TTLCache(
            _CACHE_BYTES, _IDLE_SECONDS, getsizeof=lambda known: known.size
        )
        self._last_erasure: float | None = None

    def drop(self, run: str) -> None:
        self._known.pop(run, None)

    async def tidy(self) -> None:
        """Another process may have erased a user."""
        self._known.expire()
        last = await self._database.read(erasures.last_erasure)
        if last != self._last_erasure:
            self._last_erasure = last
            self._known.clear()

    def note(self, run: str, new: list[Entry]) -> None:
        """Spares the next step a read of the entries that this worker has just committed."""
        known = self._known.get(run)
        if known and new and new[0].parent == known.last and not any(map(_has_references, new)):
            self._keep(run, known.extended(new))

    def _keep(self, run: str, past: Past) -> None:
        self._known.pop(run, None)
        if past.size <= _CACHE_BYTES:
            self._known[run] = past

    async def of(self, run: RunRef, last: str | None) -> Past:
        known = self._known.get(run.key) or Past()
        if last is None or known.last == last:
            return known if last else Past()
        new = await self._database.read(past.chain, run.user, last, known.last)
        if not (new and known.entries and new[0].parent == known.last):
            found = Past(lost=not new or new[0].parent is not None).extended(new)
        else:
            found = known.extended(new)
            # Another step has carried its summaries on, perhaps another way.
            if self._known.get(run.key) is not known:
                found = replace(found, summaries=defaultdict(Summary))
        self._keep(run.key, found)
        return found
