"""Whether what a run holds is valid, as it is, under today's plan.

`old` is the plan that the run recorded, and `new` is today's. Each check raises `UnfitError`.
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
    """Why a run does not fit today's plan. The message names states and fields, never a value."""


def same_step(old: Plan, new: Plan, name: str) -> Step:
    """Today's step of a name, if it is of the same kind and in the same place."""
    before = old.steps.get(name)
    step = new.steps.get(name)
    if step is None:
        raise UnfitError(f"today's pipeline has no step {name!r}")
    if before and (step.kind != before.kind or _place_of(old, name) != _place_of(new, name)):
        raise UnfitError(f"{name!r} is another kind of step today")
    return step


def _place_of(plan: Plan, name: str) -> tuple[str, bool] | None:
    parallel = plan.parent_of(name)
    return (parallel.name, parallel.each is not None) if parallel else None


def require_outputs(new: Plan, state: str, outputs: Iterable[str]) -> None:
    if missing := graph.lacking(new, state, set(outputs)):
        raise UnfitError(
            f"today's pipeline needs the output of {', '.join(missing)}, which the run lacks"
        )


async def require_valid(code: Code, blobs: BlobStore, new: Plan, root: str, stored: Json) -> None:
    """Checks the input, or a state's output, against today's type.

    The fields that today's steps read must be in the stored value already.
    """
    step = new.steps.get(root)
    shape = step.output if step else None
    if root == INPUT:
        shape = new.input
    if stored is None or shape is None:
        return
    kind = code.output_type(step) if step else code.find(shape.name)
    what = "its input" if root == INPUT else f"its value for {root!r}"
    value = await blobs.load(stored, secrets=True)
    valid = await _validated(kind, shape, value, what)
    for reader in new.steps.values():
        for source in reader.needs:
            if source.root == root and source.fields and _has_changed(value, valid, source.fields):
                raise UnfitError(
                    f"{what} does not have `{source.path}` as today's pipeline reads it"
                )


def _has_changed(value: Json, valid: Json, fields: list[str]) -> bool:
    """Whether validating a stored value changed the part of it at `fields`.

    An object or a list counts only if it was missing. It may have gained a field, but only code
    that fills in that field's default will see it.
    """
    stored = pick(value, fields)
    validated = pick(valid, fields)
    if isinstance(validated, dict | list):
        return stored is None and bool(validated)
    return bool(stored != validated)


async def _validated(kind: object, shape: Shape, value: Json, what: str) -> Json:
    try:
        return await offload(lambda: values.validate(kind, shape, value, done=ALL, needed=set()))
    except (InputError, CodeError) as error:
        raise UnfitError(f"{what} no longer fits: {error}") from None


async def require_fit(
    code: Code, blobs: BlobStore, old: Plan, new: Plan, checkpoint: Checkpoint, at: float
) -> None:
    """Checks that an open run can carry on from its checkpoint under the new plan."""
    visits = [visit for _, visit in sorted(checkpoint.active.items())]
    for visit in visits:
        _require_same_work(old, new, visit)
        _require_time_to_decide(old, new, visit, at)
        if not (visit.parent or visit.aside):
            require_outputs(new, visit.state, checkpoint.outputs)
    _require_same_effects_ahead(old, new, checkpoint)
    _require_same_messages(old, new, checkpoint)
    _require_thread_states(old, new, checkpoint)
    _require_past(old, new, checkpoint)
    for root, value in _values_in(checkpoint):
        await require_valid(code, blobs, new, root, value)
    for visit in visits:
        await _require_arguments(code, blobs, new.steps[visit.state], visit)


