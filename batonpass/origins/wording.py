"""Telling a reviewer where a target came from."""

from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.words import sentences
from batonpass.origins.content import Content, Target
from batonpass.origins.tracing import CallResult, Source, is_echo
from batonpass.protocol.values import HIDDEN, Json, clip, encode, hide, printable

_VALUE = 200  # The most characters shown of a value.
_CONTEXT = 140  # The most characters shown of a sentence, on each side of a value.
# How many more characters are masked on each side. A mask misses a value that has been cut, so the
# text is masked before it is cut to what is shown.
_MASKED = 2000


def named(target: Target, arguments: Json, mask: Mask) -> str:
    """Words that name a target's argument and give its value, masked."""
    is_secret = hide(arguments) != arguments and not Content(hide(arguments)).has(target)
    value = HIDDEN if is_secret else mask.text(target.value[: _VALUE + _MASKED])
    argument = _plain(clip(mask.text(target.argument), 60))
    return f"`{argument}` is {_quoted(clip(value, _VALUE))}"


def known(name: str, origin: str) -> str:
    return _one_line(f"{name}, from {origin}.")


def unknown(name: str, target: Target, sighting: Source | None, mask: Mask) -> str:
    opening = f"{name}, which has no known origin."
    if sighting is None:
        return (
            f"{opening} It was found nowhere in this run. "
            "It may be made up, reshaped or from memory."
        )
    place = _one_line(mask.text(sighting.name))
    if is_echo(sighting, target):
        return f"{opening} It is in {place}, which only gave back what it was given."
    if isinstance(sighting, CallResult) and sighting.content.field_of(target) is not None:
        if sighting.vouches:
            return (
                f"{opening} It is a field of {place}, but an earlier call may have stored it there."
            )
        return (
            f"{opening} It is a field of {place}, "
            "which strangers, an agent or memory may have written."
        )
    if sentence := _sentence(target, sighting.content, mask):
        return f"{opening} It was found in {place}: {_quoted(sentence)}"
    return f"{opening} It was found in {place}."


def the_rest(count: int, unknown: int) -> str:
    return f"It has {count:,} more target(s), {unknown:,} of them with no known origin."


def document(kind: str, name: str) -> str:
    return f"the {kind} {_quoted(clip(name, _VALUE))}"


def _sentence(target: Target, content: Content, mask: Mask) -> str | None:
    """The masked sentence around a target. None if the target is itself secret or sensitive."""
    shown = Content(hide(content.value))
    span = shown.span_of(target)
    if span is None:
        return None
    start, end = span
    near = Content(mask.text(shown.text[max(start - _MASKED, 0) : end + _MASKED]))
    span = near.span_of(target)
    if span is None:
        return None
    start, end = span
    # An "x" stands in for the target, so that each side's sentence reaches up to it.
    before = sentences(near.text[:start] + "x")[-1][:-1]
    after = sentences("x" + near.text[end:])[0][1:]
    if len(before) > _CONTEXT:
        before = "…" + before[-_CONTEXT:].partition(" ")[2]
    if len(after) > _CONTEXT:
        after = after[:_CONTEXT].rpartition(" ")[0] + "…"
    return before + clip(near.text[start:end], _VALUE) + after


def _quoted(text: str) -> str:
    return encode(_plain(text))


def _plain(text: str) -> str:
    """A text on one line, with no backticks.

    In a reason, backticks quote our own names, and each line is one target.
    """
    return _one_line(text).replace("`", "'")


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))
