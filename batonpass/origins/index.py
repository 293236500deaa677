"""A past's sources, kept so that few of them need be looked at for any one target."""

from collections.abc import Sequence
from dataclasses import dataclass

from batonpass.origins.content import Content, Target
from batonpass.origins.sources import in_entry
from batonpass.origins.tracing import CallResult, Hearsay, Source
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import Plan
from batonpass.protocol.values import encode

_LARGE = 20_000  # Characters. A larger source is always looked at, and is read only then.
_BLOCK = 16  # The most sources in one block.
_ONLY_ALPHANUMERIC = bytes(code if bytes([code]).isalnum() else ord(" ") for code in range(256))


@dataclass(frozen=True)
class _Block:
    """Consecutive sources, with all their search keys. With None, any target may be in them."""

    keys: frozenset[bytes] | None
    sources: tuple[Source, ...]


@dataclass(frozen=True)
class SourceIndex:
    """The sources of a past's first `entries` entries.

    An index is never changed, so that pasts which have parted can share what they have in common.
    """

    entries: int = 0
    has_large: bool = False
    _added: tuple[list[Source], ...] = ()
    _blocks: tuple[_Block, ...] = ()  # Only of the sources on which an origin can depend.

    @property
    def sources(self) -> list[Source]:
        return [source for added in self._added for source in added]

    def extended(self, entries: Sequence[Entry], plan: Plan) -> "SourceIndex":
        """An index of `entries`, which must begin with those that this one has."""
        new = [source for entry in entries[self.entries :] for source in in_entry(entry, plan)]
        blocks = list(self._blocks)
        has_large = self.has_large
        for source in new:
            contents = _relevant_parts(source)
            if not contents:
                continue
            keys = _keys(contents)
            if keys is None:
                has_large = True
            last = blocks[-1] if blocks else None
            if keys is not None and last and last.keys is not None and len(last.sources) < _BLOCK:
                blocks[-1] = _Block(last.keys | keys, (*last.sources, source))
            else:
                blocks.append(_Block(keys, (source,)))
        return SourceIndex(len(entries), has_large, (*self._added, new), tuple(blocks))

    def bearing_on(self, target: Target) -> list[Source]:
        """The sources on which a target's origin may depend, oldest first."""
        wanted = frozenset.intersection(*(_keys_of(str(spelling)) for spelling in target.spellings))
        blocks = [block for block in self._blocks if block.keys is None or wanted <= block.keys]
        return [source for block in blocks for source in block.sources]


def _relevant_parts(source: Source) -> list[Content]:
    """The parts of a source on which an origin can depend."""
    if isinstance(source, Hearsay):
        return []
    if not isinstance(source, CallResult):
        return [source.content]
    contents = []
    if source.vouches:
        contents.append(source.content)
    if source.has_effect:
        contents.append(source.arguments)
    return contents


def _keys(contents: list[Content]) -> frozenset[bytes] | None:
    if any(len(encode(content.value)) > _LARGE for content in contents):
        return None
    return _keys_of(" ".join(content.all_text for content in contents))


def _keys_of(text: str) -> frozenset[bytes]:
    """A text's search keys: its runs of ASCII letters and digits.

    A text that mentions a target has all of the target's keys.
    """
    lowered = text.encode(errors="surrogatepass").lower()
    return frozenset(lowered.translate(_ONLY_ALPHANUMERIC).split())
