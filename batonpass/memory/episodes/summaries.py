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

_NOTES = 3  # The latest edits and rejections that a summary tells of.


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
        """The episodes' summaries, and then the sentence about earlier runs, if there is one."""
        lines = [episode.summary for episode in self.episodes]
        if self.earlier:
            lines.append(self.earlier)
        return lines


def episode(
    row: Any, profile: Profile, present: Collection[str], *, is_forgotten: bool = False
) -> Episode:
    """An episode from its stored row.

    `present` are the texts that memory still has, of those that the run was shown. A run
    `is_forgotten` if its user has since asked us to forget everything. Nothing that they said is
    then quoted.
    """
    facts = row.facts
    at = datetime.fromtimestamp(row.at, UTC)
    decisions = [
        decision | {"note": _cleaned(decision["note"], profile)} for decision in facts["decisions"]
    ]
    parts = [f"{at:%Y-%m-%d}: {facts['pipeline']}, {facts['outcome']}."]
    may_quote_ours = _may_quote_our_words(facts, profile, present)
    if is_forgotten:
        parts.append("The user has asked us to forget what was said.")
    elif row.summary and may_quote_ours:
        parts.append(_cleaned(row.summary, profile))
    else:
        parts += _quotations(facts, profile, may_quote_ours=may_quote_ours)
    corrections = [decision for decision in decisions if decision["decision"] != "approve"]
    parts += map(_describe_correction, corrections[-_NOTES:])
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


def _cleaned(text: str, profile: Profile) -> str:
    """A text without the sentences that have a retracted value, and with sensitive ones masked."""
    kept = [part for part in sentences(text) if profile.withdrawn.text(part) == part]
    return profile.mask().text(" ".join(kept))


def _may_quote_our_words(facts: Json, profile: Profile, present: Collection[str]) -> bool:
    """Whether a run's result, replies and own summary may be shown.

    They may not if a source has been removed, or if the user has retracted something that they said
    in the run. Our words could repeat either in a form that no mask would find.
    """
    said_by_user = [text for role, text in facts.get("said", []) if role == "user"]
    if any(profile.withdrawn.text(text) != text for text in said_by_user):
        return False
    return all(source in present for source in facts["sources"])


def _quotations(facts: Json, profile: Profile, *, may_quote_ours: bool) -> list[str]:
    """The default summary: a run's messages, or else its request and result, and why it ended."""
    parts = []
    for role, text in facts.get("said", []):
        if may_quote_ours or role == "user":
            cleaned = _cleaned(text, profile)
            if cleaned:
                parts.append(f"{role.capitalize()}: {cleaned}")
    labelled = {}
    if not facts.get("said"):
        labelled["Asked for"] = facts["request"]
        if may_quote_ours:
            labelled["Result"] = facts["result"]
    # A reviewer's reason for rejecting is told with their decision.
    if facts["outcome"] != "rejected" or not facts["decisions"]:
        labelled["Reason"] = facts["reason"]
    for label, text in labelled.items():
        if cleaned := _cleaned(text, profile):
            parts.append(f"{label}: {cleaned.rstrip('.')}.")
    return parts


def _describe_correction(decision: dict[str, Json]) -> str:
    did = "edited" if decision["decision"] == "edit" else "rejected"
    if decision["note"]:
        return f"A person {did} {decision['state']}: {gist(decision['note'], 200)}"
    return f"A person {did} {decision['state']}."


def history(episodes: list[Episode], totals: Sequence[Any]) -> PastRuns:
    """The latest episodes, with a sentence about the rest. `totals` count all of a user's runs."""
    ended = [episode for episode in episodes if episode.outcome != STILL_OPEN]
    runs = Counter({(total.pipeline, total.outcome): total.runs for total in totals})
    runs -= Counter((episode.pipeline, episode.outcome) for episode in ended)
    if not runs:
        return PastRuns(episodes, "")
    corrections = sum(total.corrections for total in totals)
    corrections -= sum(episode.corrections for episode in ended)
    cost = sum(total.cost for total in totals) - sum(episode.cost for episode in ended)
    counted = ", ".join(
        f"{count:,} {pipeline} {outcome}" for (pipeline, outcome), count in runs.most_common(8)
    )
    earlier = f"Before that: {counted}. People made {corrections:,} corrections."
    if cost >= 0.005:
        earlier += f" They cost ${cost:,.2f}."
    return PastRuns(episodes, earlier)
