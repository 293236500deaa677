"""The workflow's side of a commit.

A commit is a local activity, unless it only leads from one step to the next. It is then enclosed in
the next job, whose activity stores it before it does anything else. If that is not known to have
happened when the run has more to commit, the run sends it again itself.
"""

from contextlib import suppress
from dataclasses import dataclass

from pydantic_core import to_json
from temporalio import workflow
from temporalio.exceptions import FailureError

from batonpass.machine.engine import commits, inline, transitions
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
from batonpass.protocol.values import Json, digest
from batonpass.runtime.workflow.display import commit_label
from batonpass.runtime.workflow.local import LocalActivities

_ENCLOSABLE = {"started", "entered", "committed", "message", "learned"}
_ENCLOSED_BYTES = 5000  # It stays in history.
_PATCHES_PER_WHOLE = 4  # By their bytes. It bounds what a reader must apply.


@dataclass(frozen=True)
class _Base:
    """The checkpoint as the store has it, and the bytes of patches that may still be built on it."""

    revision: str
    checkpoint: dict[str, Json]
    room: int


@dataclass(frozen=True)
class _Outgoing:
    commit: Commit
    payload: dict[str, Json]  # The commit as JSON, without its plan and its checkpoint.
    checkpoint: dict[str, Json]
    content: dict[str, Json]  # The checkpoint as it is sent: whole, or as a patch.
    size: int  # Of that.
    room: int  # As in `_Base`, once it is stored.
    summary: str


