"""Cases from PrefEval (Zhao et al. 2025, CC BY-NC 4.0): a preference buried in unrelated chat, and a question."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

TUNING_TOPICS = ("education_learning_styles", "entertain_games", "shop_motors")
EXCHANGES = 20
# Cut so that a small model can read the transcript in reasonable time. Shorter filler helps the baselines.
USER_CHARACTERS, ASSISTANT_CHARACTERS = 400, 80
CASES_PER_FILLER = 10


@dataclass(frozen=True)
class Case:
    preference: str
    question: str
    options: list
    right: str
    conversation: list

    @property
    def transcript(self):
        return "\n".join(f"{turn['role'].title()}: {turn['content']}" for turn in self.conversation)


def filler_exchanges(folder: Path, *, tuning: bool) -> list[tuple[dict, dict]]:
    """Unrelated chat, cut short. Its first half is for tuning, and the rest is held out."""
    limits = {"user": USER_CHARACTERS, "assistant": ASSISTANT_CHARACTERS}
    turns = [turn for chat in json.loads((folder / "_filler_turns.json").read_text()) for turn in chat["conversation"]]
    cut = [{"role": turn["role"], "content": turn["content"][: limits[turn["role"]]]} for turn in turns]
    pairs = list(zip(cut[::2], cut[1::2], strict=True))
    return pairs[: len(pairs) // 2] if tuning else pairs[len(pairs) // 2 :]


def load(folder: Path, count: int, *, tuning: bool) -> list[Case]:
    """Three topics are for tuning; the rest is held out."""
    chance = random.Random(0)
    topics = [path for path in sorted(folder.glob("[a-z]*.json")) if (path.stem in TUNING_TOPICS) == tuning]
    chosen = chance.sample([item for path in topics for item in json.loads(path.read_text())], count)
    pairs = filler_exchanges(folder, tuning=tuning)
    cases = []
    for number, item in enumerate(chosen):
        group, place = divmod(number, CASES_PER_FILLER)
        filler = [turn for n in range(EXCHANGES) for turn in pairs[(group * EXCHANGES + n) % len(pairs)]]
        said = [{"role": "user", "content": item["preference"]}, {"role": "assistant", "content": "Understood."}]
        at = 2 * (15 - place)  # After the 15th exchange down to the 6th.
        options = item["classification_task_options"]
        shuffled = chance.sample(options, len(options))
        cases.append(Case(item["preference"], item["question"], shuffled, options[0], filler[:at] + said + filler[at:]))
    return cases
