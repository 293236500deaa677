"""Read-only views of a run: its visits' inputs, the `status` query and the result."""

import textwrap

from batonpass.machine.engine import thread
from batonpass.machine.engine.run import Run, phase_of
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.commits import RunResult
from batonpass.protocol.outcomes import Failed
from batonpass.protocol.plan import INPUT, ITEM, Plan, Shape, Source, Step
from batonpass.protocol.values import Json, as_shown, encode, is_ref, pick, titles_first
from batonpass.protocol.visits import Output, Visit


def inputs(run: Run, visit: Visit, sources: list[Source]) -> dict[str, Output]:
    """The values behind some sources, by root.

    A value that is not stored by reference is cut down to the fields that are asked for.
    """
    checkpoint = run.checkpoint
    sources = [source for source in sources if not source.every]
    known = {
        INPUT: Output(visit=INPUT, value=checkpoint.input),
        ITEM: Output(visit=ITEM, value=_item_of(run, visit)),
    }
    found: dict[str, Output] = {}
    for root in dict.fromkeys(source.root for source in sources):
        if output := known.get(root) or checkpoint.outputs.get(root):
            paths = [source.fields for source in sources if source.root == root]
            if all(paths) and isinstance(output.value, dict) and not is_ref(output.value):
                wanted = {path[0]: output.value.get(path[0]) for path in paths}
                output = output.model_copy(update={"value": wanted})
            found[root] = output
    return found


def _item_of(run: Run, visit: Visit) -> Json:
    """The item of the branch that a visit is, or is a tool call of."""
    while parent := run.parent(visit):
        if run.step(parent).each:
            break
        visit = parent
    return visit.item


def needs(run: Run, step: Step) -> list[Source]:
    """All the sources that a step's activity must be sent.

    Beside the step's own, those are the context in which beliefs are read, and an agent's time
    zone. A call with targets also needs its bound values, and those from which functions make
    instructions.
    """
    zone = run.plan.timezone
    found = [*step.needs, *run.plan.where.values()]
    if isinstance(zone, Source) and step.prompting:
        found.append(zone)
    if step.calling and step.calling.targets != []:
        found += step.calling.bind.values()
        found += [
            Source(root=root)
            for function in run.plan.instructing
            for root in function.params.values()
        ]
    return found


def notes(run: Run, visit: Visit) -> list[str]:
    """The notes for a visit: those given to its whole run, then its Parallel's, then its own."""
    caller = run.checkpoint.parent
    parallel = run.parent(visit)
    inherited = list(caller.rounds.notes) if caller and caller.rounds else []
    if parallel:
        return list(dict.fromkeys([*inherited, *parallel.notes, *visit.notes]))
    return [*inherited, *visit.notes]


def shown(run: Run, visit: Visit) -> dict[str, Json]:
    """What a Wait shows to whoever is to answer it."""
    sees = run.step(visit).sees
    values = {root: as_shown(output.value) for root, output in inputs(run, visit, sees).items()}
    found = {}
    for source in sees:
        value = values.get(source.root)
        if value is not None and not source.every:
            found[source.path] = value if is_ref(value) else pick(value, source.fields)
    return found


def review_values(
    plan: Plan, checkpoint: Checkpoint, review: str, sources: list[Source]
) -> dict[str, Json]:
    """The values to show beside an open review, by root. Empty once the review has closed."""
    run = Run(plan, checkpoint, clock=lambda: 0.0, seed=lambda: 0)
    sources = [source.model_copy(update={"every": False}) for source in sources]
    return {
        root: output.value
        for visit in run.visits("review")
        if visit.review and visit.review.id == review
        for root, output in inputs(run, visit, sources).items()
    }


def awaited(checkpoint: Checkpoint) -> dict[str, float | None]:
    """The Waits that a run is in, and when each times out."""
    visits = checkpoint.active.values()
    is_kept_open = any(visit.aside for visit in visits)
    return {
        visit.state: None if is_kept_open else visit.attempt.due
        for visit in visits
        if visit.phase == "wait"
    }


