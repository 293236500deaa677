"""The one place that bounds what a workflow sends to Temporal.

Temporal refuses a payload of 2 MB, and terminates a run for 4 MB in one workflow task. So only so
many activities start at once, each with a small payload; a larger one goes through SQL, in pages. A
checkpoint may be of any size.
"""

import json

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs
from batonpass.protocol.values import Json, size
from batonpass.protocol.visits import Visit
from batonpass.runtime.payloads import raw
from batonpass.runtime.workflow.local import LocalActivities

_AT_ONCE = 64
_JOB_BYTES = 24_000
# The limit on local activities' results, which all join the workflow task that ran them.
_RESULT_BYTES = 1_000_000


class Sizes:
    def __init__(self, run: Run, local: LocalActivities) -> None:
        self._run = run
        self._local = local
        self._result_bytes = 0

    def startable(self, ready: list[Visit], working: int) -> list[Visit]:
        """The ready visits that may start beside the `working` activities."""
        if not self._run.format.bounds_payloads:
            return ready
        return ready[: max(_AT_ONCE - working, 0)]

    async def assignment(self, whole: jobs.Assignment) -> RawValue:
        """The payload for a job: the job itself or, if it is large, references to its pages."""
        sent = raw(whole)
        if not self._run.format.bounds_payloads or len(sent.payload.data) <= _JOB_BYTES:
            return sent
        visit = Visit(id=whole.visit.id, state=whole.visit.state)
        pages = await self._stash(whole.model_copy(update={"commit": None}).data())
        return raw(
            jobs.Assignment(
                run=whole.run, visit=visit, allowance=0, commit=whole.commit, pages=pages
            )
        )

    async def resume(self, whole: jobs.Resume) -> jobs.Resume:
        """The input for the next execution, in pages if it is large."""
        payload = whole.data()
        fits = not self._run.format.bounds_payloads or size(payload) <= jobs.RESUME_BYTES
        return whole if fits else whole.paged(await self._stash(payload))

    async def fetch(self, pages: list[Json]) -> Json:
        text = ""
        for page in pages:
            await self.room()
            text += await self._load(page)
        return json.loads(text)

    async def whole(self, reference: Json) -> Json:
        """Loads a run's output, to be returned in place of its reference."""
        if reference["bytes"] > jobs.MAX_PAYLOAD_BYTES:
            message = (
                f"The run is done, but its output takes {reference['bytes']:,} bytes, "
                "more than Temporal carries."
            )
            raise ApplicationError(message, type="OutputTooLarge", non_retryable=True)
        value = await self._load(reference)
        await self.room()
        return value

    async def _load(self, reference: Json) -> Json:
        job = jobs.Stashing(run=self._run.ref, value=reference)
        return self.count(await self._local.call(jobs.FETCH, job, "load"))

    async def _stash(self, payload: Json) -> list[Json]:
        job = jobs.Stashing(run=self._run.ref, value=payload)
        pages: list[Json] = await self._local.call(jobs.STASH, job, "stash")
        return pages

    def count(self, result: Json) -> Json:
        """Counts a local activity's result against the workflow task's limit, and returns it."""
        self._result_bytes += size(result)
        return result

    async def room(self) -> None:
        """Ends this workflow task first, if local activities may have filled it."""
        if self._result_bytes > _RESULT_BYTES and self._run.format.bounds_payloads:
            await workflow.sleep(0.001)
            self._result_bytes = 0
