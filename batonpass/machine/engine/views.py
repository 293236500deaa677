"""What a run tells the outside: the `status` query and the result."""

import textwrap

from batonpass.machine.engine import thread
from batonpass.machine.engine.run import Run, state_of
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.commits import RunResult
from batonpass.protocol.outcomes import Failed
from batonpass.protocol.plan import INPUT, ITEM, Plan, Shape, Source, Step
from batonpass.protocol.values import Json, as_shown, encode, is_ref, pick, titles_first
from batonpass.protocol.visits import Output, Visit


def inputs(run: Run, visit: Visit, sources: list[Source]) -> dict[str, Output]:
    """The values behind some sources, by root. Of one that is inline, only the fields asked for."""
    checkpoint, holder, sources = (
        run.checkpoint,
        visit,
        [source for source in sources if not source.every],
    )
    while (parent := run.parent(holder)) and not run.step(parent).each:
        holder = parent
    known = {
        INPUT: Output(visit=INPUT, value=checkpoint.input),
        ITEM: Output(visit=ITEM, value=holder.item),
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


def needs(run: Run, step: Step) -> list[Source]:
    """A step also needs the context in which beliefs are read, and an agent the time zone.

    A call with targets needs the values that are bound, and those from which functions make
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
    """Those of a state or a branch, after those that its Parallel and its whole run were given."""
    caller, parallel = run.checkpoint.parent, run.parent(visit)
    inherited = list(caller.rounds.notes) if caller and caller.rounds else []
    if parallel:
        return list(dict.fromkeys([*inherited, *parallel.notes, *visit.notes]))
    return [*inherited, *visit.notes]


def shown(run: Run, visit: Visit) -> dict[str, Json]:
    """What a Wait shows to whoever is to answer it."""
    sees = run.step(visit).sees
    values = {root: as_shown(output.value) for root, output in inputs(run, visit, sees).items()}
    return {
        source.path: value if is_ref(value) else pick(value, source.fields)
        for source in sees
        if not source.every and (value := values.get(source.root)) is not None
    }


def grounds(
    plan: Plan, checkpoint: Checkpoint, review: str, sources: list[Source]
) -> dict[str, Json]:
    """The values behind some sources, by root, for as long as a review is open."""
    run = Run(plan, checkpoint, clock=float, seed=int)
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
    return dict.fromkeys(shape.json_schema.get("required", ["text"]), "...")


def failures(run: Run) -> list[tuple[Visit, Failed]]:
    """What has parked the run's visits, or their children."""
    own = [
        (visit, visit.attempt.failure) for visit in run.visits("parked") if visit.attempt.failure
    ]
    return own + [
        (v, v.child.failure) for v in run.visits("child", "work") if v.child and v.child.failure
    ]


def is_stuck(checkpoint: Checkpoint) -> bool:
    """Whether the state that the run is in has parked.

    A waiting call that has parked holds nothing up.
    """
    return any(
        state_of(visit) == "parked" for visit in checkpoint.active.values() if not visit.waiting
    )


def _thread(run: Run) -> dict[str, Json]:
    return {
        "held_by": "staff" if run.hold else run.thread.holder,
        "recent": [line.model_dump() for line in run.thread.recent],
        "waiting_calls": [tool.waiting.name for tool in run.waiting_calls if tool.waiting],
    }


def result_of(plan: Plan, checkpoint: Checkpoint) -> Json:
    found = checkpoint.outputs.get(plan.result or "") or checkpoint.outputs.get(
        checkpoint.last or ""
    )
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
    if not value or not isinstance(value, dict | list):
        text = value if isinstance(value, str) else encode(value)
        return [
            part
            for line in text.splitlines() or [""]
            for part in textwrap.wrap(line, max(width, 20)) or [""]
        ]
    lines: list[str] = []
    labelled = (
        [(f"{k}:", v) for k, v in titles_first(value)]
        if isinstance(value, dict)
        else [("-", v) for v in value]
    )
    for label, inner in labelled:
        first, *rest = _lines(inner, width - 2)
        simple = not (rest or (inner and isinstance(inner, dict | list)))
        head = [f"{label} {first}"] if simple or label == "-" else [label, f"  {first}"]
        lines += [*head, *(f"  {line}".rstrip() for line in rest)]
    return lines
