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
    reviews: list[str] = field(default_factory=list)  # Reasons why a person must see the output.
    for_a_judge: list[Belief] = field(default_factory=list)  # Those that only a model can check.


def count_words(text: str) -> int:
    """Counts words, but not markup such as bullets. Each character of an unspaced script is one."""
    tokens = re.sub(f"([{UNSPACED}])", r" \1 ", text).split()
    return sum(any(map(str.isalnum, token)) for token in tokens)


def contains(text: str, phrase: str) -> bool:
    """Whether a text has a phrase as whole words, in any case, and through Markdown's emphasis."""
    wanted = Phrases([phrase])
    if not wanted.longest:  # A phrase with no tokens, such as a dash, must match exactly.
        return phrase in text
    without_emphasis = re.sub(r"[*_`~]", "", text)
    return any(wanted.spans(text)) or any(wanted.spans(without_emphasis))


def named(belief: Belief, schema: Schema) -> str:
    """A requirement as it may appear in history: its value, or its key if that is sensitive."""
    if schema.spec(belief.key).sensitive:
        return f"under {belief.key}"
    return clip(encode(belief.value), 200)


def check(
    text: str, beliefs: Iterable[Belief], schema: Schema, run: Callable[[str, Json, str], Json]
) -> Findings:
    """Checks a text against the firm ones among some beliefs.

    `run` calls a user's own check by name, with the value and the text.
    """
    findings = Findings()
    for belief in beliefs:
        if not belief.firm:
            continue
        what = named(belief, schema)
        broken: Json = None
        match schema.spec(belief.key).check:
            case None:
                findings.for_a_judge.append(belief)
            case "review":
                if belief.value:
                    findings.reviews.append(f"The user requires a review ({belief.key}: {what}).")
            case "absent":
                if contains(text, str(belief.value)):
                    broken = f"It uses the banned word {what}."
            case "present":
                if not contains(text, str(belief.value)):
                    broken = f"It lacks the required phrase {what}."
            case "max_words" if isinstance(belief.value, int | float):
                count = count_words(text)
                if count > belief.value:
                    broken = f"It has {count} words, and the limit is {what}."
            case name:
                try:
                    broken = run(name, belief.value, text)
                except Exception as error:
                    broken = f"The check for {belief.key} failed to run ({type(error).__name__})."
        if not broken:
            continue
        if isinstance(broken, str):
            findings.violations.append(clip(broken, 500))
        else:
            findings.violations.append(f"It breaks {belief.key} {what}.")
    return findings
