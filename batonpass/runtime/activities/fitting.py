"""Whether what a run holds is valid, as it is, under today's plan.

Each check raises `UnfitError`.
"""

from collections.abc import Iterable

from batonpass.errors import InputError
from batonpass.machine.codec import ALL
from batonpass.machine.compile import graph
from batonpass.machine.engine import reviews
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.outcomes import Produced
from batonpass.protocol.plan import BACK, END, INPUT, OTHERWISE, REJECTED, Plan, Shape, Step
from batonpass.protocol.threads import sides_of
from batonpass.protocol.values import Json, pick
from batonpass.protocol.visits import Visit
from batonpass.runtime.activities import values
from batonpass.runtime.activities.code import Code, CodeError
from batonpass.runtime.activities.isolation import offload
from batonpass.store.blobs import BlobStore


class UnfitError(Exception):
    """It names states and fields, and never a value."""


def same_step(then: Plan, now: Plan, name: str) -> Step:
    """Today's step of a name, if it is of the same kind and in the same place."""
    before, step = then.steps.get(name), now.steps.get(name)
    if step is None:
        raise UnfitError(f"today's pipeline has no step {name!r}")
    if before and (step.kind != before.kind or _place_of(then, name) != _place_of(now, name)):
        raise UnfitError(f"{name!r} is another kind of step today")
    return step


def _place_of(plan: Plan, name: str) -> tuple[str, bool] | None:
    parallel = plan.parent_of(name)
    return (parallel.name, parallel.each is not None) if parallel else None


def require_outputs(now: Plan, state: str, outputs: Iterable[str]) -> None:
    if missing := graph.lacking(now, state, set(outputs)):
        raise UnfitError(
            f"today's pipeline needs the output of {', '.join(missing)}, which the run lacks"
        )


async def require_valid(code: Code, blobs: BlobStore, now: Plan, root: str, stored: Json) -> None:
    """For the input, or a state's output. What today's steps read of it must be there already."""
    step = now.steps.get(root)
    shape = step.output if step else None
    if root == INPUT:
        shape = now.input
    if stored is None or shape is None:
        return
    kind = code.output_type(step) if step else code.find(shape.name)
    what = "its input" if root == INPUT else f"its value for {root!r}"
    value = await blobs.load(stored, secrets=True)
    valid = await _validated(kind, shape, value, what)
    for source in (source for reader in now.steps.values() for source in reader.needs):
        if source.root == root and source.fields and _has_changed(value, valid, source.fields):
            raise UnfitError(f"{what} does not have `{source.path}` as today's pipeline reads it")


def _has_changed(value: Json, valid: Json, fields: list[str]) -> bool:
    """An object may have gained a field, which only code that fills in its default will see."""
    was, now = pick(value, fields), pick(valid, fields)
    if isinstance(now, dict | list):
        return was is None and bool(now)
    return bool(was != now)


async def _validated(kind: object, shape: Shape, value: Json, what: str) -> Json:
    try:
        return await offload(lambda: values.validate(kind, shape, value, done=ALL, needed=set()))
    except (InputError, CodeError) as error:
        raise UnfitError(f"{what} no longer fits: {error}") from None


async def require_fit(
    code: Code, blobs: BlobStore, then: Plan, now: Plan, checkpoint: Checkpoint, at: float
) -> None:
    """For an open run that is to carry on."""
    visits = [visit for _, visit in sorted(checkpoint.active.items())]
    for visit in visits:
        _require_same_work(then, now, visit)
        _require_time_to_decide(then, now, visit, at)
        if not (visit.parent or visit.aside):
            require_outputs(now, visit.state, checkpoint.outputs)
    _require_same_effects_ahead(then, now, checkpoint)
    _require_thread(then, now, checkpoint)
    _require_past(then, now, checkpoint)
    for root, value in _values_in(checkpoint):
        await require_valid(code, blobs, now, root, value)
    for visit in visits:
        await _require_arguments(code, blobs, now.steps[visit.state], visit)


def _require_same_work(then: Plan, now: Plan, visit: Visit) -> None:
    before, step = then.steps[visit.state], same_step(then, now, visit.state)
    if step.branches != before.branches or step.each != before.each:
        raise UnfitError(f"{step.name!r} has other branches today")
    # No call begins until its MCP servers have listed their tools.
    if step.calling and not then.unlisted and _callee_of(step) != _callee_of(before):
        raise UnfitError(f"{step.name!r} has a call open, and makes another kind of call today")
    if visit.waiting and not _lets_calls_wait(now, step):
        raise UnfitError(f"{step.name!r} has a waiting call, and today's chat lets none wait")
    if step.kind == "agent" and (target := visit.agent.hands_to):
        same_step(then, now, target)
    proposals = _proposals_of(visit)
    is_judged = any(proposal.unjudged for proposal in proposals)
    if (visit.learning or is_judged) and not _learns_alike(before, step):
        raise UnfitError(
            f"{step.name!r} is learning or being checked, in a way that it does not today"
        )
    if proposals and not _routes_alike(before, step, proposals):
        raise UnfitError(
            f"{step.name!r} has an output waiting, and chooses its route in another way today"
        )


def _callee_of(step: Step) -> Json:
    """All that the ledger, and an approval, take a call to be."""
    assert step.calling is not None
    return step.calling.model_dump(include={"activity", "callee", "effect", "bind", "once"})


def _lets_calls_wait(plan: Plan, tool: Step) -> bool:
    prompting = plan.steps[tool.name.partition(".")[0]].prompting
    return bool(prompting and prompting.withdraws)


def _proposals_of(visit: Visit) -> list[Produced]:
    held = visit.learning.decision if visit.learning else None
    found = [visit.attempt.proposal, *([held.proposal, held.edit] if held else [])]
    return [proposal for proposal in found if proposal]


