"""Requests to a model, each admitted by the limiter and under a timeout."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from batonpass.admission.limiter import Limiter, still_queued
from batonpass.admission.lines import NOBODY, Requester
from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.working import tokens
from batonpass.models.answers import read_object
from batonpass.models.base import Attachment, CallError, Model, Reply, Request, Turn
from batonpass.models.registry import provider_of
from batonpass.protocol.jobs import QUEUE_SECONDS
from batonpass.protocol.outcomes import Outcome, Usage, waiting
from batonpass.protocol.threads import sides_of
from batonpass.protocol.values import Json
from batonpass.runtime.activities import tracing
from batonpass.runtime.activities.agent.keeping import keep
from batonpass.runtime.activities.agent.stops import ReplyStoppedError
from batonpass.runtime.activities.attempts import as_outcome
from batonpass.runtime.activities.context import StepContext
from batonpass.telemetry import spans


@dataclass
class ModelClient:
    """One activity's access to its model, and the sum of what the activity has spent."""

    name: str
    model: Model
    limiter: Limiter
    timeout: float | None
    keep: Callable[[Request, Reply | CallError], Awaitable[None]] | None = None
    mask_for_traces: Mask | None = None
    caller: Requester = NOBODY
    usage: Usage = field(default_factory=Usage)

    @property
    def small(self) -> bool:
        return provider_of(self.name) == "local"

    async def ask(self, request: Request) -> Reply:
        """Sends a request once the limiter admits it, and counts its usage.

        The timeout starts when the request is sent, after loading the model and queueing.
        """
        name = self.name
        deadline = time.monotonic() + QUEUE_SECONDS
        try:
            async with asyncio.timeout(QUEUE_SECONDS):
                await self.model.prepare()
        except TimeoutError:
            raise still_queued(name) from None
        patient = self.usage.requests > 0
        async with self.limiter.enter(
            name, provider_of(name), deadline, patient=patient, caller=self.caller
        ):
            started = time.monotonic()
            reply = await self._ask_in_span(request)
        self.usage += Usage(
            requests=1,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cost=reply.cost,
            cached_tokens=reply.cached_tokens,
            reasoning_tokens=reply.reasoning_tokens,
            unpriced=not reply.priced,
            seconds=round(time.monotonic() - started, 3),
        )
        if reply.refusal:
            raise CallError(
                "model_refused", f"{name} refused: {reply.refusal[:1500]}", transient=False
            )
        return reply

    async def _ask_in_span(self, request: Request) -> Reply:
        if not spans.is_on():
            return await self._ask_and_keep(request)
        about = tracing.of_request(self.name, request)
        mask = self.mask_for_traces
        with spans.span("chat", about["gen_ai.request.model"], about) as span:
            if mask is not None:
                span.set_attributes(tracing.request_content(request, mask))
            try:
                with spans.muted():
                    reply = await self._ask_and_keep(request)
            except asyncio.CancelledError:  # The same estimate that `usage` gets.
                span.set_attribute("gen_ai.usage.input_tokens", tokens(request.text))
                raise
            span.set_attributes(tracing.of_reply(reply))
            if mask is not None:
                span.set_attributes(tracing.reply_content(reply, mask))
            return reply

    async def _ask_and_keep(self, request: Request) -> Reply:
        try:
            answer: Reply | CallError = await self._ask_within_timeout(request)
        except CallError as error:
            answer = error
        except asyncio.CancelledError:
            # The provider charges for a cancelled request, and does not say how much.
            self.usage += Usage(requests=1, input_tokens=tokens(request.text), unpriced=1)
            raise
        if self.keep:
            await self.keep(request, answer)
        if isinstance(answer, CallError):
            raise answer
        return answer

    async def _ask_within_timeout(self, request: Request) -> Reply:
        try:
            async with asyncio.timeout(self.timeout):
                return await self.model.ask(request)
        except TimeoutError:
            raise CallError(
                "timeout", f"{self.name} did not answer within {self.timeout:g} s.", transient=True
            ) from None

    async def question(
        self,
        name: str,
        instructions: str,
        text: str,
        schema: dict[str, Json],
        attached: tuple[Attachment, ...] = (),
    ) -> dict[str, Json]:
        """Asks one of the engine's own questions, whose answer is an object of `schema`."""
        turn = Turn("user", text, attachments=attached)
        request = own_request(self.name, name, instructions, turn, schema)
        return read_object(await self.ask(request))


def own_request(
    model: str, name: str, instructions: str, turn: Turn, schema: dict[str, Json]
) -> Request:
    """The request for one of the engine's own questions."""
    # Some hosted models refuse a request that sets a temperature.
    settings = {"temperature": 0} if provider_of(model) == "local" else {}
    return Request(name, instructions, (turn,), schema, settings=settings)


async def with_model(
    work: Callable[[StepContext, ModelClient], Awaitable[Outcome]], context: StepContext
) -> Outcome:
    """Runs `work` with the step's model, and charges its outcome for the usage, even if it failed.

    A repeat asks the model again, and changes nothing else.
    """
    assert context.step.conduct is not None
    services = context.services
    settings = context.memory.settings
    main = settings.model_named(context.step.conduct.model)
    fallback = settings.fallback_model
    name = fallback if context.job.visit.fallback and fallback else main
    model = ModelClient(
        name, await services.models.get(name), services.limiter, context.step.timeout
    )
    model.caller = context.caller
    model.keep = partial(keep, context, name) if settings.keep_prompts else None
    try:
        model.mask_for_traces = await context.mask_for_traces()
        if _may_be_stopped(context):
            async with services.stops.unless_stopped(context.job):
                outcome = await work(context, model)
        else:
            outcome = await work(context, model)
    except ReplyStoppedError:
        outcome = waiting("stopped", "The run gave this reply up.", 0.5)
    except Exception as error:
        outcome = as_outcome(error)
    outcome.usage = model.usage
    if outcome.kind == "failed" and outcome.cause in ("model_unavailable", "timeout"):
        outcome.patience = settings.outage_seconds
    outcome.can_fall_back = outcome.kind in ("failed", "invalid") and fallback not in (None, name)
    return outcome


def _may_be_stopped(context: StepContext) -> bool:
    return (
        context.services.has_followers
        and context.step.kind == "agent"
        and bool(sides_of(context.plan).waits)
    )
