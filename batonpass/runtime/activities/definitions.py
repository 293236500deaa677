"""Each activity under the name by which history knows it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from batonpass.protocol import carrying, jobs
from batonpass.protocol.commits import Commit
from batonpass.protocol.values import Json, Record
from batonpass.runtime.activities import (
    accept,
    arrivals,
    begin,
    classify,
    commit,
    decisions,
    edit,
    inline,
    list_tools,
    message,
    pages,
    split,
    upgrade,
)
from batonpass.runtime.activities.agent import judge, learn, turn
from batonpass.runtime.activities.agent.ask import with_model
from batonpass.runtime.activities.attempts import ActivityWork, Work, attempt, instrumented
from batonpass.runtime.activities.calls import carried, path
from batonpass.runtime.activities.code import describe
from batonpass.runtime.activities.services import Services
from batonpass.runtime.payloads import parsed, raw
from batonpass.settings import without_secrets
from batonpass.store.database import DatabaseAwayError

_ATTEMPTS = 3
_LOCAL: dict[str, tuple[type[Record], Callable[[Services, Any], Awaitable[Any]]]] = {
    jobs.BEGIN: (jobs.Begin, begin.begin),
    jobs.COMMIT: (Commit, commit.commit),
    jobs.CHECK_MESSAGE: (jobs.SentMessage, message.check_message),
    jobs.RECALL_DECISIONS: (jobs.DecisionQuery, decisions.recall_decisions),
    jobs.TIME_ARRIVALS: (jobs.Execution, arrivals.time_arrivals),
    jobs.FIT: (jobs.Upgrading, upgrade.fit),
    jobs.TAKE_PROGRESS: (jobs.ProgressQuery, inline.take_progress),
    jobs.STASH: (jobs.Stashing, pages.stash),
    jobs.FETCH: (jobs.Stashing, pages.fetch),
}
STEPS: dict[str, Work] = {
    jobs.TURN: partial(with_model, turn.turn),
    jobs.LEARN: partial(with_model, learn.learn),
    jobs.JUDGE: partial(with_model, judge.judge),
    jobs.CLASSIFY: classify.classify,
    jobs.CALL: path.call,
    jobs.CONCLUDE: path.call,
    jobs.LIST_TOOLS: list_tools.list_tools,
    jobs.ACCEPT: accept.accept,
    jobs.EDIT: edit.edit,
    jobs.SPLIT: split.split,
}
_INSTRUMENTED = (jobs.TURN, jobs.LEARN, jobs.JUDGE, jobs.CALL, jobs.CLASSIFY)


def _step_activities() -> dict[str, ActivityWork]:
    steps = STEPS | {name: partial(instrumented, STEPS[name]) for name in _INSTRUMENTED}
    turn_with_calls = partial(inline.with_inline_calls, steps[jobs.TURN], steps[jobs.CALL])
    return {**steps, jobs.TURN: turn_with_calls}


def definitions(services: Services) -> list[Callable[..., Any]]:
    def define(
        name: str, read: Callable[[Json], Any], work: Callable[[Services, Any], Awaitable[Any]]
    ) -> Any:
        @activity.defn(name=name)
        async def run(payload: RawValue) -> Any:
            return raw(await work(services, read(parsed(payload))))

        return run

    @activity.defn(name=carrying.SET_OUT)
    async def set_out(run: str) -> bool:
        return await carried.set_out(services, run)

    @activity.defn(name=carrying.REPORT)
    async def report(sent: RawValue, result: RawValue) -> None:
        await carried.report(services, sent, result)

    activities: list[Callable[..., Any]] = [set_out, report]
    for name, (record, work) in _LOCAL.items():
        activities.append(define(name, record.model_validate, partial(_with_few_retries, work)))
    for name, step in _step_activities().items():
        activities.append(define(name, _assignment, partial(attempt, step)))
    return activities


def _assignment(payload: Json) -> jobs.Assignment:
    if "step" in payload:  # Release 0.1.0 sent whole jobs.
        return jobs.Job.model_validate(payload)
    return jobs.Assignment.model_validate(payload)


async def _with_few_retries(
    work: Callable[[Services, Any], Awaitable[Any]], services: Services, given: Any
) -> Any:
    """Runs a local activity, which Temporal retries without end only while the database is away.

    Any other error fails the workflow after a few attempts, and a failed workflow is listed.
    """
    try:
        return await work(services, given)
    except DatabaseAwayError:
        raise
    except Exception as error:
        message = f"{activity.info().activity_type} failed. {without_secrets(describe(error))}"
        is_last = activity.info().attempt >= _ATTEMPTS
        raise ApplicationError(message, non_retryable=is_last) from None
