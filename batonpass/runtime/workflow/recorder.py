"""The workflow's side of a commit."""

from contextlib import suppress
from dataclasses import dataclass

from pydantic_core import to_json
from temporalio import workflow
from temporalio.exceptions import FailureError

from batonpass.machine.engine import commits, transitions
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs, patches
from batonpass.protocol.checkpoint import Ending
from batonpass.protocol.commits import (
    Change,
    Commit,
    EndedBefore,
    Erased,
    Receipt,
    RunResult,
    Stale,
    Stored,
    read_receipt,
)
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


class Recorder:
    def __init__(self, run: Run, local: LocalActivities) -> None:
        self._run, self._local = run, local
        self._started = self._finished = 0
        self._closed = False  # The store takes no more commits of this execution.
        self._seed = run.seed()
        self._plan = self._stored = ""
        self._base: _Base | None = None
        self._told: object = None if run.checkpoint.active else ("running", None)
        self.stored_result: RunResult | None = None  # If the store had another ending than this execution came to.

    @property
    def behind(self) -> bool:
        """Each execution commits at least once, so that the store knows which one is current."""
        run = self._run
        if self._closed:
            return bool(self.stored_result and run.format.logs_late_refusals and _refusals(run.changes))
        return bool(run.changes or run.entries) or not self._started or self._plan != run.plan.digest or self.was_reset

    @property
    def was_reset(self) -> bool:
        """Since the last commit. A reset shows only as a new seed."""
        return self._run.format.commits_after_reset and self._seed != self._run.seed() and not self._closed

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
        await workflow.wait_condition(lambda: self._closed or self._finished >= wanted)

    def skip(self, committed: str | None) -> None:
        """Drops the first commit if release 0.2.0's `begin` has made it, and no signal has come in between."""
        if committed and committed == commits.pending(self._run):
            self._run.changes, self._run.entries = [], []
            self._started = self._finished = 1
            self._plan = self._stored = self._run.plan.digest

    async def commit(self, unchecked: int) -> None:
        run = self._run
        run.checkpoint.unchecked = unchecked
        if self.was_reset:  # They ended in the timeline that was left.
            run.checkpoint.spans = None
        commit = commits.take(run, self._moment())
        if self._closed:
            late = commit.model_copy(update={"changes": _refusals(commit.changes), "only_refusals": True})
            await self._local.call(jobs.COMMIT, late, "note what came too late")
            return
        if self.was_reset or not self._started:  # A reset to the very start shows in no change of seed.
            commit.after_reset = commit.execution != workflow.info().original_execution_run_id
        if run.plan.digest != self._plan or commit.after_reset:  # A reset may have undone an upgrade.
            commit.plan = run.plan
        self._plan = run.plan.digest
        self._seed = run.seed()
        self._started += 1
        self._heed(await self._send(commit))
        self._stored = self._plan
        await self._tell_parent(commit)
        self._finished += 1

    def _moment(self) -> jobs.Moment:
        info = workflow.info()
        return jobs.Moment(
            id=info.workflow_id,
            task_queue=info.task_queue,
            at=workflow.time(),
            execution=info.run_id,
            position=jobs.position(info.get_current_history_length(), self._started),
        )

    async def _send(self, commit: Commit) -> Receipt:
        """As a patch if it can be, and whole if the store turns that down."""
        whole, payload, summary = self._run.checkpoint.data(), commit.data(), _headline(commit)
        base, self._base = self._base, None
        if base and base.room > 0 and commit.changes and not (commit.result or commit.plan):
            patch = patches.between(base.checkpoint, whole)
            content: dict[str, Json] = {"base": base.mark, "patch": patch}
            room = base.room - len(to_json(patch))
        else:
            content = {"checkpoint": whole}
            room = _PATCHES_PER_WHOLE * len(to_json(whole))
        receipt = read_receipt(await self._local.call(jobs.COMMIT, payload | content, summary))
        if isinstance(receipt, Stale):  # A store that was restored may lack the run altogether.
            content = {"checkpoint": whole, "plan": self._run.plan.stored}
            room = _PATCHES_PER_WHOLE * len(to_json(whole))
            receipt = read_receipt(await self._local.call(jobs.COMMIT, payload | content, summary))
        if isinstance(receipt, Stored) and receipt.mark:
            self._base = _Base(receipt.mark, whole, room)
        return receipt

    def _heed(self, receipt: Receipt) -> None:
        run = self._run
        match receipt:
            case Stored():
                run.stored_events = receipt.events
                if receipt.cancelled:
                    transitions.cancel(run)
            case Erased():
                self._closed = True
                transitions.end(run, "cancelled", "The user was erased.")
            case EndedBefore(result=result):
                self._closed = True
                self.stored_result = result
                transitions.end(run, result.status, result.reason)
                run.checkpoint.ending = Ending(status=result.status, reason=result.reason)

    async def _tell_parent(self, commit: Commit) -> None:
        parent, status = self._run.checkpoint.parent, (commit.status, commit.cause)
        if self.stored_result:
            status = self.stored_result.status, None
        if parent is None or status == self._told:
            return
        self._told = status
        with suppress(FailureError):  # It has ended, or will look when it is revived.
            sender = [commit.id] if parent.rounds else []  # A parent from before format 3 goes by its visit alone.
            await workflow.get_external_workflow_handle(parent.id).signal(
                jobs.CHILD_CHANGED, args=[parent.visit, *sender]
            )


def _refusals(changes: list[Change]) -> list[Change]:
    return [change for change in changes if change.event.kind == "refused"]


def _headline(commit: Commit) -> str:
    for change in commit.changes:
        if change.event.kind == "decided":
            return f"{change.state}: {change.event.decision} by {shortened(change.event.by[:40], 200)}"
        if change.event.kind in _HEADLINES:
            return f"{_HEADLINES[change.event.kind]} {change.state}"
    return "save"
