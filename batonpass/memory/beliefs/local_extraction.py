"""Extraction for a small model, which can do little more than choose among a few answers.

Asked whether a sentence states a preference, the local model does little better than chance. Left
free, it files anything under any key. So `picking` chooses the sentences, this module finds the
possible values, and the model only chooses among those.
"""

import re
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from batonpass.memory.beliefs.derivation import Fact
from batonpass.memory.beliefs.extraction import (
    ExtractedPreference,
    ExtractionContext,
    an_object,
    offered,
    supported,
)
from batonpass.memory.words import COMMON, fold, stem, stems
from batonpass.protocol.keys import OTHER, KeySpec
from batonpass.protocol.values import Json, encode

# Asks a model. It takes the instructions, the text, and the schema of the answer.
Ask: TypeAlias = Callable[[str, str, dict[str, Json]], Awaitable[dict[str, Json]]]

_SHORT = 9  # Words. A longer sentence says more than its one value, so it is kept as well.
# Words that may describe the key for each kind of fact. They are needed because "I moved to Leeds"
# shares no word with "the town where they live".
_SUBJECTS: dict[Fact | None, str] = {
    "home": "home live city town location",
    "employer": "employer company",
    "occupation": "occupation job profession",
}
# Words that introduce a preference, and are no part of its value.
_FRAMING = frozenset(
    stems("prefer like love want use keep write never always must please really mostly everything")
)


def _cues(key: str, spec: KeySpec) -> set[str]:
    """The stems that suggest a key: those of its name and its description, but not its examples."""
    name = key.rpartition(".")[2]
    description = spec.description.partition("such as")[0]
    return set(stems(f"{name} {description}"))


def _values(sentence: str, spec: KeySpec, cues: set[str]) -> list[str]:
    """The parts of a sentence that could be a key's value."""
    if re.search('"(integer|number)"', encode(spec.json_schema)):
        return re.findall(r"[$€£]?\d(?:[\d,.]*\d)?k?", sentence)
    quoted = re.findall(r'["\u201c]([^"\u201d]+)["\u201d]', sentence)
    if quoted or spec.check in ("absent", "present"):
        return quoted or re.findall(r"\bthe (?:word|term) (\w+)", sentence)

    def comma_if_filler(match: re.Match[str]) -> str:
        word = fold(match[0])
        is_filler = word in COMMON or stem(word) in cues | _FRAMING
        return "," if is_filler else match[0]

    # What is left between the filler words and the punctuation.
    spans = re.split(r"[,.;!]", re.sub(r"[\w'-]+", comma_if_filler, sentence))
    return [span.strip() for span in spans if span.strip()]


async def extract(
    number: int, sentence: str, setting: ExtractionContext, ask: Ask, fact: Fact | None = None
) -> list[ExtractedPreference]:
    """One sentence's preferences, under the likeliest key that has a value in it, or `other`."""
    said = set(stems(f"{sentence} {_SUBJECTS.get(fact, '')}"))
    whole_sentence = ExtractedPreference(sentence=number, key=OTHER)
    cues = {key: _cues(key, setting.schema.spec(key)) for key in offered(setting) if key != OTHER}
    suggested = [key for key in cues if cues[key] & said]
    for key in sorted(suggested, key=lambda key: -len(cues[key] & said)):
        spec = setting.schema.spec(key)
        values = _values(sentence, spec, cues[key])
        if len(values) > 1 and not spec.many:
            question = f"{encode(sentence)}\n\nWhich words give {spec.description or key}?"
            choice = an_object(words={"type": "string", "enum": values})
            answer = await ask("Choose.", question, choice)
            values = [str(answer.get("words"))]
        found = []
        for value in values:
            preference = ExtractedPreference(sentence=number, key=key, value=value)
            supported_key, _ = supported(preference, sentence, setting)
            if supported_key == key:
                found.append(preference)
        if found:
            if len(sentence.split()) > _SHORT:
                found.append(whole_sentence)
            return found
    return [whole_sentence]