class Recorder:
    def __init__(self, run: Run, local: LocalActivities) -> None:
        self._run, self._local = run, local
        self._started = self._finished = 0
        self._closed = False  # The store takes no more commits of this execution.
        self._seed = run.seed()
        self._plan = self._stored = ""
        self._base: _Base | None = None
        self._enclosed: _Outgoing | None = None  # Until it is known to be stored.
        self._is_overdue = False  # Its activity has ended without saying so.
        self._told: object = None if run.checkpoint.active else ("running", None)
        # If the store had another ending than this execution came to.
        self.stored_result: RunResult | None = None

    @property
    def behind(self) -> bool:
        """Each execution commits at least once, so that the store knows which one is current."""
        run = self._run
        if self._is_overdue:
            return True
        if self._closed:
            return bool(
                self.stored_result and run.format.logs_late_refusals and _too_late(run.changes)
            )
        return (
            bool(run.changes or run.entries)
            or not self._started
            or self._plan != run.plan.digest
            or self.was_reset
        )

    @property
    def was_reset(self) -> bool:
        """Since the last commit. A reset shows only as a new seed."""
        return (
            self._run.format.commits_after_reset
            and self._seed != self._run.seed()
            and not self._closed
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
        await workflow.wait_condition(lambda: self._closed or self._finished >= wanted)

    def skip(self, committed: str | None) -> None:
        """Drops the first commit if release 0.2.0's `begin` has made it, and no signal has come in
        between.
        """
        if committed and committed == commits.pending(self._run):
            self._run.changes, self._run.entries = [], []
            self._started = self._finished = 1
            self._plan = self._stored = self._run.plan.digest

    async def commit(self, unchecked: int, *, may_enclose: bool = False) -> Json:
        """Returns the commit if it is for the caller to enclose in the next job, and to `confirm`."""
        run = self._run
        if self._enclosed:
            await self.flush()
            return None
        run.checkpoint.unchecked = unchecked
        if self.was_reset:
            run.checkpoint.spans = None  # They ended in the timeline that was left.
            # Not by `after_reset`, which a replay of the first commit sees differently.
            may_enclose = False
        commit = commits.take(run, self._moment())
        if self._closed:
            late = commit.model_copy(
                update={"changes": _too_late(commit.changes), "only_refusals": True}
            )
            await self._local.call(jobs.COMMIT, late, "note what came too late")
            return None
        # A reset to the very start shows in no change of seed.
        if self.was_reset or not self._started:
            commit.after_reset = commit.execution != workflow.info().original_execution_run_id
        # A reset may have undone an upgrade.
        if run.plan.digest != self._plan or commit.after_reset:
            commit.plan = run.plan
        self._plan = run.plan.digest
        self._seed = run.seed()
        self._started += 1
        outgoing = self._outgoing(commit)
        if may_enclose and (enclosed := self._enclose(outgoing)):
            return enclosed
        await self._deliver(outgoing)
        return None

    def _enclose(self, outgoing: _Outgoing) -> Json:
        commit, run = outgoing.commit, self._run
        if not (
            run.format.encloses_commits and _is_routine(run, commit)
        ) or self._has_news_for_parent(commit):
            return None
        payload = outgoing.payload
        if outgoing.size + _bulk([payload["changes"], payload.get("entries")]) > _ENCLOSED_BYTES:
            return None
        commit.revision = payload["revision"] = digest(commit.execution, commit.position)[:12]
        self._enclosed = outgoing
        enclosed = payload | outgoing.content
        if commit.plan:
            enclosed["plan"] = commit.plan.digest
        return enclosed

    def confirm(self, enclosed: dict[str, Json], stored_events: int) -> None:
        """When the activity that had a commit enclosed has ended. As in `Report`."""
        if self._enclosed is None or self._enclosed.commit.revision != enclosed["revision"]:
            return
        if not stored_events:
            self._is_overdue = True
            return
        outgoing, self._enclosed = self._enclosed, None
        self._heed(
            outgoing, Stored(kind="stored", events=stored_events, revision=outgoing.commit.revision)
        )
        self._finished += 1

    async def flush(self) -> None:
        """Makes sure of a commit that was enclosed in a job."""
        outgoing, self._enclosed = self._enclosed, None
        self._is_overdue = False
        if outgoing:
            await self._deliver(outgoing)

    def _moment(self) -> jobs.Moment:
        info = workflow.info()
        return jobs.Moment(
            id=info.workflow_id,
            task_queue=info.task_queue,
            at=workflow.time(),
            execution=info.run_id,
            position=jobs.position(info.get_current_history_length(), self._started),
        )

    def _outgoing(self, commit: Commit) -> _Outgoing:
        """As a patch if it can be."""
        whole, summary = self._dumped(), commit_label(self._run.plan, commit)
        payload = commit.model_dump(mode="json", exclude_defaults=True, exclude={"plan"})
        base, self._base = self._base, None
        if base and base.room > 0 and commit.changes and not (commit.result or commit.plan):
            patch = patches.between(base.checkpoint, whole)
            size = _bulk(patch)
            content: dict[str, Json] = {"base": base.revision, "patch": patch}
            return _Outgoing(commit, payload, whole, content, size, base.room - size, summary)
        return _as_whole(commit, payload, whole, summary)

    def _dumped(self) -> dict[str, Json]:
        """The ids of its messages are most of a long conversation's checkpoint.

        That list is replaced and never changed, so it needs no copy, and no comparison while it is
        the same one.
        """
        checkpoint = self._run.checkpoint
        whole = checkpoint.model_dump(mode="json", exclude_defaults=True, exclude={"message_ids"})
        if checkpoint.message_ids:
            whole["message_ids"] = checkpoint.message_ids
        return whole

    async def _deliver(self, outgoing: _Outgoing) -> None:
        """Sends the whole checkpoint if the store turns a patch down."""
        commit, plan = outgoing.commit, self._run.plan
        payload = dict(outgoing.payload)
        if commit.plan:
            payload["plan"] = commit.plan.stored
        receipt = read_receipt(
            await self._local.call(jobs.COMMIT, payload | outgoing.content, outgoing.summary)
        )
        if isinstance(receipt, Stale):
            outgoing = _as_whole(commit, outgoing.payload, outgoing.checkpoint, outgoing.summary)
            payload["plan"] = plan.stored  # A store that was restored may lack the run altogether.
            receipt = read_receipt(
                await self._local.call(jobs.COMMIT, payload | outgoing.content, outgoing.summary)
            )
        self._heed(outgoing, receipt)
        await self._tell_parent(commit)
        self._finished += 1

    def _heed(self, outgoing: _Outgoing, receipt: Receipt) -> None:
        run = self._run
        self._stored = self._plan
        match receipt:
            case Stored():
                run.stored_events = receipt.events
                if receipt.revision:
                    self._base = _Base(receipt.revision, outgoing.checkpoint, outgoing.room)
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

    def _has_news_for_parent(self, commit: Commit) -> bool:
        return (
            self._run.checkpoint.parent is not None and (commit.status, commit.cause) != self._told
        )

    async def _tell_parent(self, commit: Commit) -> None:
        parent, status = self._run.checkpoint.parent, (commit.status, commit.cause)
        if self.stored_result:
            status = self.stored_result.status, None
        if parent is None or status == self._told:
            return
        self._told = status
        with suppress(FailureError):  # It has ended, or will look when it is revived.
            # A parent from before format 3 goes by its visit alone.
            sender = [commit.id] if parent.rounds else []
            await workflow.get_external_workflow_handle(parent.id).signal(
                jobs.CHILD_CHANGED, args=[parent.visit, *sender]
            )


def _too_late(changes: list[Change]) -> list[Change]:
    """Refusals, and the messages that were taken before the store said that the run had ended.

    It refuses those.
    """
    return [change for change in changes if change.event.kind in ("refused", "message")]


def _bulk(value: Json) -> int:
    """Its bytes, digits aside.

    It decides which commands are given, so the last digit of a time must not count.
    """
    return len(to_json(value).translate(None, b"0123456789"))


def _as_whole(
    commit: Commit, payload: dict[str, Json], checkpoint: dict[str, Json], summary: str
) -> _Outgoing:
    size = _bulk(checkpoint)
    return _Outgoing(
        commit,
        payload,
        checkpoint,
        {"checkpoint": checkpoint},
        size,
        _PATCHES_PER_WHOLE * size,
        summary,
    )


def _is_routine(run: Run, commit: Commit) -> bool:
    """Whether nobody waits on it but the next step.

    One with inline calls is labelled with their names in history.
    """
    if commit.status != "running" or commit.abandoned or inline.calls_in(run.plan, commit.changes):
        return False
    return bool(commit.changes) and all(
        change.event.kind in _ENCLOSABLE for change in commit.changes
    )
