"""The workflow's side of a commit."""

from contextlib import suppress
from dataclasses import dataclass

from pydantic_core import to_json
from temporalio import workflow
from temporalio.exceptions import FailureError

from batonpass.machine.engine import commits, transitions
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs, patches
from batonpass.protocol.commits import STALE, Commit, Receipt, events_stored
from batonpass.protocol.values import Json
from batonpass.runtime.workflow.display import shortened
from batonpass.runtime.workflow.local import LocalActivities

_HEADLINES = {
    "committed": "save",
    "learned": "save what was learned by",
    "review_opened": "ask for review of",
    "parked": "park",
}


_PATCHES_PER_WHOLE = 4  # By their bytes. It bounds what a reader must apply.


@dataclass(frozen=True)
class _Base:
    """The checkpoint as the store has it, and the bytes of patches that may still be built on it."""

    mark: str
    checkpoint: dict[str, Json]
    room: int


def moment(commits_made: int) -> jobs.Moment:
    info = workflow.info()
    position = jobs.position(info.get_current_history_length(), commits_made)
    return jobs.Moment(
        id=info.workflow_id, task_queue=info.task_queue, at=workflow.time(), execution=info.run_id, position=position
    )


class Recorder:
    def __init__(self, run: Run, local: LocalActivities) -> None:
        self._run, self._local = run, local
        self._started = self._finished = 0
        self._erased = False
        self._plan = self._stored = ""
        self._base: _Base | None = None
        self._told: object = None if run.checkpoint.active else ("running", None)

    @property
    def behind(self) -> bool:
        """Each execution commits at least once, so that the store knows which one is current."""
        return not self._erased and (
            bool(self._run.changes or self._run.entries) or not self._started or self._plan != self._run.plan.digest
        )

    @property
    def plan(self) -> str:
        """The plan's digest, once the store has it."""
        return self._stored

    @property
    def unsaved(self) -> bool:
        return self.behind or self._finished < self._started

    async def caught_up(self) -> None:
        """Waits until what has changed so far is in the store."""
        wanted = self._started + 1
        await workflow.wait_condition(lambda: self._erased or self._finished >= wanted)

    def skip(self, committed: str | None) -> None:
        """Drops the first commit if `begin` has made it, and no signal has come in between."""
        if committed and committed == commits.pending(self._run):
            self._run.stored_events = len({change.id for change in self._run.changes})
            self._run.changes, self._run.entries = [], []
            self._started = self._finished = 1
            self._plan = self._stored = self._run.plan.digest

    async def commit(self) -> None:
        run = self._run
        commit = commits.take(run, moment(self._started))
        commit.plan, self._plan = None if run.plan.digest == self._plan else run.plan, run.plan.digest
        self._started += 1
        if not await self._send(commit):
            self._erased = True
            transitions.end(self._run, "cancelled", "The user was erased.")
        self._stored = self._plan
        if (parent := self._run.checkpoint.parent) and (standing := (commit.status, commit.cause)) != self._told:
            self._told = standing
            with suppress(FailureError):  # It has ended, or will look when it is revived.
                await workflow.get_external_workflow_handle(parent.id).signal(jobs.CHILD_CHANGED, parent.visit)
        self._finished += 1

    async def _send(self, commit: Commit) -> Receipt:
        whole, payload, summary = self._run.checkpoint.data(), commit.data(), _headline(commit)
        base, self._base = self._base, None
        receipt: Receipt = STALE
        if base and base.room > 0 and commit.changes and not (commit.result or commit.plan):
            patch = patches.between(base.checkpoint, whole)
            receipt = await self._local.call(jobs.COMMIT, payload | {"base": base.mark, "patch": patch}, summary)
            room = base.room - len(to_json(patch))
            if receipt == STALE:  # A store that was restored may lack the run altogether.
                payload["plan"] = self._run.plan.stored
        if receipt == STALE:
            receipt = await self._local.call(jobs.COMMIT, payload | {"checkpoint": whole}, summary)
            room = _PATCHES_PER_WHOLE * len(to_json(whole))
        if isinstance(receipt, str):
            self._base = _Base(receipt, whole, room)
        self._run.stored_events = events_stored(receipt)
        return receipt


def _headline(commit: Commit) -> str:
    for change in commit.changes:
        if change.event.kind == "decided":
            return f"{change.state}: {change.event.decision} by {shortened(change.event.by[:40], 200)}"
        if change.event.kind in _HEADLINES:
            return f"{_HEADLINES[change.event.kind]} {change.state}"
    return "save"
