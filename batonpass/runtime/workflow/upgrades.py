"""The workflow's side of an upgrade. The run moves to its new plan by continuing as new."""

from temporalio import workflow
from temporalio.exceptions import FailureError

from batonpass.errors import RefusedError
from batonpass.machine.engine import upgrading
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs
from batonpass.runtime.workflow.local import LocalActivities


class Upgrades:
    def __init__(self, run: Run, local: LocalActivities) -> None:
        self._run = run
        self._local = local
        self._asked = 0

    def ask(self) -> None:
        """Takes the signal that asks for an upgrade.

        A worker of an older release refuses this signal, and the history that it left must replay.
        """
        self._asked += 1
        if not (self._run.format.knows_upgrades or workflow.patched(f"upgrade-{self._asked}")):
            raise RefusedError("a worker of an older release took it")
        upgrading.ask(self._run)

    async def fit(self) -> jobs.Fitting:
        """Asks a worker whether the run fits today's plan."""
        run = self._run
        asked = jobs.Upgrading(
            run=run.ref, plan=run.plan.digest, checkpoint=run.checkpoint, at=run.clock()
        )
        try:
            recorded = await self._local.call(jobs.FIT, asked, "see whether it fits today's plan")
        except FailureError as error:
            return jobs.Fitting(problem=f"it could not be checked: {error.cause or error}")
        return jobs.Fitting(**recorded)
