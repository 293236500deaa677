"""Taking a message: it is checked, and then given to the engine."""

from temporalio.exceptions import FailureError

from batonpass.errors import RefusedError
from batonpass.machine.engine import plain_messages, reviews, signals
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs
from batonpass.protocol.checkpoint import Unread
from batonpass.protocol.plan import Step
from batonpass.protocol.threads import FROM_USER
from batonpass.protocol.values import Json
from batonpass.runtime.workflow.local import LocalActivities
from batonpass.runtime.workflow.recorder import Recorder


class Messages:
    def __init__(self, run: Run, local: LocalActivities, recorder: Recorder) -> None:
        self._run = run
        self._local = local
        self._recorder = recorder

    async def take(self, payloads: tuple[Json, ...], *, is_stored: bool, is_alone: bool) -> None:
        """Checks a message and gives it to the engine, or raises `RefusedError`.

        Unless it `is_alone`, an activity checks even a plain one, so that whatever came with the
        message is handled meanwhile.
        """
        run = self._run
        message = reviews.one_object(payloads)
        from_user = bool(message.get(FROM_USER))
        waits = signals.listeners(run, message.get("id"), from_user=from_user)
        unread = None
        if is_alone and run.format.checks_plain_messages:
            unread = plain_messages.checked(run.plan, waits, message)
        if unread is None:
            unread = await self._checked(waits, message, is_stored=is_stored)
        signals.receive(run, message.get("id"), unread, from_user=from_user)

    async def _checked(
        self, waits: list[Step], message: dict[str, Json], *, is_stored: bool
    ) -> Unread:
        sent = jobs.SentMessage(
            run=self._run.ref, plan=self._recorder.plan, waits=waits, message=message
        )
        sent.is_stored = is_stored
        try:
            recorded = await self._local.call(jobs.CHECK_MESSAGE, sent, "check a message")
        except FailureError as error:
            raise RefusedError(str(error.cause or error)) from None
        checked = jobs.CheckedMessage(**recorded)
        if checked.problem:
            raise RefusedError(checked.problem)
        return Unread(**checked.data())