def _require_same_work(old: Plan, new: Plan, visit: Visit) -> None:
    before = old.steps[visit.state]
    step = same_step(old, new, visit.state)
    if step.branches != before.branches or step.each != before.each:
        raise UnfitError(f"{step.name!r} has other branches today")
    # No call has begun while the run's MCP servers have yet to list their tools.
    if step.calling and not old.unlisted and _callee_of(step) != _callee_of(before):
        raise UnfitError(f"{step.name!r} has a call open, and makes another kind of call today")
    if visit.waiting and not _lets_calls_wait(new, step):
        raise UnfitError(f"{step.name!r} has a waiting call, and today's chat lets none wait")
    if step.kind == "agent" and visit.agent.hands_to:
        same_step(old, new, visit.agent.hands_to)
    proposals = _proposals_of(visit)
    awaits_judge = any(proposal.unjudged for proposal in proposals)
    if (visit.learning or awaits_judge) and not _learns_alike(before, step):
        raise UnfitError(
            f"{step.name!r} is learning or being checked, in a way that it does not today"
        )
    if proposals and not _routes_alike(before, step, proposals):
        raise UnfitError(
            f"{step.name!r} has an output waiting, and chooses its route in another way today"
        )


def _callee_of(step: Step) -> Json:
    """The parts of a step by which the ledger, and an approval, identify its call."""
    assert step.calling is not None
    return step.calling.model_dump(include={"activity", "callee", "effect", "bind", "once"})


def _lets_calls_wait(plan: Plan, tool: Step) -> bool:
    prompting = plan.steps[tool.name.partition(".")[0]].prompting
    return bool(prompting and prompting.withdraws)


def _proposals_of(visit: Visit) -> list[Produced]:
    held = visit.learning.decision if visit.learning else None
    found = [visit.attempt.proposal]
    if held:
        found += [held.proposal, held.edit]
    return [proposal for proposal in found if proposal]


def _learns_alike(before: Step, step: Step) -> bool:
    return bool(before.conduct and step.conduct and before.conduct.learns == step.conduct.learns)


def _routes_alike(before: Step, step: Step, proposals: list[Produced]) -> bool:
    """Whether today's step would route each proposal as the proposal has already chosen."""
    old, new = before.then, step.then
    if (old.field, old.function) != (new.field, new.function):
        return False
    any_takes_otherwise = any(proposal.route is None for proposal in proposals)
    has_new_edges = not new.edges.keys() <= old.edges.keys()
    if any_takes_otherwise and has_new_edges:
        return False
    return all((proposal.route or OTHERWISE) in new.edges for proposal in proposals)


def _require_time_to_decide(old: Plan, new: Plan, visit: Visit, at: float) -> None:
    if visit.review is None:
        return
    old_deadline = reviews.rule_for(old.steps[visit.state], visit.review.kind).deadline
    deadline = reviews.rule_for(new.steps[visit.state], visit.review.kind).deadline
    if deadline and deadline != old_deadline and visit.review.opened + deadline <= at:
        raise UnfitError(f"its open review of {visit.state!r} is past today's deadline")


def _require_same_effects_ahead(old: Plan, new: Plan, checkpoint: Checkpoint) -> None:
    """Checks that the new plan would neither repeat nor skip an effect.

    States may have changed places, so that an effect has moved from behind the run to ahead of it,
    or the other way.
    """
    states = {
        visit.state for visit in checkpoint.active.values() if not (visit.parent or visit.aside)
    }
    entered = (state for state in graph.states_of(old) if state.name in checkpoint.visits)
    behind = _effects(step for state in entered for step in graph.family(old, state))
    was_ahead = _effects(graph.ahead(old, states))
    is_ahead = _effects(graph.ahead(new, states))
    if repeated := sorted((behind & is_ahead) - was_ahead):
        raise UnfitError(
            f"it is past {repeated[0]!r}, which has an effect, and would come to it again"
        )
    if skipped := sorted((was_ahead - behind - is_ahead) & _effects(new.steps.values())):
        raise UnfitError(
            f"it has yet to come to {skipped[0]!r}, which has an effect, and would now miss it"
        )


def _effects(steps: Iterable[Step]) -> set[str]:
    return {
        step.calling.activity for step in steps if step.calling and step.calling.effect != "none"
    }