def _learns_alike(before: Step, step: Step) -> bool:
    return bool(before.conduct and step.conduct and before.conduct.learns == step.conduct.learns)


def _routes_alike(before: Step, step: Step, proposals: list[Produced]) -> bool:
    """A proposal has chosen its route already."""
    then, now = before.then, step.then
    if (then.field, then.function) != (now.field, now.function):
        return False
    if (
        any(proposal.route is None for proposal in proposals)
        and not now.edges.keys() <= then.edges.keys()
    ):
        return False
    return all((proposal.route or OTHERWISE) in now.edges for proposal in proposals)


def _require_time_to_decide(then: Plan, now: Plan, visit: Visit, at: float) -> None:
    if visit.review is None:
        return
    was, deadline = (
        reviews.gate_of(plan.steps[visit.state], visit.review.kind).deadline for plan in (then, now)
    )
    if deadline and deadline != was and visit.review.opened + deadline <= at:
        raise UnfitError(f"its open review of {visit.state!r} is past today's deadline")


def _require_same_effects_ahead(then: Plan, now: Plan, checkpoint: Checkpoint) -> None:
    """States may have changed places, so that an effect has moved from behind the run to ahead of
    it, or back.
    """
    states = {
        visit.state for visit in checkpoint.active.values() if not (visit.parent or visit.aside)
    }
    entered = (state for state in graph.states_of(then) if state.name in checkpoint.visits)
    behind = _effects(step for state in entered for step in graph.family(then, state))
    was_ahead, is_ahead = _effects(graph.ahead(then, states)), _effects(graph.ahead(now, states))
    if repeated := sorted((behind & is_ahead) - was_ahead):
        raise UnfitError(
            f"it is past {repeated[0]!r}, which has an effect, and would come to it again"
        )
    if skipped := sorted((was_ahead - behind - is_ahead) & _effects(now.steps.values())):
        raise UnfitError(
            f"it has yet to come to {skipped[0]!r}, which has an effect, and would now miss it"
        )


def _effects(steps: Iterable[Step]) -> set[str]:
    return {
        step.calling.activity for step in steps if step.calling and step.calling.effect != "none"
    }


def _require_thread(then: Plan, now: Plan, checkpoint: Checkpoint) -> None:
    """Agents must still be told all that has been said, and the user must be shown no more."""
    was, sides = sides_of(then), sides_of(now)
    for used, named in ((was.user, sides.user), (was.assistant, sides.assistant)):
        for source in used:
            is_named = any(
                (other.root, other.fields) == (source.root, source.fields) for other in named
            )
            if not is_named and (source.root == INPUT or source.root in checkpoint.visits):
                raise UnfitError(
                    f"its thread has messages from `{source.path}`, and today's does not"
                )
    for source in (*sides.user, *sides.assistant):
        is_new = all(source.root != other.root for other in (*was.user, *was.assistant))
        is_on_record = source.root in then.remembered or then.audience is None
        if is_new and is_on_record and source.root in checkpoint.outputs:
            raise UnfitError(
                f"today's thread would show what {source.root!r} wrote when it was no part of it"
            )
    goes_back = any(arrow.target == BACK for arrow in graph.declared_arrows(now))
    may_be_woken = checkpoint.thread.wake or any(
        visit.aside for visit in checkpoint.active.values()
    )
    for state in (
        checkpoint.thread.holder if goes_back or may_be_woken else None,
        checkpoint.thread.detour,
    ):
        if state not in (None, END, REJECTED):
            same_step(then, now, str(state))
    for wait in (wait for message in checkpoint.inbox for wait in message.fits):
        if same_step(then, now, wait).output is None:
            raise UnfitError(f"it has an unread message, and {wait!r} takes none today")


def _require_past(then: Plan, now: Plan, checkpoint: Checkpoint) -> None:
    """A run keeps only as much of its past as its plan asks for."""
    left = set(checkpoint.visits) - {visit.state for visit in checkpoint.active.values()} | set(
        checkpoint.outputs
    )
    kept = set(then.remembered)
    if then.audience is not None:  # From format 3 on, a thread is kept whole.
        kept |= {source.root for source in (*sides_of(then).user, *sides_of(then).assistant)}
    if lost := sorted((now.remembered - kept) & (left | {INPUT})):
        raise UnfitError(
            f"today's pipeline reads the earlier values of {lost[0]!r}, which the run has not kept"
        )
    may_have_called = any(
        step.calling
        for state in graph.states_of(then)
        if state.name in left
        for step in graph.family(then, state)
    )
    if now.reads_calls and may_have_called and not then.remembers_calls:
        raise UnfitError("today's pipeline reads `calls`, which the run has not kept")


def _values_in(checkpoint: Checkpoint) -> list[tuple[str, Json]]:
    found = [
        (INPUT, checkpoint.input),
        *((state, output.value) for state, output in checkpoint.outputs.items()),
    ]
    for visit in checkpoint.active.values():
        found += [(visit.state, proposal.output) for proposal in _proposals_of(visit)]
        if visit.given:
            found.append((visit.state, visit.given.value))
    for message in checkpoint.inbox:
        found += [(wait, message.variants.get(wait, message.value)) for wait in message.fits]
    return found


async def _require_arguments(code: Code, blobs: BlobStore, step: Step, visit: Visit) -> None:
    """An approval covers only the arguments that were shown, so not even a default may be added."""
    if step.calling is None or visit.call.arguments is None:
        return
    arguments = await blobs.load(visit.call.arguments, secrets=True)
    what = f"its call to {step.name!r}"
    shape = Shape(json_schema=step.calling.parameters)
    if await _validated(code.parameters(step.calling), shape, arguments, what) != arguments:
        raise UnfitError(f"{what} would be made with other arguments today")
