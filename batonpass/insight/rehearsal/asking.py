"""Asking one agent for one turn, and reading from the rehearsal's events how that ended."""

from dataclasses import dataclass

from batonpass.insight.rehearsal.player import Rehearsal
from batonpass.insight.rehearsal.record import TurnEnding, target_of
from batonpass.machine.engine import reviews, thread
from batonpass.protocol import events
from batonpass.protocol.visits import Visit

_PROVIDER_CAUSES = (
    "model_unavailable",
    "timeout",
    "setup",
    "rate_limited",
    "key_refused",
    "quota_exceeded",
    "bad_request",
)


@dataclass(frozen=True)
class Failure:
    cause: str
    message: str

    @property
    def is_the_providers(self) -> bool:
        """Whether the model's provider failed, which says nothing about the prompt."""
        return self.cause in _PROVIDER_CAUSES


def prepare(rehearsal: Rehearsal, visit: Visit) -> None:
    """Readies a recorded visit to be asked again.

    Its learning is skipped, since memory has what was learned at the time.
    """
    learning = visit.learning
    visit.learning = None
    if learning and learning.decision:
        reviews.carry_out(rehearsal.run, visit, learning.decision)
    elif learning:
        visit.phase = "work"
    visit.fallback = False
    visit.attempt.due = None
    thread.begin(rehearsal.run)


def belongs_to(agent: Visit, visit: Visit) -> bool:
    return agent.id in (visit.id, visit.parent)


async def ending_of(rehearsal: Rehearsal, agent: Visit) -> TurnEnding | Failure | None:
    """How an agent's turn ended, or None if it has halted or has yet to end."""
    step = rehearsal.run.step(agent)
    may_yield = step.prompting and step.prompting.yields_to
    proposal = agent.attempt.proposal
    corrected = None
    for change in rehearsal.run.changes:
        event = change.event
        if event.visit != agent.id:
            continue
        match event:
            case events.Trouble(kind="retrying", cause="requirement_broken"):
                corrected = event.message
            case events.Trouble(kind="parked"):
                return Failure(event.cause, event.message)
            case events.Degraded() if may_yield and not _has_output(rehearsal, agent):
                return Failure("model_refused", event.how)
            case events.Handed(kind="handed_off"):
                return TurnEnding(goes_to=event.to, has_output=False)
            case events.Committed():
                output = await rehearsal.blobs.load(event.output, secrets=True)
                return TurnEnding(output, target_of(step, event.route), corrected=corrected)
            case events.ReviewOpened(about="output") if proposal:
                output = await rehearsal.blobs.load(proposal.output, secrets=True)
                goes_to = target_of(step, proposal.route)
                return TurnEnding(output, goes_to, held=event.reason, corrected=corrected)
    return None


def _has_output(rehearsal: Rehearsal, agent: Visit) -> bool:
    return any(
        change.event.kind == "committed" and change.event.visit == agent.id
        for change in rehearsal.run.changes
    )
