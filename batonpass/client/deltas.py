"""What one follower is to be sent of a run's streamed text, given what it has had."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from batonpass.memory.beliefs.masking import Mask
from batonpass.protocol.plan import Plan
from batonpass.protocol.values import pick
from batonpass.store.drafts import Draft
from batonpass.store.records import Event


@dataclass
class Deltas:
    """A delta or a reset has the number of the last stored event, so that `after` works with any
    event's number.
    """

    number: int
    resumed: bool  # It may have had text before, which it must drop.
    _sent: dict[str, Draft] = field(default_factory=dict)
    # Visits of which it can have had nothing that we do not know of.
    _fresh: set[str] = field(default_factory=set)
    _over: set[str] = field(default_factory=set)

    def merge(
        self, plan: Plan, mask: Mask, drafts: list[Draft], events: list[Event]
    ) -> Iterator[Event]:
        """The drafts were read before the events, so an event about the same visit is the later
        news.
        """
        for event in events:
            yield from self._before(event, plan, mask)
            self.number = event.number
            yield event
        changed = {event.details.get("visit") for event in events if event.kind != "entered"}
        current = {
            draft.visit: draft for draft in drafts if draft.visit not in changed | self._over
        }
        for visit in sorted(self._sent.keys() - current.keys()):
            yield self._reset(self._sent[visit])
        for draft in current.values():
            yield from self._bring_to(draft)

    def _before(self, event: Event, plan: Plan, mask: Mask) -> Iterator[Event]:
        step, visit = plan.steps.get(event.state or ""), event.details.get("visit", "")
        if event.kind == "ended":
            yield from map(self._reset, list(self._sent.values()))
        if not (step and step.prompting and step.prompting.stream is not None):
            return
        draft = self._sent.get(visit) or Draft("", visit, step.name, "", "")
        if event.kind == "entered":
            self._fresh.add(visit)
            self._over.discard(visit)
        elif event.kind in ("committed", "stopped") and "output" in event.details:
            output = event.details["output"]
            text = (
                output
                if event.kind == "stopped"
                else mask.text(pick(output, step.prompting.stream) or "")
            )
            yield from self._bring_to(draft._replace(text=text))
            self._sent.pop(visit, None)
            self._fresh.discard(visit)
            self._over.add(visit)
        elif draft.text or (
            event.kind in ("retrying", "falling_back")
            and not (step.holds_back or step.prompting.enforce)
        ):
            yield self._reset(draft)

    def _bring_to(self, draft: Draft) -> Iterator[Event]:
        sent = self._sent.get(draft.visit) or draft._replace(text="")
        unknown = self.resumed and draft.visit not in self._fresh
        if unknown or sent.stream != draft.stream or not draft.text.startswith(sent.text):
            yield self._reset(draft)
            sent = draft._replace(text="")
        if more := draft.text[len(sent.text) :]:
            self._sent[draft.visit] = draft
            yield self._event("delta", draft, text=more)

    def _reset(self, draft: Draft) -> Event:
        self._sent.pop(draft.visit, None)
        self._fresh.add(draft.visit)
        return self._event("reset", draft)

    def _event(self, kind: str, draft: Draft, **details: str) -> Event:
        details["visit"] = draft.visit
        return Event(
            number=self.number, kind=kind, state=draft.state, at=datetime.now(UTC), details=details
        )
