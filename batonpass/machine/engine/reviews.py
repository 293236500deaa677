"""Questions put to people: when one opens, which decisions it takes, and what each of them does."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from batonpass.errors import RefusedError
from batonpass.machine.engine import answers, past, questions, rechecks, staff, transitions, turns
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.outcomes import Produced, failed
from batonpass.protocol.plan import AGAIN, REJECTED, ReviewRule, Step
from batonpass.protocol.values import MAX_NAME, Json, clip, explain, why_unstorable
from batonpass.protocol.visits import (
    Extraction,
    Given,
    HeldDecision,
    Learning,
    OpenReview,
    Question,
    Settlement,
    Verdict,
    Visit,
)

MAX_NOTE = 10_000
DEADLINE = "deadline"
# Among a refused edit's fields, the key for the requirements that it breaks.
BROKEN = "$requirements"
_PAST_TENSE = {"approve": "approved", "edit": "edited", "reject": "rejected"}


class Decision(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, str_strip_whitespace=True)

    decision: Verdict
    by: str = Field(min_length=1, max_length=MAX_NAME)
    id: str | None = Field(None, max_length=MAX_NAME)
    output: Json = None
    note: str | None = Field(None, max_length=MAX_NOTE)
    # Refuse an edit that breaks a requirement, and do not open another review for it.
    strict: bool = False

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.decision == "edit" and "output" not in self.model_fields_set:
            raise ValueError("`edit` needs `output`")
        if self.decision != "edit" and self.output is not None:
            raise ValueError(f"`{self.decision}` takes no `output`; use `edit`")
        if self.decision == "reject" and not self.note:
            raise ValueError("`reject` needs a `note` that says why")
        return self


def one_object(payloads: tuple[Json, ...]) -> dict[str, Json]:
    """The single JSON object that a workflow, a signal or an update must be sent."""
    if len(payloads) != 1 or not isinstance(payloads[0], dict):
        got = type(payloads[0]).__name__ if len(payloads) == 1 else f"{len(payloads)} payloads"
        raise RefusedError(f"expected one JSON object, got {got}")
    if problem := why_unstorable(payloads[0]):
        raise RefusedError(problem)
    return payloads[0]


def read_decision(payloads: tuple[Json, ...]) -> Decision:
    try:
        return Decision.model_validate(one_object(payloads))
    except ValidationError as error:
        raise RefusedError(explain(error)) from None


def doubts(step: Step, visit: Visit, produced: Produced) -> list[str]:
    """The reasons for a person to see this output.

    A stand-in has no confidence, so it counts as doubt.
    """
    if visit.given and not visit.given.stand_in:
        return list(produced.violations)
    reasons = [*produced.violations, *produced.doubts]
    gate = step.review
    if gate and gate.always:
        reasons.append("This step is always reviewed.")
    if step.reviews_after_rejection and visit.was_rejected:
        reasons.append("A person rejected the attempt before this one.")
    if gate is None:
        return reasons
    if gate.below is not None:
        if produced.confidence is None:
            reasons.append("The model gave no usable confidence.")
        elif produced.confidence < gate.below:
            reasons.append(f"Confidence {produced.confidence:g} is below {gate.below:g}.")
    if gate.max_error is not None and visit.given:
        reasons.append("It is a stand-in, of which the gate knows nothing.")
    if produced.gate_decision and produced.gate_decision.reason:
        reasons.append(produced.gate_decision.reason)
    return reasons


def rule_for(step: Step, kind: Question) -> ReviewRule:
    """The rule for one kind of question about a step.

    A question that the author declared no `Review` for goes to the step's own reviewers, and never
    times out.
    """
    declared = {"output": step.review, "action": step.approve, "thread": step.review}.get(kind)
    if declared:
        return declared
    # With no `approve`, a call is held only for a target that has no known origin. No group is
    # named, so the question goes to the run's audience.
    if kind == "action":
        return ReviewRule(rejected=AGAIN if step.kind == "tool" else REJECTED)
    usual = step.approve or step.review or ReviewRule()
    can_redo = step.kind == "tool" or (kind == "output" and not _has_one_output(step))
    if usual.rejected == AGAIN and not can_redo:
        return ReviewRule(to=usual.to, rejected=REJECTED)
    return ReviewRule(to=usual.to, rejected=usual.rejected)


def _has_one_output(step: Step) -> bool:
    """Whether a step is a checked Task that cannot run again.

    Sent back after a rejection, it could only offer the same output. Older plans do send it back.
    """
    return bool(step.calling and step.calling.conduct and step.calling.effect == "unrepeatable")


def open_review(
    run: Run,
    visit: Visit,
    kind: Question,
    output: Json,
    reason: str,
    confidence: float | None = None,
    **details: Json,
) -> None:
    rule = rule_for(run.step(visit), kind)
    questions.ask(run, visit, kind, rule, output, reason, confidence, **details)


def review_output(run: Run, visit: Visit, produced: Produced) -> None:
    visit.attempt.proposal = produced
    gate_decision = produced.gate_decision
    reasons = doubts(run.step(visit), visit, produced)
    # A review is forced if the output would get one whatever the gate said.
    forced = gate_decision is None or reasons != [gate_decision.reason]
    if gate_decision and forced:
        gate_decision.chance = 1
    details = {
        "briefing": produced.briefing and produced.briefing.data(),
        "case": produced.case,
        "forced": forced,
    }
    open_review(
        run, visit, "output", produced.output, " ".join(reasons), produced.confidence, **details
    )


def addressed(run: Run, id: str | None) -> Visit:
    """The visit whose open review a decision is for."""
    waiting = {visit.review.id: visit for visit in run.visits("review") if visit.review}
    if id in waiting:
        return waiting[id]
    for closed, how in run.checkpoint.decided:
        if closed == id:
            raise RefusedError(f"review {id} was already {how}")
    if not waiting:
        raise RefusedError("no review is waiting")
    decidable = [visit for visit in waiting.values() if visit is not run.hold]
    if id is None and run.checkpoint.reviews_opened == 1 and decidable:
        return decidable[0]
    if id is None:
        problem = "`id` is needed after a run's first review"
    else:
        problem = f"no review has the id {id!r}"
    raise RefusedError(f"{problem}; waiting: {clip(', '.join(waiting), 500)}")


def decide(
    run: Run,
    visit: Visit,
    decision: Decision,
    edit: Produced | None = None,
    *,
    timed_out: bool = False,
) -> None:
    """Applies a decision to a visit's open review.

    `edit` is the decision's output, already validated.
    """
    review = visit.review
    assert review is not None
    step = run.step(visit)
    proposal = visit.attempt.proposal
    if review.kind == "thread":
        _end_hold(run, visit, decision, timed_out=timed_out)
        return
    decided = events.Decided(
        review=review.id,
        decision=decision.decision,
        by=decision.by,
        note=decision.note,
        edit=edit.output if edit else None,
        timed_out=timed_out,
        case=proposal.case if proposal else None,
        overrides=proposal.violations if proposal and decision.decision == "approve" else [],
    )
    run.record(decided, visit)
    if decision.decision != "reject" and not timed_out:
        past.add_signoff(run, visit, review, decision.by, edit)
    questions.close_review(run, visit, f"{_PAST_TENSE[decision.decision]} by {decision.by}")
    held = HeldDecision(
        review=review,
        decision=decision.decision,
        by=decision.by,
        note=decision.note,
        edit=edit,
        proposal=proposal,
    )
    learns = step.conduct and step.conduct.grant.writes and (step.review or ReviewRule()).learn
    if learns and decision.note and not timed_out:
        transitions.restart(run, visit, "learn")
        note = Extraction(source=f"review {review.id}", note=decision.note)
        visit.learning = Learning(extractions=[note], decision=held)
    else:
        carry_out(run, visit, held)


def check_fits(visit: Visit, decision: Decision) -> None:
    """Refuses a decision that the visit's kind of review does not take."""
    if visit.review and visit.review.kind == "thread" and decision.decision != "approve":
        raise RefusedError(
            "this is a thread that staff hold. Answer it with `say`, and approve to hand it back"
        )


