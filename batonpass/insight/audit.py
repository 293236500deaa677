"""What each agent reads and writes, and where sensitive values and strangers' text can go."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from batonpass.insight.exposure import Way, ways
from batonpass.protocol.keys import Schema
from batonpass.protocol.plan import Plan, Step
from batonpass.protocol.values import Json


@dataclass(frozen=True)
class Access:
    agent: str
    reads: list[str]
    writes: list[str]
    learns: list[str]
    enforce: bool


@dataclass(frozen=True)
class SensitivePath:
    key: str
    written_by: list[str]
    read_by: list[str]
    masked_for: list[str]  # Agents that see what a reader wrote, and have no grant.
    reaches: list[str]  # Tasks and tools that are given what a reader wrote, unmasked.


@dataclass(frozen=True)
class Audit:
    agents: list[Access]
    schema: dict[str, dict[str, Json]]
    read_never_written: list[str]
    written_never_read: list[str]
    sensitive: list[SensitivePath]
    from_strangers: list[Way]
    # Keys on which the user's word can become a rule.
    user_can_enforce: list[str] = field(default_factory=list)
    trusts: list[str] | None = None


def audit(plan: Plan, schema: Schema, plans: Mapping[str, Plan]) -> Audit:
    """Audits one pipeline. `plans` has the plans of its children, by name."""
    agents = _agents(plan, schema)
    read = {key for agent in agents for key in agent.reads}
    written = {key for agent in agents for key in agent.writes}
    learned = {key for agent in agents if agent.learns for key in agent.writes}
    return Audit(
        agents=agents,
        schema={key: schema.spec(key).model_dump() for key in sorted(read | written)},
        read_never_written=sorted(read - written),
        written_never_read=sorted(written - read),
        user_can_enforce=sorted(filter(plan.trusts_user, learned)),
        trusts=plan.trusts,
        sensitive=[_path(plan, agents, key) for key in schema.sensitive if key in read | written],
        from_strangers=ways(plan, plans),
    )


def _agents(plan: Plan, schema: Schema) -> list[Access]:
    agents = []
    for name, step in plan.steps.items():
        conduct = step.conduct
        if conduct and _is_masked(step):
            reads = schema.matching(conduct.grant.reads)
            writes = schema.matching(conduct.grant.writes)
            learns = [source.path for source in conduct.learns]
            agents.append(Access(name, reads, writes, learns, conduct.enforce))
    return agents


def _is_masked(step: Step) -> bool:
    return step.kind == "agent" or bool(step.calling and step.calling.masked)


def _path(plan: Plan, agents: list[Access], key: str) -> SensitivePath:
    readers = [access.agent for access in agents if key in access.reads]
    tainted = set(readers)  # The steps whose output may hold the value.

    def is_fed(name: str) -> bool:
        step = plan.steps[name]
        feeders = {source.root for source in step.needs} | set(step.branches)
        owner = name.partition(".")[0]
        if owner != name:
            feeders.add(owner)
        return bool(feeders & tainted)

    unmasked = {name for name, step in plan.steps.items() if not _is_masked(step)}
    while newly_fed := set(filter(is_fed, unmasked - tainted)):
        tainted |= newly_fed
    others = [access.agent for access in agents if access.agent not in readers]
    callers = [name for name, step in plan.steps.items() if step.calling]
    return SensitivePath(
        key=key,
        written_by=[access.agent for access in agents if key in access.writes],
        read_by=readers,
        masked_for=list(filter(is_fed, others)),
        reaches=[name for name in callers if name in tainted and name not in readers],
    )
