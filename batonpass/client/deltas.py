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
    """Turns a run's drafts into `delta` and `reset` events for one follower.

    Each of those has the number of the last stored event, so that a follower can pass any event's
    number as `after`.
    """

    number: int  # Of the last stored event that the follower has had.
    resumed: bool  # The follower may have text from an earlier connection, which it must drop.
    _sent: dict[str, Draft] = field(default_factory=dict)  # By visit.
    # Visits for which the follower can have no text but what is in `_sent`.
    _in_sync: set[str] = field(default_factory=set)
    # Visits whose final text has been sent.
    _finished: set[str] = field(default_factory=set)

    def merge(
        self, plan: Plan, mask: Mask, drafts: list[Draft], events: list[Event]
    ) -> Iterator[Event]:
        """Yields the stored events, with the deltas and resets that go before and after them.

        The drafts were read before the events, so an event about a visit is newer than its draft.
        """
        for event in events:
            yield from self._before(event, plan, mask)
            self.number = event.number
            yield event
        changed = {event.details.get("visit") for event in events if event.kind != "entered"}
        outdated = changed | self._finished
        current = {draft.visit: draft for draft in drafts if draft.visit not in outdated}
        for visit in sorted(self._sent.keys() - current.keys()):
            yield self._reset(self._sent[visit])
        for draft in current.values():
            yield from self._bring_to(draft)

    def _before(self, event: Event, plan: Plan, mask: Mask) -> Iterator[Event]:
        """Yields the deltas and resets that must come before a stored event."""
        step = plan.steps.get(event.state or "")
        visit = event.details.get("visit", "")
        if event.kind == "ended":
            for unfinished in list(self._sent.values()):
                yield self._reset(unfinished)
        if not (step and step.prompting and step.prompting.stream is not None):
            return
        draft = self._sent.get(visit) or Draft("", visit, step.name, "", "")
        if event.kind == "entered":
            self._in_sync.add(visit)
            self._finished.discard(visit)
        elif event.kind in ("committed", "stopped") and "output" in event.details:
            output = event.details["output"]
            if event.kind == "stopped":
                text = output
            else:
                text = mask.text(pick(output, step.prompting.stream) or "")
            yield from self._bring_to(draft._replace(text=text))
            self._sent.pop(visit, None)
            self._in_sync.discard(visit)
            self._finished.add(visit)
        elif draft.text:
            yield self._reset(draft)
        elif event.kind in ("retrying", "falling_back"):
            text_was_withheld = step.holds_back or step.prompting.enforce
            if not text_was_withheld:
                yield self._reset(draft)

    def _bring_to(self, draft: Draft) -> Iterator[Event]:
        """Yields what the follower lacks of a draft, after a reset if its text may differ."""
        sent = self._sent.get(draft.visit) or draft._replace(text="")
        may_have_other_text = self.resumed and draft.visit not in self._in_sync
        if (
            may_have_other_text
            or sent.stream != draft.stream
            or not draft.text.startswith(sent.text)
        ):
            yield self._reset(draft)
            sent = draft._replace(text="")
        if more := draft.text[len(sent.text) :]:
            self._sent[draft.visit] = draft
            yield self._event("delta", draft, text=more)

    def _reset(self, draft: Draft) -> Event:
        self._sent.pop(draft.visit, None)
        self._in_sync.add(draft.visit)
        return self._event("reset", draft)

    def _event(self, kind: str, draft: Draft, **details: str) -> Event:
        details["visit"] = draft.visit
        return Event(
            number=self.number, kind=kind, state=draft.state, at=datetime.now(UTC), details=details
        )
