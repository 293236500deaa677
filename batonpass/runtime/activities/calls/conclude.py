"""The end of a call that a worker of release 0.2.0 claimed, and left to the run's own workflow."""

import time
from dataclasses import replace

from batonpass.protocol.values import digest
from batonpass.runtime.activities.calls import keys
from batonpass.runtime.activities.calls.invokers import Invoker
from batonpass.runtime.activities.calls.results import Raised, Result, Returned
from batonpass.store import claims


async def conclude(invoker: Invoker) -> Result:
    context = invoker.context
    arguments = invoker.arguments.written
    reply = context.job.reply
    attempt = context.job.visit.attempt
    assert reply is not None
    result = Raised(reply.failure) if reply.failure else Returned(await invoker.keep(reply.result))
    if invoker.has_effect:
        effect = await keys.effect_of(context, arguments)
        effect = await keys.with_business_key(context, effect, arguments)
        claim = await context.services.database.read(claims.claim_of, effect, time.time())
        holder = digest(attempt.nonce, attempt.retries, attempt.waited)
        await context.services.effects.record(replace(claim, holder=holder), result)
    return result
