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
# What an entry takes beside its text: its objects, and its share of the summaries.
_ENTRY_BYTES = 2000


@dataclass
class Past:
    entries: list[Entry] = field(default_factory=list)
    # By agent.
    summaries: defaultdict[str, Summary] = field(default_factory=lambda: defaultdict(Summary))
    lost: bool = False  # The store lacks the earliest entries.
    size: int = _ENTRY_BYTES  # In bytes, roughly.
    # The indexes of the entries that have files, which spares each prompt a search.
    with_files: list[int] = field(default_factory=list)
    origins: SourceIndex = field(default_factory=SourceIndex)
    _indexed: int = 0  # How much of `size` is indexed in `origins`.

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
        """The run's calls, as users' code is given them.

        `besides` names a waiting call to leave out, because it is the one that asks.
        """
        return [_as_call(state, record) for state, record in self.records(besides)]

    def records(self, besides: str | None = None) -> list[tuple[str, ToolCallRecord]]:
        """Each call with its state. A waiting call gives way to its outcome, once it has one."""
        concluded = {entry.call.concludes for entry in self.entries if entry.call} | {besides}
        found = []
        for entry in self.entries:
            call = entry.call
            if call is None or call.continues_result:
                continue
            if call.waits_as is None or call.waits_as not in concluded:
                found.append((entry.state, call))
        return found


def _as_call(state: str, record: ToolCallRecord) -> Call:
    arguments = reveal(record.arguments or {})
    result = record.error or reveal(record.result)
    return Call(state, record.tool, arguments, record.error is None, result)


async def loaded(blobs: BlobStore, entry: Entry) -> Entry:
    """A copy of an entry that is not stored yet, with its references replaced by their values."""
    copy = entry.model_copy(update={"output": await blobs.load(entry.output, secrets=True)})
    if entry.call:
        names = ("arguments", "result", "reply")
        values = {name: await blobs.load(getattr(entry.call, name), secrets=True) for name in names}
        copy.call = entry.call.model_copy(update=values)
    return copy


def _with_files(entries: list[Entry], start: int = 0) -> list[int]:
    return [at for at, entry in enumerate(entries, start) if files_in(entry.output)]


def _has_references(entry: Entry) -> bool:
    values = [entry.output]
    if entry.call:
        values += [entry.call.arguments, entry.call.result, entry.call.reply]
    return bool(entry.signoff) or any(map(is_ref, values))


def _size(entries: list[Entry]) -> int:
    return sum(
        _ENTRY_BYTES + len(entry.model_dump_json(exclude_defaults=True)) for entry in entries
    )


class Pasts:
    """A worker's cache of pasts, by run.

    A run's past is dropped when the run ends or lies idle, and every past when any user is erased.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: TTLCache[str, Past] = TTLCache(
            _CACHE_BYTES, _IDLE_SECONDS, getsizeof=lambda known: known.size
        )
        self._last_erasure: float | None = None

    def drop(self, run: str) -> None:
        self._known.pop(run, None)

    async def tidy(self) -> None:
        """Drops idle pasts, and all of them if any process has erased a user since last time."""
        self._known.expire()
        last = await self._database.read(erasures.last_erasure)
        if last != self._last_erasure:
            self._last_erasure = last
            self._known.clear()

    def note(self, run: str, new: list[Entry]) -> None:
        """Adds the entries that this worker has just committed, to spare the next step a read."""
        known = self._known.get(run)
        if known and new and new[0].parent == known.last and not any(map(_has_references, new)):
            self._keep(run, known.extended(new))

    def _keep(self, run: str, past: Past) -> None:
        self._known.pop(run, None)
        if past.size <= _CACHE_BYTES:
            self._known[run] = past

    async def of(self, run: RunRef, last: str | None) -> Past:
        """A run's past, up to the entry `last`. Only what the cache lacks is read."""
        known = self._known.get(run.key) or Past()
        if last is None:
            return Past()
        if known.last == last:
            return known if last else Past()
        new = await self._database.read(past.chain, run.user, last, known.last)
        if new and known.entries and new[0].parent == known.last:
            found = known.extended(new)
            if self._known.get(run.key) is not known:
                # During the read another step carried the summaries on, perhaps with other entries.
                found = replace(found, summaries=defaultdict(Summary))
        else:
            is_lost = not new or new[0].parent is not None
            found = Past(lost=is_lost).extended(new)
        self._keep(run.key, found)
        return found
