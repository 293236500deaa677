"""Bringing an output to its gate."""

import time
from dataclasses import dataclass

from batonpass.gate import precedents
from batonpass.gate.decided_cases import WRONG
from batonpass.gate.policy import Case
from batonpass.gate.precedents import Signals
from batonpass.gate.reasons import reason
from batonpass.gate.recording import case_columns
from batonpass.gate.statistics import Gate
from batonpass.machine.engine import results, reviews
from batonpass.memory.embedding import Vectors
from batonpass.protocol.outcomes import GateDecision, Produced
from batonpass.protocol.plan import Step
from batonpass.protocol.values import Json, digest
from batonpass.runtime.activities.context import StepContext
from batonpass.store import cases


def gate_version(step: Step, fingerprint: str | None, embedder: str) -> str:
    """A digest of all that a gate's evidence depends on, or empty if the gate does not learn.

    Evidence holds only for what it was gathered on, so each version starts with none.
    """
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
    """Puts an agent's output to its step's gate, unless the agent is about to be asked again."""
    step = context.step
    visit = context.job.visit
    decided_cases = context.services.decided_cases
    if step.review is None or (produced.violations and results.may_ask_again(step, visit)):
        return
    evidence = None
    if version := gate_version(step, produced.fingerprint, decided_cases.embedder.name):
        [vector] = await decided_cases.embedder.embed([await context.case_text()])
        statistics, known = await decided_cases.current(context.agent, version, classifies=False)
        if produced.confidence is None:
            stated = {"unstated": 1.0}
        else:
            stated = {"unstated": 0, "stated": produced.confidence}
        checks = {"failed_checks": visit.attempt.reasks + visit.was_rejected}
        resemblance = precedents.resemblance(vector, known, WRONG)
        evidence = GateInput(statistics, vector, signals | stated | checks | resemblance)
    await decide_case(context, produced, evidence)


async def decide_case(context: StepContext, produced: Produced, evidence: GateInput | None) -> None:
    """Sets the gate's decision on an output, and stores a case if a gate or a person sees it."""
    step = context.step
    job = context.job
    embedder = context.services.decided_cases.embedder.name
    rule = step.review
    if rule is None:
        return
    text = await context.case_text()
    case = Case()
    gate_decision = GateDecision()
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
    may_be_reviewed = produced.unjudged or bool(reviews.doubts(step, job.visit, produced))
    if job.run.rehearsal or not (may_be_reviewed or rule.max_error):
        return
    gate_decision.case = digest(
        job.visit.attempt.nonce, job.visit.attempt.reasks, produced.output, case.data()
    )
    terms = rule.model_dump(include={"max_error", "probability", "matters"})
    row = {
        "id": gate_decision.case,
        "gate": context.agent,
        "version": gate_version(step, produced.fingerprint, embedder),
        "user_id": job.run.user,
        "run": job.run.key,
        "at": time.time(),
        "text": text if may_be_reviewed else "",
        "inputs": context.shown_values if may_be_reviewed else None,
        "output": await context.blobs.load(produced.output),
        "terms": terms | {"classifies": bool(step.labels)},
        "embedder": embedder if evidence and may_be_reviewed else None,
        "vector": evidence.vector.tobytes() if evidence and may_be_reviewed else None,
    }
    await context.memory.database.write(cases.propose, row | case_columns(case), job.run.began)
