"""What all of a worker's activities share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from batonpass.admission.limiter import Limiter
from batonpass.gate.decided_cases import DecidedCases
from batonpass.memory.api import Memory
from batonpass.models.registry import Models
from batonpass.protocol.jobs import Assignment, Host, Job, RunRef
from batonpass.protocol.plan import Plan
from batonpass.runtime.activities.agent.stops import Stops
from batonpass.runtime.activities.calls.effects import Effects
from batonpass.runtime.activities.code import Code
from batonpass.runtime.activities.mcp.servers import Servers
from batonpass.runtime.activities.past import Pasts
from batonpass.store import records
from batonpass.store.blobs import BlobStore
from batonpass.store.database import Database


@dataclass(frozen=True)
class Services:
    host: Host
    plans: Mapping[str, Plan]
    code: Code
    database: Database
    memory: Memory
    decided_cases: DecidedCases
    models: Models
    limiter: Limiter
    effects: Effects
    pasts: Pasts
    stops: Stops
    servers: Servers
    # A test's stand-ins for activities, by step name.
    replacements: Mapping[str, Callable[..., Any]]
    has_followers: bool = True  # False in a replay, whose text must not reach the real run's user.
    _recorded: dict[str, Plan] = field(default_factory=dict)  # By digest.

    async def plan(self, digest: str) -> Plan:
        if digest not in self._recorded:
            own = next((plan for plan in self.plans.values() if plan.digest == digest), None)
            self._recorded[digest] = own or await self.database.read(records.get_plan, digest)
        return self._recorded[digest]

    def blobs_of(self, run: RunRef) -> BlobStore:
        return BlobStore(self.database, run.user, run.began)

    async def job(self, sent: Job | Assignment) -> Job:
        """An assignment with its pages loaded and its steps looked up."""
        if isinstance(sent, Job):
            return sent
        if sent.pages:
            sent = Assignment(**await self.blobs_of(sent.run).load_pages(sent.pages))
        steps = (await self.plan(sent.plan)).steps
        step = steps[sent.visit.state]
        tools = [steps[name] for name in step.prompting.tools] if step.prompting else []
        return Job(**dict(sent), step=step, tools=tools)
