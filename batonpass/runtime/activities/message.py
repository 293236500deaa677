"""The local activity that validates a message for each Wait that could take it."""

from functools import partial

from batonpass.errors import InputError, RefusedError
from batonpass.machine.engine.signals import MESSAGE_BYTES
from batonpass.protocol import jobs
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import Services
from batonpass.runtime.activities.isolation import offload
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
            value = await offload(partial(validate_sent, services.code, wait.output, sent.message, "id", needed))
            values[wait.name] = await store.stash(value, MESSAGE_BYTES)
        except (InputError, CodeError, RefusedError) as error:
            problems.append(f"for {wait.name!r}, {error}")
    if not values:
        return jobs.CheckedMessage(problem="; ".join(problems))
    first = next(iter(values.values()))
    variants = {wait: value for wait, value in values.items() if value != first}
    return jobs.CheckedMessage(value=first, fits=list(values), variants=variants, validated=True)