def _require_same_messages(old: Plan, new: Plan, checkpoint: Checkpoint) -> None:
    """Checks that agents are still told all that was said, and that the user is shown no more."""
    was, sides = sides_of(old), sides_of(new)
    for old_sources, new_sources in ((was.user, sides.user), (was.assistant, sides.assistant)):
        still_named = [(source.root, source.fields) for source in new_sources]
        for source in old_sources:
            has_spoken = source.root == INPUT or source.root in checkpoint.visits
            if has_spoken and (source.root, source.fields) not in still_named:
                raise UnfitError(
                    f"its thread has messages from `{source.path}`, and today's does not"
                )
    old_roots = {source.root for source in (*was.user, *was.assistant)}
    for source in (*sides.user, *sides.assistant):
        is_on_record = source.root in old.remembered or not old.keeps_whole_thread
        if source.root not in old_roots and is_on_record and source.root in checkpoint.outputs:
            raise UnfitError(
                f"today's thread would show what {source.root!r} wrote when it was no part of it"
            )


def _require_thread_states(old: Plan, new: Plan, checkpoint: Checkpoint) -> None:
    """Checks the states that the thread may return to, and the Waits of its unread messages."""
    thread = checkpoint.thread
    goes_back = any(arrow.target == BACK for arrow in graph.declared_arrows(new))
    may_be_woken = thread.wake or any(visit.aside for visit in checkpoint.active.values())
    holder = thread.holder if goes_back or may_be_woken else None
    for state in (holder, thread.detour):
        if state not in (None, END, REJECTED):
            same_step(old, new, str(state))
    for message in checkpoint.inbox:
        for wait in message.fits:
            if same_step(old, new, wait).output is None:
                raise UnfitError(f"it has an unread message, and {wait!r} takes none today")


def _require_past(old: Plan, new: Plan, checkpoint: Checkpoint) -> None:
    """Checks that the new plan reads no more of the past than the old plan had the run keep."""
    active = {visit.state for visit in checkpoint.active.values()}
    passed = (set(checkpoint.visits) - active) | set(checkpoint.outputs)
    kept = set(old.remembered)
    if old.keeps_whole_thread:
        sides = sides_of(old)
        kept |= {source.root for source in (*sides.user, *sides.assistant)}
    if lost := sorted((new.remembered - kept) & (passed | {INPUT})):
        raise UnfitError(
            f"today's pipeline reads the earlier values of {lost[0]!r}, which the run has not kept"
        )
    passed_states = [state for state in graph.states_of(old) if state.name in passed]
    may_have_called = any(
        step.calling for state in passed_states for step in graph.family(old, state)
    )
    if new.reads_calls and may_have_called and not old.remembers_calls:
        raise UnfitError("today's pipeline reads `calls`, which the run has not kept")


def _values_in(checkpoint: Checkpoint) -> list[tuple[str, Json]]:
    """Every value that a checkpoint holds, with the root whose type it must have."""
    found = [(INPUT, checkpoint.input)]
    found += [(state, output.value) for state, output in checkpoint.outputs.items()]
    for visit in checkpoint.active.values():
        found += [(visit.state, proposal.output) for proposal in _proposals_of(visit)]
        if visit.given:
            found.append((visit.state, visit.given.value))
    for message in checkpoint.inbox:
        found += [(wait, message.variants.get(wait, message.value)) for wait in message.fits]
    return found


async def _require_arguments(code: Code, blobs: BlobStore, step: Step, visit: Visit) -> None:
    """Checks that an open call's arguments stay exactly the same.

    An approval covers only the arguments that were shown, so not even a default may be added.
    """
    if step.calling is None or visit.call.arguments is None:
        return
    arguments = await blobs.load(visit.call.arguments, secrets=True)
    what = f"its call to {step.name!r}"
    shape = Shape(json_schema=step.calling.parameters)
    if await _validated(code.parameters(step.calling), shape, arguments, what) != arguments:
        raise UnfitError(f"{what} would be made with other arguments today")
