"""When an execution whose history is long continues as new.

It starts nothing more, and waits for its activities to end. If one is slow, the other branches go
on until that one has ended, and it then tries again with twice the patience.
"""

from collections.abc import Collection

from temporalio import workflow

from batonpass.machine.engine.run import Run

_FIRST_PATIENCE = 3.0  # Seconds.
# Temporal terminates a run at 51,200 events or 50 MB.
_MAX_EVENTS = 40_000
_MAX_BYTES = 30_000_000


class Continuing:
    def __init__(self, run: Run, history_events: int) -> None:
        self._run = run
        self._history_events = history_events
        self._patience = _FIRST_PATIENCE
        self._stragglers: set[str] = set()  # The visits that outlasted the last wait.
        self.gives_up_at: float | None = None  # When the present wait for activities ends.

    def is_draining(self, working: Collection[str]) -> bool:
        """Whether the run should start nothing more, so that it can continue as new.

        `working` are the visits that have an activity under way.
        """
        if not self.history_is_long():
            return False
        if not self._run.format.passes_stragglers or self.cannot_wait:
            self.gives_up_at = None
            return True
        self._stragglers &= set(working)
        if self._stragglers:
            return False
        if self.gives_up_at is None or not working:
            self.gives_up_at = workflow.time() + self._patience
        if workflow.time() < self.gives_up_at:
            return True
        self._stragglers = set(working)
        self._patience *= 2
        self.gives_up_at = None
        return False

    @property
    def cannot_wait(self) -> bool:
        """Whether the history is so full that the run must continue as new at once.

        Its activities are then left behind, as by a lost worker, and the ledger keeps them from
        being repeated.
        """
        info = workflow.info()
        is_full = (
            info.get_current_history_length() > _MAX_EVENTS
            or info.get_current_history_size() > _MAX_BYTES
        )
        return is_full and self._run.format.passes_stragglers

    def history_is_long(self) -> bool:
        info = workflow.info()
        is_long = info.get_current_history_length() > self._history_events
        return is_long or info.is_continue_as_new_suggested() or self.cannot_wait