def _end_hold(run: Run, visit: Visit, decision: Decision, *, timed_out: bool) -> None:
    gives_up = decision.decision == "reject" and timed_out
    target = rule_for(run.step(visit), "thread").rejected
    note = "No person answered the user in time."
    if gives_up and not visit.aside:
        transitions.divert(run, visit, target, note)
        return
    staff.hand_back(run, decision.by)
    if gives_up:
        turns.detour(run, target, note)


def carry_out(run: Run, visit: Visit, held: HeldDecision) -> None:
    """Does what a decision says. Its note has been learned from by now, if it is to be."""
    review = held.review
    edit = held.edit
    proposal = held.proposal
    if run.step(visit).kind == "tool" and held.decision != "approve":
        answers.record_of(run, visit).overruled = True
    if edit and proposal:
        edit.model = proposal.model
        edit.briefing = proposal.briefing
        edit.sensitive = proposal.sensitive
    if held.decision == "reject":
        _reject(run, visit, review, held.note or "")
    elif edit and review.kind in ("output", "failure"):
        if review.kind == "failure":
            run.checkpoint.degraded[visit.state] = f"failed, and {held.by} gave its output"
        visit.given = Given()
        if edit.violations:  # Only a person who has been shown a violation may override it.
            review_output(run, visit, edit)
        else:
            transitions.commit(run, visit, edit)
    elif review.kind == "output":
        assert proposal is not None
        transitions.commit(run, visit, proposal)
    else:
        transitions.restart(run, visit)
        if review.kind == "failure":
            visit.fallback = False
        elif review.kind == "action":
            _allow_action(run.step(visit), visit, review, edit)
        else:
            _settle_effect(run.step(visit), visit, review, edit)


