"""Real people's words, from two public data sets.

Preferences come from LAPS (Joko et al. 2024), and prompts from Arena-Hard (Li et al. 2024). Neither
is kept in this project. Both are read from a folder that has `laps/DOMAIN.jsonl` and
`prompts/arena.jsonl`.
"""

import json
import zlib
from dataclasses import dataclass

from batonpass.errors import InputError
from batonpass.memory.beliefs.conversation import user_sentences

DOMAINS = ("recipes", "movies")
PARTS = ("training", "training", "training", "tuning", "held out")


@dataclass(frozen=True)
class Turn:
    text: str
    preferences: list  # Those in the text that its speaker later confirmed.

    def is_stated_in(self, sentence):
        return any(preference in sentence.casefold() for preference in self.preferences)


def _records(path, part):
    """The records of a file that belong to one of `PARTS`.

    A whole dialogue or prompt is in one part, so that a classifier is never tested on a person
    whose words it was trained on.
    """
    lines = path.read_bytes().splitlines()
    return [json.loads(line) for line in lines if PARTS[zlib.crc32(line) % len(PARTS)] == part]


def turns(folder, domain, part):
    found = []
    for dialogue in _records(folder / "laps" / f"{domain}.jsonl", part):
        confirmed = set()
        for values in dialogue["preferences"].values():
            confirmed.update(value.casefold() for value in values if value)
        for text in dialogue["said"]:
            stated = sorted(value for value in confirmed if value in text.casefold())
            found.append(Turn(text, stated))
    return found


def prompts(folder, part):
    return [record["prompt"] for record in _records(folder / "prompts" / "arena.jsonl", part)]


def own_sentences(text):
    """The sentences of a message that a run would learn from."""
    try:
        return user_sentences(text)
    except InputError:  # It looks like a transcript of other people, which teaches nothing.
        return []
