"""The activity behind a `Classify`: a vote among the cases that people have decided."""

import time

from batonpass.gate import precedents
from batonpass.protocol.outcomes import Produced, Usage
from batonpass.runtime.activities import outputs, tracing
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.gating import GateInput, decide_case, gate_version
from batonpass.telemetry import spans


async def classify(context: StepContext) -> Produced:
    with spans.span("execute_tool", context.step.name, tracing.of_call(context.job)):
        return await _classify(context)


async def _classify(context: StepContext) -> Produced:
    step = context.step
    decided_cases = context.services.decided_cases
    started = time.monotonic()
    [vector] = await decided_cases.embedder.embed([await context.case_text()])
    names = await decided_cases.names([described for _, described in step.labels])
    version = gate_version(step, None, decided_cases.embedder.name)
    statistics, known = await decided_cases.current(context.agent, version, classifies=True)
    vote = precedents.classify(vector, known, [label for label, _ in step.labels], names)
    produced = await outputs.produce(context, {"label": vote.label})
    produced.confidence = min(max(vote.signals["margin"], 0), 1)
    if context.job.visit.was_rejected:
        produced.doubts.append("A person rejected this label. Edit it to the right one.")
    else:
        evidence = GateInput(statistics, vector, vote.signals, vote.runner_up)
        await decide_case(context, produced, evidence)
    produced.usage = Usage(seconds=round(time.monotonic() - started, 3))
    return produced
