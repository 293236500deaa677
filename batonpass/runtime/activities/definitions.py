"""Each activity under the name by which history knows it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from temporalio import activity

from batonpass.protocol import jobs
from batonpass.protocol.commits import Commit
from batonpass.protocol.values import Json, Record
from batonpass.runtime.activities import accept, begin, call, classify, commit, edit, message, split
from batonpass.runtime.activities.agent import judge, learn, turn
from batonpass.runtime.activities.agent.ask import with_model
from batonpass.runtime.activities.attempts import Work, attempt
from batonpass.runtime.activities.context import Services

_STEPS: dict[str, Work] = {
    jobs.TURN: partial(with_model, turn.turn),
    jobs.LEARN: partial(with_model, learn.learn),
    jobs.JUDGE: partial(with_model, judge.judge),
    jobs.CLASSIFY: classify.classify,
    jobs.CALL: call.call,
    jobs.ACCEPT: accept.accept,
    jobs.EDIT: edit.edit,
    jobs.SPLIT: split.split,
}


def definitions(services: Services) -> list[Callable[..., Any]]:
    def define(name: str, takes: type[Record], work: Callable[[Services, Any], Awaitable[Any]]) -> Callable[..., Any]:
        @activity.defn(name=name)
        async def run(payload: dict[str, Json]) -> Json:
            result = await work(services, takes.model_validate(payload))
            return result.data() if isinstance(result, Record) else result

        return run

    return [
        define(jobs.BEGIN, jobs.Begin, begin.begin),
        define(jobs.COMMIT, Commit, commit.commit),
        define(jobs.CHECK_MESSAGE, jobs.SentMessage, message.check_message),
        *(define(name, jobs.Job, partial(attempt, work)) for name, work in _STEPS.items()),
    ]
