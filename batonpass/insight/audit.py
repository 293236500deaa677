"""Which agent of a pipeline reads and writes what, and where sensitive values and strangers' text
can travel.
"""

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
    """`plans` has those of its children, by name."""
    agents = [
        Access(
            name,
            schema.matching(conduct.grant.reads),
            schema.matching(conduct.grant.writes),
            [source.path for source in conduct.learns],
            conduct.enforce,
        )
        for name, step in plan.steps.items()
        if (conduct := step.conduct) and _is_masked(step)
    ]
    read, written = (
        {key for a in agents for key in a.reads},
        {key for a in agents for key in a.writes},
    )
    return Audit(
        agents=agents,
        schema={key: schema.spec(key).model_dump() for key in sorted(read | written)},
        read_never_written=sorted(read - written),
        written_never_read=sorted(written - read),
        user_can_enforce=sorted(
            {key for a in agents if a.learns for key in a.writes if plan.trusts_user(key)}
        ),
        trusts=plan.trusts,
        sensitive=[_path(plan, agents, key) for key in schema.sensitive if key in read | written],
        from_strangers=ways(plan, plans),
    )


def _is_masked(step: Step) -> bool:
    return step.kind == "agent" or bool(step.calling and step.calling.masked)


def _path(plan: Plan, agents: list[Access], key: str) -> SensitivePath:
    readers = [access.agent for access in agents if key in access.reads]
    carriers = set(readers)

    def is_fed(name: str) -> bool:
        step = plan.steps[name]
        origins = (
            {source.root for source in step.needs}
            | set(step.branches)
            | {name.partition(".")[0]} - {name}
        )
        return bool(origins & carriers)

    while (
        new := {name for name, step in plan.steps.items() if not _is_masked(step) and is_fed(name)}
        - carriers
    ):
        carriers |= new
    return SensitivePath(
        key=key,
        written_by=[access.agent for access in agents if key in access.writes],
        read_by=readers,
        masked_for=[
            access.agent
            for access in agents
            if access.agent not in readers and is_fed(access.agent)
        ],
        reaches=[
            name
            for name, step in plan.steps.items()
            if step.calling and name in carriers and name not in readers
        ],
    )
