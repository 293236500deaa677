"""What search asks of a vector index, and where in one each scope's vectors go."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from batonpass.memory.embedding import Vectors
from batonpass.protocol.values import digest

# An open collection costs Chroma 4 MB, and filtering by metadata slows with its whole database. So
# small scopes share collections and are picked out by their ids, and only large ones have their
# own.
SHARDS = 32
SMALL = 1000  # The most texts that a scope may have had, and still share a collection.


class IndexAwayError(Exception):
    """The index did not answer. What it holds may still be intact."""


class IndexDamagedError(IndexAwayError):
    """The index does not hold what it was given."""


class VectorIndex(Protocol):
    """A store of vectors in named collections.

    A collection's `identity` changes whenever it is made anew, which is how a lost one is noticed.
    """

    def expected(self) -> bool:
        """Whether an index should answer: one is set up, or is running in this home."""

    async def open(self, name: str) -> str:
        """Makes a collection if it does not exist, and returns its identity."""

    async def upsert(
        self, name: str, identity: str, ids: Sequence[str], vectors: Vectors
    ) -> None: ...

    async def query(
        self, name: str, identity: str, vector: Vectors, limit: int, among: Sequence[str] | None
    ) -> list[str]: ...

    async def delete(self, name: str, ids: Sequence[str]) -> None: ...

    async def names(self) -> list[str]: ...

    async def drop(self, name: str) -> None: ...


class IndexedSoFar(NamedTuple):
    identity: str  # Of the collection.
    last: int  # The number of the last text that the collection has been given.


@dataclass(frozen=True)
class Layout:
    """The names of the collections for one database and one embedding model."""

    database: str  # Tells this database's collections from those of another that shares the index.
    embedder: str

    @property
    def family(self) -> str:
        """How this database's collection names begin, for any embedding model."""
        return f"batonpass-{self.database}-"

    @property
    def prefix(self) -> str:
        return f"{self.family}{digest(self.embedder)[:8]}-"

    def shard(self, scope: int) -> str:
        return f"{self.prefix}shared-{scope % SHARDS}"

    def own(self, scope: int) -> str:
        return f"{self.prefix}scope-{scope}"

    def collection(self, scope: Any) -> str:
        return self.own(scope.id) if scope.last > SMALL else self.shard(scope.id)

    def indexed_so_far(self, scope: Any) -> IndexedSoFar:
        """How much of a scope is in the collection that it belongs in."""
        name, _, identity = (scope.collection or "").partition(" ")
        if name != self.collection(scope):
            return IndexedSoFar("", 0)
        return IndexedSoFar(identity, scope.indexed)


def vector_id(scope: int, number: int) -> str:
    return f"{scope}-{number}"


def text_number(id: str) -> int:
    """The number in a `vector_id`."""
    return int(id.partition("-")[2])
