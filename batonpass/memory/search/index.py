"""What search asks of a vector index, and where in one each scope's vectors go."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from batonpass.memory.embedding import Vectors
from batonpass.protocol.values import digest

# An open collection costs Chroma 4 MB, and filtering by metadata slows with its whole database. So
# small scopes share collections and are picked out by their ids, and only large ones have their
# own.
SHARDS = 32
SMALL = 1000


class IndexAwayError(Exception):
    """The index did not answer. It may be sound."""


class IndexDamagedError(IndexAwayError):
    """The index does not hold what it was given."""


class VectorIndex(Protocol):
    """A collection's `identity` changes whenever it is made anew, which is how a lost one is
    noticed.
    """

    def expected(self) -> bool:
        """Whether one is set up, or running in this home."""

    async def open(self, name: str) -> str: ...

    async def upsert(
        self, name: str, identity: str, ids: Sequence[str], vectors: Vectors
    ) -> None: ...

    async def query(
        self, name: str, identity: str, vector: Vectors, limit: int, among: Sequence[str] | None
    ) -> list[str]: ...

    async def delete(self, name: str, ids: Sequence[str]) -> None: ...

    async def names(self) -> list[str]: ...

    async def drop(self, name: str) -> None: ...


@dataclass(frozen=True)
class Layout:
    database: str  # Tells this database's collections from those of another that shares the index.
    embedder: str

    @property
    def family(self) -> str:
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

    def indexed_so_far(self, scope: Any) -> tuple[str, int]:
        """The identity of the collection that a scope belongs in, and the last number that it has."""
        name, _, identity = (scope.collection or "").partition(" ")
        return (identity, scope.indexed) if name == self.collection(scope) else ("", 0)


def vector_id(scope: int, number: int) -> str:
    return f"{scope}-{number}"
