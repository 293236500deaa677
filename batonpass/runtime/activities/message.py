"""The local activity that validates a message for each Wait that could take it."""

from batonpass.errors import InputError, RefusedError
from batonpass.machine.engine.signals import MESSAGE_BYTES
from batonpass.memory.working import tokens
from batonpass.protocol import jobs
from batonpass.protocol.plan import Plan
from batonpass.protocol.values import Json, leaves
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import Services
from batonpass.runtime.activities.values import validate_sent
from batonpass.store.blobs import BlobStore


async def check_message(services: Services, sent: jobs.SentMessage) -> jobs.CheckedMessage:
    values, problems = {}, []
    store = BlobStore(services.database, sent.run.user, sent.run.began)
    plan = await services.plan(sent.plan) if sent.plan else services.plans[sent.run.pipeline]
    for wait in sent.waits:
        assert wait.output is not None
        needed = plan.given_to_code(wait.name)
        try:
            value = await validate_sent(services.code, wait.output, sent.message, "id", needed)
            _check_turn(plan, wait.name, value)
            values[wait.name] = await store.stash(value, MESSAGE_BYTES)
        except (InputError, CodeError, RefusedError) as error:
            problems.append(f"for {wait.name!r}, {error}")
    if not values:
        return jobs.CheckedMessage(problem="; ".join(problems))
    first = next(iter(values.values()))
    variants = {wait: value for wait, value in values.items() if value != first}
    return jobs.CheckedMessage(value=first, fits=list(values), variants=variants, validated=True)


def _check_turn(plan: Plan, wait: str, message: Json) -> None:
    """A message that is to be the user's turn must say something, and fit the agent's prompt."""
    for prompting in (step.prompting for step in plan.steps.values()):
        if prompting and prompting.history and any(source.root == wait for source in prompting.history.user):
            text = "".join(str(leaf) for leaf in leaves([said for _, said in prompting.history.said(wait, message)]))
            if not text.strip() and not any(str(leaf).strip() for leaf in leaves(message)):
                raise InputError("the message is empty")
            if (count := tokens(text)) > prompting.prompt_tokens:
                raise InputError(
                    f"the message is too long: about {count:,} tokens, and the limit is {prompting.prompt_tokens:,}"
                )