def _allow_action(step: Step, visit: Visit, review: OpenReview, edit: Produced | None) -> None:
    """Lets an approved or edited call be made.

    A call inside a Task needs no flag: its targets are known by the time the Task makes it again.
    """
    if visit.call.inner:
        _allow_another_start(step, visit, review)
    else:
        visit.call.approved = True
    if visit.waiting:
        visit.phase = "queued"
    if edit:
        visit.call.arguments = edit.output


def _settle_effect(step: Step, visit: Visit, review: OpenReview, edit: Produced | None) -> None:
    """Applies a decision about an effect that may or may not have happened.

    An approval says to run the effect. An edit says that it has happened, and gives its result.
    """
    call = visit.call
    given = Given(value=edit.output) if edit else None
    if call.inner is None:
        call.override = review.id
        visit.given = given
        return
    call.settled[call.inner] = Settlement(review=review.id, given=given)
    _allow_another_start(step, visit, review)


def _allow_another_start(step: Step, visit: Visit, review: OpenReview) -> None:
    """Lets an unrepeatable Task run again, which it must to reach an effect inside it."""
    if step.calling and step.calling.effect == "unrepeatable":
        visit.call.override = review.id


def _reject(run: Run, visit: Visit, review: OpenReview, note: str) -> None:
    step = run.step(visit)
    target = rule_for(step, review.kind).rejected
    if review.kind == "output":
        rechecks.remember(run, visit, target)
    message = f"A person rejected {visit.state!r}: {note}"
    if target != AGAIN and visit.waiting:
        turns.detour(run, target, message)
        answers.answer(run, visit, error=_rejected_call(run, note))
    elif target != AGAIN:
        transitions.divert(run, visit, target, message)
    elif step.kind == "tool":
        answers.answer(run, visit, error=_rejected_call(run, note))
    else:
        transitions.restart(run, visit)
        transitions.add_note(visit, note)
        visit.rejected = review.output
        visit.given = None
        visit.was_rejected = True
        if _runs_again(step, visit):
            transitions.next_round(visit)


