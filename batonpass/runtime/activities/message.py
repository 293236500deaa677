"""The local activity that validates a message for each Wait that could take it.

The limit on a message's length is here too.
"""

from batonpass.errors import InputError, RefusedError
from batonpass.machine.engine.signals import MESSAGE_BYTES
from batonpass.machine.messages import files_at
from batonpass.memory import history
from batonpass.memory.working import tokens
from batonpass.models.registry import provider_of
from batonpass.protocol import jobs
from batonpass.protocol.plan import Plan
from batonpass.protocol.threads import FROM_USER, sides_of
from batonpass.protocol.values import Json, leaves
from batonpass.runtime.activities.agent.attachments import require_readable
from batonpass.runtime.activities.agent.budget import capacity_of, within
from batonpass.runtime.activities.agent.instructions import bare_request, fixed_text
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.services import Services
from batonpass.runtime.activities.values import validate_sent


async def check_message(services: Services, sent: jobs.SentMessage) -> jobs.CheckedMessage:
    values = {}  # By the name of each Wait that accepts the message.
    problems = []
    store = services.blobs_of(sent.run)
    plan = await services.plan(sent.plan) if sent.plan else services.plans[sent.run.pipeline]
    message = await store.load_pages(sent.message["pages"]) if sent.is_stored else sent.message
    waits = sent.waits
    if message.pop(FROM_USER, False):
        waits = [wait for wait in waits if wait.name in sides_of(plan).waits]
    for wait in waits:
        assert wait.output is not None
        needed = plan.given_to_code(wait.name)
        try:
            value = await validate_sent(
                services.code, services.database, wait.output, message, "id", needed
            )
            _require_words(plan, wait.name, value)
            require_room(services, plan, wait.name, value)
            await _require_readable_files(services, plan, sent.run.user, wait.name, value)
            values[wait.name] = await store.stash(value, MESSAGE_BYTES)
        except (InputError, CodeError, RefusedError) as error:
            problems.append(f"for {wait.name!r}, {error}" if len(waits) > 1 else str(error))
    if not values:
        return jobs.CheckedMessage(
            problem="; ".join(problems) or "no Wait takes an end user's messages"
        )
    first = next(iter(values.values()))
    variants = {wait: value for wait, value in values.items() if value != first}
    return jobs.CheckedMessage(value=first, fits=list(values), variants=variants, validated=True)


def _require_words(plan: Plan, wait: str, message: Json) -> None:
    is_a_turn = any(source.root == wait for dialogue in plan.dialogues for source in dialogue.user)
    if is_a_turn and not any(str(leaf).strip() for leaf in leaves(message)):
        raise InputError("the message is empty")


async def _require_readable_files(
    services: Services, plan: Plan, user: str, wait: str, message: Json
) -> None:
    """Checks that an agent which is shown the message could take each of its files."""
    settings = services.memory.settings
    files = files_at(message, sides_of(plan).paths("user", wait))
    models = [
        settings.model_named(step.prompting.model)
        for step in plan.steps.values()
        if step.prompting and step.history
    ]
    if not models:
        return
    attach = settings.attach_files and any(provider_of(model) != "local" for model in models)
    for file in files:
        await require_readable(services.memory, user, file, attach=attach)


def require_room(services: Services, plan: Plan, root: str, message: Json) -> None:
    """Refuses a user's message, in the input or at a Wait, that an agent could not take whole."""
    for step in plan.steps.values():
        prompting = step.prompting
        if not (prompting and prompting.history):
            continue
        said = [value for role, value in prompting.history.said(root, message) if role == "user"]
        if not said:
            continue
        count = sum(history.cost(history.turn_of("user", value)) for value in said)
        capacity = capacity_of(services.memory.settings.model_named(prompting.model))
        tools = [plan.steps[name] for name in prompting.tools]
        request = bare_request(step, tools, plan, services.code)
        room = within(prompting.prompt_tokens, capacity) - tokens(fixed_text(request))
        # With no room at all, the fault is the agent's, and its step will say so.
        if count > room > 0:
            raise InputError(
                f"the message is too long: about {count:,} tokens, and the limit is {room:,}. "
                "Send a shorter one"
            )