def blank_message(shape: Shape) -> dict[str, str]:
    """An example of a message of this shape, with a blank for each required field."""
    return dict.fromkeys(shape.json_schema.get("required", ["text"]), "...")


def failures(run: Run) -> list[tuple[Visit, Failed]]:
    """Each parked visit with its failure, and then each visit whose child run is parked."""
    found = []
    for visit in run.visits("parked"):
        if visit.attempt.failure:
            found.append((visit, visit.attempt.failure))
    for visit in run.visits("child", "work"):
        if visit.child and visit.child.failure:
            found.append((visit, visit.child.failure))
    return found


def is_stuck(checkpoint: Checkpoint) -> bool:
    """Whether the state that the run is in has parked.

    A waiting call that has parked holds nothing up.
    """
    return any(
        phase_of(visit) == "parked" for visit in checkpoint.active.values() if not visit.waiting
    )


def _thread(run: Run) -> dict[str, Json]:
    return {
        "held_by": "staff" if run.hold else run.thread.holder,
        "recent": [line.model_dump() for line in run.thread.recent],
        "waiting_calls": [tool.waiting.name for tool in run.waiting_calls if tool.waiting],
    }


def result_of(plan: Plan, checkpoint: Checkpoint) -> Json:
    """The output of the plan's `result` state, or else of the state that ran last."""
    outputs = checkpoint.outputs
    found = outputs.get(plan.result or "") or outputs.get(checkpoint.last or "")
    return found.value if found else None


def status(run: Run) -> dict[str, Json]:
    waited_for = [visit.child for visit in run.visits("child", "work") if visit.child]
    found: dict[str, Json] = {
        "status": run.status,
        "states": run.states,
        "reviews": [
            {"state": visit.state}
            | visit.review.model_dump(exclude={"opened", "reminded", "escalated"})
            for visit in run.visits("review")
            if visit.review
        ],
        "waiting": [
            {"state": visit.state, "shows": shown(run, visit)} for visit in run.visits("wait")
        ],
        "parked": [
            {"state": visit.state, "cause": failure.cause, "message": failure.message}
            for visit, failure in failures(run)
        ],
        "refused": [refusal.model_dump() for refusal in run.checkpoint.refused],
    }
    if waited_for:
        found["children"] = {child.run: child.status for child in waited_for}
    if run.plan.is_chat or run.hold:
        found["thread"] = _thread(run)
    if unread := [as_shown(message.value) for message in thread.unread(run)]:
        found["unread"] = unread
    return found


def result(run: Run) -> RunResult:
    checkpoint = run.checkpoint
    states = {state: usage.model_dump() for state, usage in checkpoint.usage.items()}
    return RunResult(
        status=run.status,
        output=as_shown(result_of(run.plan, checkpoint)) if run.status == "done" else None,
        degraded=sorted(checkpoint.degraded),
        usage=checkpoint.total_usage.model_dump() | {"states": states},
        reason=checkpoint.ending.reason if checkpoint.ending else "",
    )


def as_text(value: Json, width: int) -> str:
    """A value as a person would like to read it: indented, unquoted and wrapped."""
    return "\n".join(_lines(value, width))


def _lines(value: Json, width: int) -> list[str]:
    if not _has_items(value):
        return _wrapped(value if isinstance(value, str) else encode(value), max(width, 20))
    if isinstance(value, dict):
        labelled = [(f"{name}:", item) for name, item in titles_first(value)]
    else:
        labelled = [("-", item) for item in value]
    lines = []
    for label, item in labelled:
        first, *rest = _lines(item, width - 2)
        fits_one_line = not rest and not _has_items(item)
        if fits_one_line or label == "-":
            lines.append(f"{label} {first}")
        else:
            lines += [label, f"  {first}"]
        lines += [f"  {line}".rstrip() for line in rest]
    return lines


def _has_items(value: Json) -> bool:
    return isinstance(value, dict | list) and bool(value)


def _wrapped(text: str, width: int) -> list[str]:
    """A text's lines, wrapped. Empty lines are kept, and there is always at least one line."""
    lines = []
    for line in text.splitlines() or [""]:
        lines += textwrap.wrap(line, width) or [""]
    return lines