def _rejected_call(run: Run, note: str) -> str:
    """What an agent is told about a rejected call.

    The wording is part of an entry's id, so older formats keep theirs.
    """
    label = "Their note"
    if run.format.keeps_threads:
        label = "Their note, which is internal and not for the user"
    return f"A person rejected this call; do not make it again. {label}: {note}"


def _runs_again(step: Step, visit: Visit) -> bool:
    """Whether a rejected Task may be run again.

    Before format 3, only one that wraps an agent was.
    """
    if step.calling is None:
        return False
    if visit.serial:
        return step.calling.effect != "unrepeatable"
    return step.conduct is not None and step.calling.effect == "idempotent"


def timers_of(run: Run, visit: Visit) -> dict[str, float]:
    """When an open review's reminder, escalation and deadline are due, for those still to come."""
    review = visit.review
    assert review is not None
    gate = rule_for(run.step(visit), review.kind)
    is_awaited = review.kind != "thread" or staff.is_awaited(run, visit)
    due = {}
    if gate.remind and is_awaited and not review.reminded:
        due["remind"] = review.opened + gate.remind
    if gate.escalate and is_awaited and not review.escalated:
        due["escalate"] = review.opened + gate.escalate
    if gate.deadline:
        due[DEADLINE] = review.opened + gate.deadline
    return due


def fire_timer(run: Run, visit: Visit, timer: str) -> None:
    """Fires one of the timers that `timers_of` names."""
    review = visit.review
    assert review is not None
    gate = rule_for(run.step(visit), review.kind)
    if timer == "remind":
        review.reminded = True
        event = events.ReviewChanged(kind="review_reminded", review=review.id, to=review.to)
        run.record(event, visit)
    elif timer == "escalate":
        review.escalated = True
        review.to = run.group(gate.escalate_to)
        event = events.ReviewChanged(kind="review_escalated", review=review.id, to=review.to)
        run.record(event, visit)
    else:
        _pass_deadline(run, visit, review, gate)


def _pass_deadline(run: Run, visit: Visit, review: OpenReview, gate: ReviewRule) -> None:
    if review.kind == "thread" and not staff.is_awaited(run, visit):
        # Staff had the last word, and have gone.
        staff.hand_back(run, DEADLINE)
        return
    cannot_approve = gate.on_deadline == "approve" and _needs_person(run.step(visit), visit)
    if gate.on_deadline == "park" or cannot_approve:
        questions.call_off(run, visit, "closed by its deadline")
        failure = failed("review_deadline", f"Nobody decided review {review.id} in time.")
        transitions.park(run, visit, failure)
    else:
        note = "Nobody decided before the deadline."
        decision = Decision(decision=gate.on_deadline, by=DEADLINE, note=note)
        decide(run, visit, decision, timed_out=True)


def is_held(visit: Visit) -> bool:
    """Whether a guard objects to what is under review, so that an approval would override it."""
    proposal = visit.attempt.proposal
    kind = visit.review.kind if visit.review else None
    if kind == "action":
        return bool(visit.tracing and visit.tracing.has_unknown)
    return bool(kind == "output" and proposal and proposal.violations)


def _needs_person(step: Step, visit: Visit) -> bool:
    """Whether only a person may approve what is under review, and no deadline."""
    proposal = visit.attempt.proposal
    if is_held(visit):
        return True
    if visit.waiting:
        return visit.waiting.warned_of is not None
    if proposal is None:
        return False
    is_recheck = step.recheck and visit.was_rejected
    return bool(proposal.violations or proposal.needs_person or is_recheck)
