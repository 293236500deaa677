"""Bringing an output to its gate."""

import time
from dataclasses import dataclass

from batonpass.gate import precedents
from batonpass.gate.decided_cases import WRONG
from batonpass.gate.policy import Case
from batonpass.gate.precedents import Signals
from batonpass.gate.reasons import reason
from batonpass.gate.recording import placement
from batonpass.gate.statistics import Gate
from batonpass.machine.engine import results, reviews
from batonpass.memory.embedding import Vectors
from batonpass.protocol.outcomes import GateDecision, Produced
from batonpass.protocol.plan import Step
from batonpass.protocol.values import Json, digest
from batonpass.runtime.activities.context import StepContext
from batonpass.store import cases


def gate_version(step: Step, fingerprint: str | None, embedder: str) -> str:
    """Evidence holds only for what it was gathered on, so each version of a gate starts with none."""
    gate = step.review
    if gate is None or gate.max_error is None:
        return ""
    return digest(
        fingerprint or step.labels,
        embedder,
        gate.max_error,
        gate.probability,
        gate.matters,
        gate.samples,
    )


@dataclass(frozen=True)
class GateInput:
    statistics: Json
    vector: Vectors
    signals: Signals
    runner_up: str | None = None


async def bring_to_gate(context: StepContext, produced: Produced, signals: Signals) -> None:
    """For an agent's output, which becomes a case if a gate or a person is to see it."""
    step, visit, decided_cases = context.step, context.job.visit, context.services.decided_cases
    if step.review is None or (produced.violations and results.may_ask_again(step, visit)):
        return
    evidence = None
    if version := gate_version(step, produced.fingerprint, decided_cases.embedder.name):
        [vector] = await decided_cases.embedder.embed([await context.case_text()])
        statistics, known = await decided_cases.current(context.agent, version, classifies=False)
        stated = (
            {"unstated": 1.0}
            if produced.confidence is None
            else {"unstated": 0, "stated": produced.confidence}
        )
        checks = {"failed_checks": visit.attempt.reasks + visit.was_rejected}
        evidence = GateInput(
            statistics,
            vector,
            signals | stated | checks | precedents.resemblance(vector, known, WRONG),
        )
    await place(context, produced, evidence)


async def place(context: StepContext, produced: Produced, evidence: GateInput | None) -> None:
    step, job, embedder, rule = (
        context.step,
        context.job,
        context.services.decided_cases.embedder.name,
        context.step.review,
    )
    if rule is None:
        return
    text, case, gate_decision = await context.case_text(), Case(), GateDecision()
    if evidence and rule.max_error is not None:
        fresh = Gate(max_error=rule.max_error, probability=rule.probability, seed="")
        gate = Gate.model_validate(evidence.statistics) if evidence.statistics else fresh
        case = gate.place(evidence.signals, text)
        gate_decision = GateDecision(
            chance=case.chance,
            reason=reason(gate, case, evidence.runner_up) if case.reviewed else None,
        )
        if step.labels and case.risk is not None:
            produced.confidence = round(1 - case.risk, 3)
    produced.gate_decision = gate_decision
    seen = produced.unjudged or bool(reviews.doubts(step, job.visit, produced))
    if job.run.rehearsal or not (seen or rule.max_error):
        return
    gate_decision.case = digest(
        job.visit.attempt.nonce, job.visit.attempt.reasks, produced.output, case.data()
    )
    row = {
        "id": gate_decision.case,
        "gate": context.agent,
        "version": gate_version(step, produced.fingerprint, embedder),
        "user_id": job.run.user,
        "run": job.run.key,
        "at": time.time(),
        "text": text if seen else "",
        "inputs": context.shown_values if seen else None,
        "output": await context.blobs.load(produced.output),
        "terms": rule.model_dump(include={"max_error", "probability", "matters"})
        | {"classifies": bool(step.labels)},
        "embedder": embedder if evidence and seen else None,
        "vector": evidence.vector.tobytes() if evidence and seen else None,
    }
    await context.memory.database.write(cases.propose, row | placement(case), job.run.began)
