"""Extraction for a small model, which can choose among a few answers about one sentence, and little
more.

Asked whether a sentence states a preference, the local model does little better than chance, and
left free it files anything under any key. So `picking` chooses the sentences, this finds the
possible values, and the model only chooses among those.
"""

import re
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from batonpass.memory.beliefs.derivation import Fact
from batonpass.memory.beliefs.extraction import (
    ExtractedPreference,
    Setting,
    an_object,
    offered,
    placed,
)
from batonpass.memory.words import COMMON, fold, stem, stems
from batonpass.protocol.keys import OTHER, KeySpec
from batonpass.protocol.values import Json, encode

# Instructions, text, schema.
Ask: TypeAlias = Callable[[str, str, dict[str, Json]], Awaitable[dict[str, Json]]]

_SHORT = 9  # Words. A longer sentence says more than its one value, so it is kept as well.
# How a key for each kind of fact may be described. "I moved to Leeds" shares no word with "the town
# where they live".
_SUBJECTS: dict[Fact | None, str] = {
    "home": "home live city town location",
    "employer": "employer company",
    "occupation": "occupation job profession",
}
_FRAMING = frozenset(
    stems("prefer like love want use keep write never always must please really mostly everything")
)


def _cues(key: str, spec: KeySpec) -> set[str]:
    return set(stems(f"{key.rpartition('.')[2]} {spec.description.partition('such as')[0]}"))


def _values(sentence: str, spec: KeySpec, cues: set[str]) -> list[str]:
    """The parts of a sentence that could be a key's value."""
    if re.search('"(integer|number)"', encode(spec.json_schema)):
        return re.findall(r"[$€£]?\d(?:[\d,.]*\d)?k?", sentence)
    quoted = re.findall(r'["\u201c]([^"\u201d]+)["\u201d]', sentence)
    if quoted or spec.check in ("absent", "present"):
        return quoted or re.findall(r"\bthe (?:word|term) (\w+)", sentence)

    def blanked(word: re.Match[str]) -> str:
        return (
            "," if (said := fold(word[0])) in COMMON or stem(said) in cues | _FRAMING else word[0]
        )

    return [
        span.strip()
        for span in re.split(r"[,.;!]", re.sub(r"[\w'-]+", blanked, sentence))
        if span.strip()
    ]


async def claims(
    number: int, sentence: str, setting: Setting, ask: Ask, fact: Fact | None = None
) -> list[ExtractedPreference]:
    said, free = (
        set(stems(f"{sentence} {_SUBJECTS.get(fact, '')}")),
        [ExtractedPreference(sentence=number, key=OTHER)],
    )
    cues = {key: _cues(key, setting.schema.spec(key)) for key in offered(setting) if key != OTHER}
    for key in sorted(
        (key for key in cues if cues[key] & said), key=lambda key: -len(cues[key] & said)
    ):
        spec = setting.schema.spec(key)
        values = _values(sentence, spec, cues[key])
        if len(values) > 1 and not spec.many:
            question = f"{encode(sentence)}\n\nWhich words give {spec.description or key}?"
            choice = an_object(words={"type": "string", "enum": values})
            values = [str((await ask("Choose.", question, choice)).get("words"))]
        found = [ExtractedPreference(sentence=number, key=key, value=value) for value in values]
        if found := [claim for claim in found if placed(claim, sentence, setting)[0] == key]:
            return found + (free if len(sentence.split()) > _SHORT else [])
    return free
