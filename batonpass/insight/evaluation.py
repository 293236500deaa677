"""Today's prompt on cases that people have decided. It needs no Temporal, calls no tool and teaches nothing."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from batonpass.gate import precedents
from batonpass.gate.comparing import agreement, differing
from batonpass.machine.compile import graph
from batonpass.machine.engine import results
from batonpass.protocol import jobs
from batonpass.protocol.outcomes import Failed, Invalid, Outcome, Produced, Usage
from batonpass.protocol.plan import Plan, Step
from batonpass.protocol.values import MAX_VALUE_BYTES, Json
from batonpass.protocol.visits import Correction, Output, Visit
from batonpass.runtime.activities.agent.ask import with_model
from batonpass.runtime.activities.agent.turn import turn
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.worker.plugin import Plugin
from batonpass.store import cases

AGREES = 0.5  # The share of its words that prose must have in common with the right answer.
Change = Literal["still right", "fixed", "broken", "still wrong"]


class Decided(BaseModel):
    """One line of an exported file."""

    id: str
    user: str
    run: str
    text: str
    inputs: dict[str, Json]
    output: dict[str, Json]
    wrong: bool
    answer: dict[str, Json] | None = None
    note: str | None = None
    at: float = Field(default_factory=time.time)  # When the case arose, which gives its agent the date.


@dataclass(frozen=True)
class Trial:
    id: str
    change: Change
    output: Json
    expected: Json
    problem: str | None = None


@dataclass(frozen=True)
class Evaluation:
    score: float
    before: float
    usage: Usage
    trials: list[Trial]


def decided(connection: Connection, gate: str, limit: int) -> list[Decided]:
    return [
        Decided(user=row.user_id, **{n: getattr(row, n) for n in Decided.model_fields if n != "user"})
        for row in cases.labelled(connection, gate, limit)
    ]


def restore(connection: Connection, gate: str, found: Sequence[Decided]) -> None:
    """Puts exported cases into an empty store, where they serve as each other's examples."""
    for number, case in enumerate(found, 1):
        row = case.model_dump(exclude={"user"}) | {"user_id": case.user, "gate": gate, "decided": number}
        cases.propose(connection, row | {"version": "", "at": 0, "terms": {}, "signals": {}, "placed": {}}, 0)


def is_right(output: Json, case: Decided, matters: Sequence[str]) -> bool:
    """Of a rejected case, all that is known is that its output was wrong."""
    if case.answer is None:
        return agreement(output, case.output, matters) < 1 - AGREES / 4
    near = agreement(output, case.answer, matters)
    repeats = case.wrong and (
        not differing(output, case.output, matters) or agreement(output, case.output, matters) > near
    )
    return near >= AGREES and not repeats


def _change(*, was_right: bool, is_right: bool) -> Change:
    if is_right:
        return "still right" if was_right else "fixed"
    return "broken" if was_right else "still wrong"


async def evaluate(
    plugin: Plugin, pipeline: str, step: Step, found: Sequence[Decided], progress: Callable[[float], object]
) -> Evaluation:
    usage, trials, turns = Usage(), list[Trial](), asyncio.Semaphore(4)
    labels = await _left_out_labels(plugin, step, found) if step.labels else {}

    async def attempt(case: Decided) -> None:
        nonlocal usage
        async with turns:
            outcome = labels.get(case.id) or await _ask(plugin, pipeline, step, case)
        output = outcome.output if isinstance(outcome, Produced) and not outcome.violations else None
        right = output is not None and is_right(output, case, step.review.matters if step.review else [])
        problem = (
            getattr(outcome, "message", None)
            or getattr(outcome, "reason", None)
            or " ".join(getattr(outcome, "violations", []))
        )
        trials.append(
            Trial(case.id, _change(was_right=not case.wrong, is_right=right), output, case.answer, problem or None)
        )
        usage += outcome.usage
        progress(len(trials) / len(found))

    await asyncio.gather(*map(attempt, found))
    score = sum(trial.change in ("still right", "fixed") for trial in trials) / len(trials)
    return Evaluation(
        score, sum(not case.wrong for case in found) / len(found), usage, sorted(trials, key=lambda t: t.id)
    )


async def _ask(plugin: Plugin, pipeline: str, step: Step, case: Decided) -> Outcome:
    """As the case's own run, whose cases are left out of its examples."""
    assert step.prompting is not None
    run = jobs.RunRef(key=case.run, pipeline=pipeline, user=case.user, began=0, rehearsal=True)
    inputs = {root: Output(visit=root, value=value) for root, value in case.inputs.items()}
    job = jobs.Job(
        run=run,
        step=step,
        visit=Visit(id=case.id, state=step.name),
        inputs=inputs,
        allowance=6 * MAX_VALUE_BYTES,
        now=case.at if step.prompting.dated else None,
    )
    attempt, usage = job.visit.attempt, Usage()
    while True:
        outcome = await with_model(turn, await StepContext.load(plugin.services, job))
        usage += outcome.usage
        if isinstance(outcome, Failed) and (pause := results.spend_retry(step, attempt, outcome)) is not None:
            await asyncio.sleep(pause)
        elif results.may_ask_again(step, job.visit) and (again := _correction(outcome)):
            attempt.reasks += 1
            attempt.correction = again
        else:
            return outcome.model_copy(update={"usage": usage})


def _correction(outcome: Outcome) -> Correction | None:
    if isinstance(outcome, Produced) and outcome.violations:
        return Correction(answer=outcome.output, reason=" ".join(outcome.violations))
    return Correction(answer=outcome.answer or "", reason=outcome.reason) if isinstance(outcome, Invalid) else None


async def _left_out_labels(plugin: Plugin, step: Step, found: Sequence[Decided]) -> dict[str, Outcome]:
    """Each tenth of the cases is classified from the other nine."""
    embedder, labels = plugin.memory.embedder, [label for label, _ in step.labels]
    vectors, names = (
        await embedder.embed([case.text for case in found]),
        await embedder.embed([d for _, d in step.labels]),
    )
    outcomes: dict[str, Outcome] = {}
    for fold in range(10):
        known = precedents.Precedents()
        for at, case in enumerate(found):
            if at % 10 != fold and case.answer:
                known.add(vectors[at], case.answer.get("label", ""))
        for at in range(fold, len(found), 10):
            label = precedents.classify(vectors[at], known, labels, names).label
            outcomes[found[at].id] = Produced(kind="output", output={"label": label})
    return outcomes


def evaluable(plan: Plan) -> dict[str, Step]:
    members = (step for state in graph.states_of(plan) for step in graph.family(plan, state))
    return {step.name: step for step in members if step.prompting or step.labels}
