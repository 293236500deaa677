"""The activities behind an `Agent` and a `Classify`. A turn ends in an output, tool calls or a correction."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from temporalio import activity

from batonpass.errors import InputError, suggest
from batonpass.gate.comparing import agreement
from batonpass.memory.search import citations
from batonpass.models.base import Reply, Request, ToolCall
from batonpass.protocol import jobs
from batonpass.protocol.outcomes import Call, Calls, Invalid, Outcome, Produced
from batonpass.protocol.values import Json, clip, digest, printable, unfit
from batonpass.runtime import answers, gating, judging, lessons
from batonpass.runtime.asking import Asker, Line
from batonpass.runtime.attempts import attempt
from batonpass.runtime.code import offload, parse
from batonpass.runtime.desk import Desk, Office
from batonpass.runtime.prompts import Prompt, prompt_for

_KEPT_OF_A_BAD_ANSWER = 2000


@dataclass(frozen=True)
class Turns:
    """A repeat of any of these asks the model again, and changes nothing else."""

    office: Office
    asker: Asker

    @activity.defn(name=jobs.TURN)
    async def turn(self, job: dict[str, Json]) -> Json:
        return await attempt(job, self.take)

    @activity.defn(name=jobs.LEARN)
    async def learn(self, job: dict[str, Json]) -> Json:
        return await attempt(job, partial(self._on_line, lessons.learn))

    @activity.defn(name=jobs.JUDGE)
    async def judge(self, job: dict[str, Json]) -> Json:
        return await attempt(job, partial(self._on_line, judging.judge))

    @activity.defn(name=jobs.CLASSIFY)
    async def classify(self, job: dict[str, Json]) -> Json:
        async def laid_out(job: jobs.Job) -> Outcome:
            return await gating.classify(await self.office.desk(job))

        return await attempt(job, laid_out)

    async def take(self, job: jobs.Job) -> Outcome:
        return await self._on_line(self._turn, job)

    async def _on_line(self, work: Callable[[Desk, Line], Awaitable[Outcome]], job: jobs.Job) -> Outcome:
        return await self.asker.on_line(job, partial(work, await self.office.desk(job)))

    async def _turn(self, desk: Desk, line: Line) -> Outcome:
        prompt = await prompt_for(desk, small=line.small, attach=self.asker.settings.attach_files)
        reply = await line.ask(prompt.request)
        try:
            if reply.calls:
                return await _read_calls(desk, reply)
            produced = await _read_output(desk, line.name, prompt, reply)
        except InputError as error:
            kept = printable(clip(reply.text, _KEPT_OF_A_BAD_ANSWER))
            return Invalid(kind="invalid", answer=await desk.stash(kept), reason=str(error))
        await gating.bring_to_gate(desk, produced, await _signals(desk, line, prompt.request, reply))
        return produced


async def _signals(desk: Desk, line: Line, request: Request, reply: Reply) -> dict[str, float]:
    """What the model's behaviour, beyond its word, says of its answer."""
    review, signals = desk.step.review, {} if reply.likelihood is None else {"tokens": reply.likelihood}
    if review is None or review.samples == 1:
        return signals
    agreed = 0.0
    for _ in range(review.samples - 1):
        with suppress(InputError):  # An answer that is not even JSON agrees with nothing.
            agreed += agreement(
                answers.read_object(reply), answers.read_object(await line.ask(request)), review.matters
            )
    return signals | {"agreement": agreed / (review.samples - 1)}


async def _read_output(desk: Desk, model: str, prompt: Prompt, reply: Reply) -> Produced:
    prompting, shape = desk.step.prompting, desk.step.output
    assert prompting and shape
    schema = desk.code.schema(shape)
    answer, confidence = answers.read_answer(reply, schema)
    cited = answer.setdefault(prompting.cites, []) if prompting.cites else []
    produced = await desk.produce(answer)
    produced.violations += citations.violations(cited, prompt.sources)
    produced.confidence, produced.model = confidence, model
    produced.briefing, produced.sensitive = prompt.briefing, prompt.sensitive
    produced.fingerprint = digest(prompting.instructions, model, prompting.settings, schema)
    return produced


async def _read_calls(desk: Desk, reply: Reply) -> Calls:
    assert desk.step.prompting is not None
    made = len(desk.job.visit.exchanges)
    left = desk.step.prompting.max_calls - made if desk.job.tools else 0
    if len(reply.calls) > left:
        raise InputError(f"it makes {len(reply.calls)} tool call(s), and {left} are left")
    return Calls(kind="calls", calls=[await _read_call(desk, call, made + n) for n, call in enumerate(reply.calls, 1)])


async def _read_call(desk: Desk, asked: ToolCall, number: int) -> Call:
    """A call that cannot be made is answered with the reason, so that the model can mend it."""
    tools = {tool.name.partition(".")[2]: tool.calling for tool in desk.job.tools if tool.calling}
    call = Call(
        id=printable(clip(asked.id, 200)) or f"call_{number}",
        tool=printable(clip(asked.tool, 64)),
        arguments={},
    )
    try:
        if asked.tool not in tools:
            raise InputError(f"there is no such tool. {suggest(asked.tool, tools)}")
        arguments = answers.read_json(asked.arguments) if isinstance(asked.arguments, str) else asked.arguments
        if problem := unfit(arguments):
            raise InputError(problem)
        parameters = desk.code.parameters(tools[asked.tool].activity)
        parsed = await offload(lambda: parse(parameters, arguments))
        arguments = parsed.model_dump(mode="json", by_alias=True)
        call.arguments = await desk.shelf.stash(arguments, desk.job.allowance // 8)
        call.digest = digest(asked.tool, arguments)
    except InputError as error:
        call.error = f"Not run: {error}"
    return call
