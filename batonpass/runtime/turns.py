"""The activity behind an `Agent`: one model turn, which ends in an output, tool calls or a correction."""

from dataclasses import dataclass

from temporalio import activity

from batonpass.errors import InputError, suggest
from batonpass.machine.outcomes import Call, Calls, Invalid, Outcome
from batonpass.machine.values import Json, clip, digest, printable, unfit
from batonpass.models.base import Reply, Request, ToolCall
from batonpass.runtime import answers, jobs
from batonpass.runtime.asking import Asker
from batonpass.runtime.attempts import as_failure, attempt
from batonpass.runtime.code import Code, offload, parse
from batonpass.runtime.desk import Desk
from batonpass.runtime.prompts import request_for
from batonpass.settings import Settings
from batonpass.store.database import Database

_KEPT_OF_A_BAD_ANSWER = 2000


@dataclass(frozen=True)
class Turns:
    settings: Settings
    database: Database
    code: Code
    asker: Asker

    @activity.defn(name=jobs.TURN)
    async def turn(self, job: dict[str, Json]) -> Json:
        """A repeat asks the model again, and changes nothing else."""
        return await attempt(job, self._turn)

    async def _turn(self, job: jobs.Job) -> Outcome:
        assert job.step.prompting is not None
        main, fallback = self.settings.model_named(job.step.prompting.model), self.settings.fallback_model
        name = fallback if job.visit.fallback and fallback else main
        desk = await Desk.lay_out(job, self.code, self.database)
        request = await request_for(desk)
        usage = None
        try:
            reply, usage = await self.asker.ask(name, request, job.step.timeout)
            outcome = await _read(desk, name, request, reply)
        except Exception as error:
            outcome = as_failure(error)
        outcome.usage = usage or outcome.usage
        outcome.can_fall_back = outcome.kind in ("failed", "invalid") and fallback not in (None, name)
        return outcome


async def _read(desk: Desk, model: str, request: Request, reply: Reply) -> Outcome:
    step = desk.step
    assert step.prompting and step.output
    try:
        if reply.calls:
            return await _read_calls(desk, reply)
        answer, confidence = answers.read_answer(reply, desk.code.schema(step.output))
        produced = await desk.produce(answer)
    except InputError as error:
        kept = printable(clip(reply.text, _KEPT_OF_A_BAD_ANSWER))
        return Invalid(kind="invalid", answer=await desk.stash(kept), reason=str(error))
    produced.confidence, produced.model = confidence, model
    produced.fingerprint = digest(step.prompting.instructions, model, step.prompting.settings, request.schema)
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
