"""Deciding whether a target has a known origin, from the sources that a run has had."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from batonpass.origins.content import Content, Target, words_of
from batonpass.protocol.values import clip


@dataclass(frozen=True)
class Words:
    """What the user or the pipeline's author wrote. All that stands in it is known."""

    name: str
    content: Content


@dataclass(frozen=True)
class Values:
    """Those that are bound, or that a person approved."""

    name: str
    content: Content


@dataclass(frozen=True)
class Edit:
    """A reviewer vouches for what they added, and not for all that they left alone."""

    name: str
    content: Content
    before: Content


@dataclass(frozen=True)
class Computed:
    """What a plain function returned. It vouches for what it did not take from the values that it was `given`."""

    name: str
    content: Content
    given: Content


@dataclass(frozen=True)
class Result:
    tool: str
    content: Content
    arguments: Content
    vouches: bool  # Neither strangers, nor an agent, nor memory wrote it.
    has_effect: bool

    @property
    def name(self) -> str:
        return f"the result of `{self.tool}`"


@dataclass(frozen=True)
class Hearsay:
    """It makes nothing known. It is looked through only to tell a reviewer where a value was found."""

    name: str
    content: Content


Source: TypeAlias = Words | Values | Edit | Computed | Result | Hearsay


def origin_of(target: Target, sources: Sequence[Source]) -> str | None:
    """Its first known origin in words, or None. `sources` are oldest first."""
    may_be_stored = False
    for source in sources:
        if isinstance(source, Result):
            if not may_be_stored and (origin := _field_of(source, target)):
                return origin
            # An effect may have kept what an agent gave it, and any later result may be that again.
            may_be_stored = may_be_stored or (source.has_effect and source.arguments.has(target))
        elif _vouches(source, target, sources):
            return source.name
    return None


def _field_of(result: Result, target: Target) -> str | None:
    field = result.content.field_of(target) if result.vouches else None
    if field is None or result.arguments.could_spell(target):
        return None
    if not field:
        return result.name
    return f"the field `{clip(field, 60).replace('`', '')}` of `{result.tool}`"


def _vouches(source: Source, target: Target, sources: Sequence[Source]) -> bool:
    match source:
        case Words():
            return source.content.has(target)
        case Values():
            return source.content.field_of(target) is not None
        case Edit():
            return source.content.has(target) and not source.before.has(target)
        case Computed():
            return source.content.has(target) and not _is_built_on_hearsay(target, source.given, sources)
    return False


def _is_built_on_hearsay(target: Target, given: Content, sources: Sequence[Source]) -> bool:
    """As `https://{host}/` is, if an agent chose the host."""
    if given.could_spell(target):
        return True
    others = [source for source in sources if not isinstance(source, Computed)]
    short = {text for text in given.texts if len(text) <= len(target.value)}
    pieces = [text for text in short if (words := words_of(text)) and words <= target.words]
    return any(origin_of(Target(target.argument, piece), others) is None for piece in pieces)


def sighting_of(target: Target, sources: Sequence[Source]) -> Source | None:
    """The first source that mentions a target. A result that only echoes it counts last."""
    seen = [source for source in sources if isinstance(source, Result | Hearsay) and source.content.has(target)]
    firsthand = (source for source in seen if not is_echo(source, target))
    return next(firsthand, seen[0] if seen else None)


def is_echo(source: Source, target: Target) -> bool:
    return isinstance(source, Result) and source.arguments.could_spell(target)
