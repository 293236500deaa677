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
_ENCLOSED_BYTES = 5000  # The limit for an enclosed commit, which stays in history.
# Patches may add up to this many times the bytes of the whole checkpoint. That bounds what a reader
# must apply.
_PATCHES_PER_WHOLE = 4


@dataclass(frozen=True)
class _Base:
    """The checkpoint as the store has it, on which the next patch builds."""

    revision: str
    checkpoint: dict[str, Json]
    room: int  # The bytes of patches that may still be built on it.


@dataclass(frozen=True)
class _Outgoing:
    """A commit that is ready to send."""

    commit: Commit
    payload: dict[str, Json]  # The commit as JSON, without its plan and its checkpoint.
    checkpoint: dict[str, Json]
    content: dict[str, Json]  # The checkpoint as it is sent: whole, or as a patch.
    size: int  # The size of `content`.
    room: int  # As in `_Base`, once the commit is stored.
    summary: str


class Recorder:
    def __init__(self, run: Run, local: LocalActivities) -> None:
        self._run = run
        self._local = local
        self._started = 0  # Commits that have been taken from the run.
        self._finished = 0  # Commits that the store has answered.
        self._closed = False  # The store takes no more commits of this execution.
        self._seed = run.seed()
        self._sent_plan = ""  # The plan's digest at the last commit.
        self._stored_plan = ""  # The plan's digest at the last receipt.
        self._base: _Base | None = None
        self._enclosed: _Outgoing | None = None  # Kept until it is known to be stored.
        # The activity that had the enclosed commit has ended without confirming it.
        self._is_overdue = False
        # The status and cause that the parent was last told. It takes a new child to be running.
        self._parent_knows: object = None if run.checkpoint.active else ("running", None)
        # The store's ending, if that is not the one that this execution came to.
        self.stored_result: RunResult | None = None

    @property
    def behind(self) -> bool:
        """Whether there is something to commit.

        Each execution commits at least once, so that the store knows which one is current.
        """
        run = self._run
        if self._is_overdue:
            return True
        if self._closed:
            return bool(
                self.stored_result and run.format.logs_late_refusals and _too_late(run.changes)
            )
        if run.changes or run.entries or not self._started:
            return True
        return self._sent_plan != run.plan.digest or self.was_reset

    @property
    def was_reset(self) -> bool:
        """Whether the run was reset since the last commit. A reset shows only as a new seed.

        The seed from before the first commit says nothing. It depends on whether an update came
        with the first workflow task, and a replay lacks an update that was refused.
        """
        if not self._run.format.commits_after_reset or not self._started or self._closed:
            return False
        return self._seed != self._run.seed()

    @property
    def plan(self) -> str:
        """The plan's digest, once the store has it."""
        return self._stored_plan

    @property
    def unsaved(self) -> bool:
        return self.behind or self._finished < self._started

    async def caught_up(self) -> None:
        """Waits until what has changed so far is in the store."""
        wanted = self._started + 1
        await workflow.wait_condition(lambda: self._closed or self._finished >= wanted)

    def skip(self, committed: str | None) -> None:
        """Drops the first commit if release 0.2.0's `begin` has made it.

        The commit is kept if a signal has added to it since.
        """
        if committed and committed == commits.pending(self._run):
            self._run.changes = []
            self._run.entries = []
            self._started = self._finished = 1
            self._sent_plan = self._stored_plan = self._run.plan.digest

    async def commit(self, unchecked: int, *, may_enclose: bool = False) -> Json:
        """Commits what has changed, and returns None.

        With `may_enclose` it may return the commit instead, for the caller to enclose in the next
        job and to `confirm`.
        """
        run = self._run
        if self._enclosed:
            await self.flush()
            return None
        run.checkpoint.unchecked = unchecked
        if self.was_reset:
            run.checkpoint.spans = None  # The spans ended in the timeline that was left.
            # `after_reset` cannot decide this: a replay of the first commit sees it differently.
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
        if run.plan.digest != self._sent_plan or commit.after_reset:
            commit.plan = run.plan
        self._sent_plan = run.plan.digest
        self._seed = run.seed()
        self._started += 1
        outgoing = self._outgoing(commit)
        enclosed = self._enclose(outgoing) if may_enclose else None
        if enclosed:
            return enclosed
        await self._deliver(outgoing)
        return None

    def _enclose(self, outgoing: _Outgoing) -> Json:
        """The commit as a job carries it, or None if it must be sent by itself."""
        commit = outgoing.commit
        if not self._run.format.encloses_commits or not _is_routine(self._run, commit):
            return None
        if self._has_news_for_parent(commit):
            return None
        payload = outgoing.payload
        size = outgoing.size + _stable_size([payload["changes"], payload.get("entries")])
        if size > _ENCLOSED_BYTES:
            return None
        commit.revision = payload["revision"] = digest(commit.execution, commit.position)[:12]
        self._enclosed = outgoing
        enclosed = payload | outgoing.content
        if commit.plan:
            enclosed["plan"] = commit.plan.digest
        return enclosed

    def confirm(self, enclosed: dict[str, Json], stored_events: int) -> None:
        """Notes the end of the activity that had a commit enclosed.

        `stored_events` comes from its outcome, and is 0 if that does not confirm the commit.
        """
        if self._enclosed is None or self._enclosed.commit.revision != enclosed["revision"]:
            return
        if not stored_events:
            self._is_overdue = True
            return
        outgoing = self._enclosed
        self._enclosed = None
        receipt = Stored(kind="stored", events=stored_events, revision=outgoing.commit.revision)
        self._apply_receipt(outgoing, receipt)
        self._finished += 1

    async def flush(self) -> None:
        """Sends the commit that was enclosed in a job, if it is not yet known to be stored."""
        outgoing = self._enclosed
        self._enclosed = None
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
        """Prepares a commit, with its checkpoint as a patch if it can be one."""
        whole = self._dump_checkpoint()
        summary = commit_label(self._run.plan, commit)
        payload = commit.model_dump(mode="json", exclude_defaults=True, exclude={"plan"})
        base = self._base
        self._base = None
        must_be_whole = commit.result or commit.plan or not commit.changes
        if base and base.room > 0 and not must_be_whole:
            patch = patches.between(base.checkpoint, whole)
            size = _stable_size(patch)
            content: dict[str, Json] = {"base": base.revision, "patch": patch}
            return _Outgoing(commit, payload, whole, content, size, base.room - size, summary)
        return _as_whole(commit, payload, whole, summary)

    def _dump_checkpoint(self) -> dict[str, Json]:
        """The checkpoint as JSON, sharing its list of message ids.

        Those are most of a long conversation's checkpoint. The list is replaced and never changed,
        so it needs no copy, and no comparison while it is the same one.
        """
        checkpoint = self._run.checkpoint
        whole = checkpoint.model_dump(mode="json", exclude_defaults=True, exclude={"message_ids"})
        if checkpoint.message_ids:
            whole["message_ids"] = checkpoint.message_ids
        return whole

    async def _deliver(self, outgoing: _Outgoing) -> None:
        """Stores a commit. If the store turns its patch down, the whole checkpoint is sent."""
        commit = outgoing.commit
        plan = self._run.plan
        payload = dict(outgoing.payload)
        if commit.plan:
            payload["plan"] = commit.plan.stored
        receipt = await self._send(payload, outgoing)
        if isinstance(receipt, Stale):
            outgoing = _as_whole(commit, outgoing.payload, outgoing.checkpoint, outgoing.summary)
            payload["plan"] = plan.stored  # A store that was restored may lack the run altogether.
            receipt = await self._send(payload, outgoing)
        self._apply_receipt(outgoing, receipt)
        await self._tell_parent(commit)
        self._finished += 1

    async def _send(self, payload: dict[str, Json], outgoing: _Outgoing) -> Receipt:
        recorded = await self._local.call(jobs.COMMIT, payload | outgoing.content, outgoing.summary)
        return read_receipt(recorded)

    def _apply_receipt(self, outgoing: _Outgoing, receipt: Receipt) -> None:
        run = self._run
        self._stored_plan = self._sent_plan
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
        if self._run.checkpoint.parent is None:
            return False
        return (commit.status, commit.cause) != self._parent_knows

    async def _tell_parent(self, commit: Commit) -> None:
        parent = self._run.checkpoint.parent
        status = commit.status, commit.cause
        if self.stored_result:
            status = self.stored_result.status, None
        if parent is None or status == self._parent_knows:
            return
        self._parent_knows = status
        args = [parent.visit]
        if parent.rounds:  # A parent from before format 3 has none, and goes by its visit alone.
            args.append(commit.id)
        with suppress(FailureError):  # The parent has ended, or will look when it is revived.
            handle = workflow.get_external_workflow_handle(parent.id)
            await handle.signal(jobs.CHILD_CHANGED, args=args)


def _too_late(changes: list[Change]) -> list[Change]:
    """The changes that are still sent once the store has said that the run had ended.

    They are the refusals, and the messages that were taken meanwhile, which the store refuses.
    """
    return [change for change in changes if change.event.kind in ("refused", "message")]


def _stable_size(value: Json) -> int:
    """A value's bytes as JSON, without its digits.

    The size decides which commands are issued, so the last digit of a time must not count.
    """
    return len(to_json(value).translate(None, b"0123456789"))


def _as_whole(
    commit: Commit, payload: dict[str, Json], checkpoint: dict[str, Json], summary: str
) -> _Outgoing:
    size = _stable_size(checkpoint)
    room = _PATCHES_PER_WHOLE * size
    return _Outgoing(commit, payload, checkpoint, {"checkpoint": checkpoint}, size, room, summary)


def _is_routine(run: Run, commit: Commit) -> bool:
    """Whether only the next step waits for a commit.

    A commit with inline calls is not routine, since its label in history has their names.
    """
    if commit.status != "running" or commit.abandoned or inline.calls_in(run.plan, commit.changes):
        return False
    kinds = {change.event.kind for change in commit.changes}
    return bool(kinds) and kinds <= _ENCLOSABLE
