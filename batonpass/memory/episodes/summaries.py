"""Episodes as they are read.

A summary is put together each time, so it can leave out what has since gone.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from batonpass.memory.beliefs.profiles import Profile
from batonpass.memory.words import sentences
from batonpass.protocol.values import Json, gist
from batonpass.store.episodes import STILL_OPEN

_NOTES = 3


@dataclass(frozen=True)
class Episode:
    run: str
    user: str
    pipeline: str
    outcome: str
    at: datetime
    summary: str
    decisions: list[dict[str, Json]]
    corrections: int
    cost: float


@dataclass(frozen=True)
class PastRuns:
    episodes: list[Episode]
    """Newest first."""
    earlier: str
    """All the runs before those, rolled up into a sentence."""

    @property
    def lines(self) -> list[str]:
        return [episode.summary for episode in self.episodes] + [self.earlier] * bool(self.earlier)


def episode(
    row: Any, profile: Profile, present: Collection[str], *, is_forgotten: bool = False
) -> Episode:
    """`present` are the texts that memory still has, of those that the run was shown.

    A run `is_forgotten` if its user has since asked us to forget everything. Nothing that they said
    is then quoted.
    """
    facts, at = row.facts, datetime.fromtimestamp(row.at, UTC)

    def cleaned(text: str) -> str:
        kept = [part for part in sentences(text) if profile.withdrawn.text(part) == part]
        return profile.mask().text(" ".join(kept))

    decisions = [decision | {"note": cleaned(decision["note"])} for decision in facts["decisions"]]
    parts = [f"{at:%Y-%m-%d}: {facts['pipeline']}, {facts['outcome']}."]
    sound = all(source in present for source in facts["sources"])
    asked = [text for role, text in facts.get("said", []) if role == "user"]
    if any(profile.withdrawn.text(text) != text for text in asked):
        sound = False  # Our replies may repeat it in other words.
    if is_forgotten:
        parts.append("The user has asked us to forget what was said.")
    elif row.summary and sound:
        parts.append(cleaned(row.summary))
    else:
        told = (
            {}
            if facts.get("said")
            else {"Asked for": facts["request"], "Result": facts["result"] * sound}
        )
        told |= (
            {"Reason": facts["reason"]} if facts["outcome"] != "rejected" or not decisions else {}
        )
        for role, text in facts.get("said", []):
            if (sound or role == "user") and (said := cleaned(text)):
                parts.append(f"{role.capitalize()}: {said}")
        parts += [
            f"{label}: {said.rstrip('.')}."
            for label, text in told.items()
            if (said := cleaned(text))
        ]
    for decision in [decision for decision in decisions if decision["decision"] != "approve"][
        -_NOTES:
    ]:
        did = "edited" if decision["decision"] == "edit" else "rejected"
        parts.append(
            f"A person {did} {decision['state']}{': ' + gist(decision['note'], 200) if decision['note'] else '.'}"
        )
    return Episode(
        run=row.run,
        user=row.user_id,
        pipeline=facts["pipeline"],
        outcome=facts["outcome"],
        at=at,
        summary=" ".join(filter(None, parts)),
        decisions=decisions,
        corrections=facts["corrections"],
        cost=facts["cost"],
    )


def history(episodes: list[Episode], totals: Sequence[Any]) -> PastRuns:
    ended = [episode for episode in episodes if episode.outcome != STILL_OPEN]
    runs = Counter({(total.pipeline, total.outcome): total.runs for total in totals})
    runs -= Counter((episode.pipeline, episode.outcome) for episode in ended)
    if not runs:
        return PastRuns(episodes, "")
    corrections = sum(total.corrections for total in totals) - sum(
        episode.corrections for episode in ended
    )
    cost = sum(total.cost for total in totals) - sum(episode.cost for episode in ended)
    counted = ", ".join(
        f"{count:,} {pipeline} {outcome}" for (pipeline, outcome), count in runs.most_common(8)
    )
    spent = f" They cost ${cost:,.2f}." if cost >= 0.005 else ""
    return PastRuns(
        episodes, f"Before that: {counted}. People made {corrections:,} corrections.{spent}"
    )
