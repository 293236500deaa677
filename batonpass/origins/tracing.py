"""Deciding whether a target has a known origin, from the sources that a run has had."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from batonpass.origins.content import Content, Target, words_of
from batonpass.protocol.values import clip

_DISTINCTIVE = 4  # Characters. A shorter value, such as 7, is in a text by chance.


@dataclass(frozen=True)
class TrustedText:
    """What the user or the pipeline's author wrote. All that stands in it is known."""

    name: str
    content: Content


@dataclass(frozen=True)
class Values:
    """Values that are bound, or that a person approved. Only a whole field is known."""

    name: str
    content: Content


@dataclass(frozen=True)
class Edit:
    """A reviewer's edit. It vouches for what they added, and not for all that they left alone."""

    name: str
    content: Content
    before: Content


@dataclass(frozen=True)
class Computed:
    """What a plain function returned.

    It could reshape an unknown value in any way. So if it was `given` one, it vouches only for its
    own `literals`.
    """

    name: str
    content: Content
    given: Content
    literals: Content


@dataclass(frozen=True)
class Composed:
    """Text that code made, such as a wrapped agent's instructions.

    It vouches for all that it did not quote.
    """

    name: str
    content: Content
    quotable: Content


@dataclass(frozen=True)
class CallResult:
    """What a call returned, with the arguments that it was given."""

    tool: str
    content: Content
    arguments: Content
    vouches: bool  # Neither strangers, nor an agent, nor memory wrote the result.
    has_effect: bool

    @property
    def name(self) -> str:
        return f"the result of `{self.tool}`"


@dataclass(frozen=True)
class Hearsay:
    """A source that makes nothing known.

    It is searched only to tell a reviewer where a value was found.
    """

    name: str
    content: Content


Source: TypeAlias = TrustedText | Values | Edit | Computed | Composed | CallResult | Hearsay


def origins_of(targets: Sequence[Target], sources: Sequence[Source]) -> dict[Target, str | None]:
    """Each target's first known origin in words, or None. `sources` are oldest first."""
    resolved = [
        _resolve(source, sources) if isinstance(source, Computed) else source for source in sources
    ]
    return {target: origin_of(target, resolved) for target in targets}


def _resolve(computed: Computed, sources: Sequence[Source]) -> Source:
    """A function's result counts as `Composed` if all that the function was given is known."""
    for text in computed.given.texts:
        if words_of(text) and not origin_of(Target("", text), sources):
            return computed
    return Composed(computed.name, computed.content, computed.given)


def origin_of(target: Target, sources: Sequence[Source]) -> str | None:
    """As `origins_of`, but it takes every function to have been given something unknown."""
    may_be_stored = False
    for source in sources:
        if isinstance(source, CallResult):
            if may_be_stored:
                continue
            if origin := _origin_in_result(source, target):
                return origin
            may_be_stored = _may_have_stored(source, target)
        elif _vouches(source, target):
            return source.name
    return None


def _may_have_stored(result: CallResult, target: Target) -> bool:
    """Whether a call may have stored the target, so that any later result may be that again."""
    if not result.has_effect:
        return False
    if len(target.value) < _DISTINCTIVE:
        return result.arguments.field_of(target) is not None
    return result.arguments.has(target)


def _origin_in_result(result: CallResult, target: Target) -> str | None:
    field = result.content.field_of(target) if result.vouches else None
    if field is None or result.arguments.could_spell(target):
        return None
    if not field:
        return result.name
    return f"the field `{clip(field, 60).replace('`', '')}` of `{result.tool}`"


def _vouches(source: Source, target: Target) -> bool:
    match source:
        case TrustedText():
            return source.content.has(target)
        case Values():
            return source.content.field_of(target) is not None
        case Edit():
            return source.content.has(target) and not source.before.has(target)
        case Computed():
            return source.literals.has(target) and source.content.has(target)
        case Composed():
            return source.content.has(target) and not source.quotable.could_spell(target)
    return False


def sighting_of(target: Target, sources: Sequence[Source]) -> Source | None:
    """The first source that mentions a target. A result that only echoes it counts last."""
    seen = [
        source
        for source in sources
        if isinstance(source, CallResult | Hearsay) and source.content.has(target)
    ]
    firsthand = (source for source in seen if not is_echo(source, target))
    return next(firsthand, seen[0] if seen else None)


def is_echo(source: Source, target: Target) -> bool:
    """Whether a source is a result that may only repeat the target from its call's arguments."""
    return isinstance(source, CallResult) and source.arguments.could_spell(target)
