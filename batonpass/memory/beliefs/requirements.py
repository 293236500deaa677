"""Checking firm requirements on an output, where code can."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from batonpass.memory.beliefs.derivation import Belief
from batonpass.memory.words import UNSPACED, Phrases
from batonpass.protocol.keys import Schema
from batonpass.protocol.values import Json, clip, encode


@dataclass
class Findings:
    violations: list[str] = field(default_factory=list)
    reviews: list[str] = field(default_factory=list)  # Requirements that a person sees the output.
    for_a_judge: list[Belief] = field(default_factory=list)


def count_words(text: str) -> int:
    """Markup such as a bullet is no word. Where a script has no spaces, each character is one."""
    return sum(
        any(map(str.isalnum, token)) for token in re.sub(f"([{UNSPACED}])", r" \1 ", text).split()
    )


def contains(text: str, phrase: str) -> bool:
    """In any letter case, and through Markdown's emphasis. A dash by itself is only that dash."""
    if not (wanted := Phrases([phrase])).longest:
        return phrase in text
    return any(next(wanted.spans(reading), None) for reading in (text, re.sub(r"[*_`~]", "", text)))


def named(belief: Belief, schema: Schema) -> str:
    """A requirement as it may appear in history, where a sensitive value must not."""
    return (
        f"under {belief.key}"
        if schema.spec(belief.key).sensitive
        else clip(encode(belief.value), 200)
    )


def check(
    text: str, beliefs: Iterable[Belief], schema: Schema, run: Callable[[str, Json, str], Json]
) -> Findings:
    """`run` calls a user's check by name, with the value and the text."""
    findings = Findings()
    for belief in (belief for belief in beliefs if belief.firm):
        what, broken = named(belief, schema), None
        match schema.spec(belief.key).check:
            case None:
                findings.for_a_judge.append(belief)
            case "review":
                findings.reviews += (
                    [f"The user requires a review ({belief.key}: {what})."] if belief.value else []
                )
            case "absent":
                broken = contains(text, str(belief.value)) and f"It uses the banned word {what}."
            case "present":
                broken = (
                    not contains(text, str(belief.value))
                    and f"It lacks the required phrase {what}."
                )
            case "max_words" if isinstance(belief.value, int | float):
                count = count_words(text)
                broken = count > belief.value and f"It has {count} words, and the limit is {what}."
            case name:
                try:
                    broken = run(name, belief.value, text)
                except Exception as error:
                    broken = f"The check for {belief.key} failed to run ({type(error).__name__})."
        if broken:
            findings.violations.append(
                clip(broken, 500) if isinstance(broken, str) else f"It breaks {belief.key} {what}."
            )
    return findings
