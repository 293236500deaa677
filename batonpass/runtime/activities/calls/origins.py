"""The guard on a call's targets.

It gathers the run's sources, from which `batonpass.origins` decides.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from batonpass.errors import InputError, NotFoundError
from batonpass.machine.files import files_in
from batonpass.memory.beliefs.masking import Mask
from batonpass.origins import sources, wording
from batonpass.origins.content import Content, Target
from batonpass.origins.literals import literals_of
from batonpass.origins.targets import targets_in
from batonpass.origins.tracing import (
    Computed,
    Hearsay,
    Source,
    TrustedText,
    Values,
    origin_of,
    origins_of,
    sighting_of,
)
from batonpass.protocol.outcomes import Tracing
from batonpass.protocol.plan import INPUT, USER, Function, Plan
from batonpass.protocol.values import Json
from batonpass.reading.documents import MAX_CHARACTERS
from batonpass.runtime.activities import guards, rules
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.isolation import text_work
from batonpass.runtime.activities.past import Past
from batonpass.store import texts

# Targets. Their lines are kept in the checkpoint, so they must also fit the visit's allowance,
_LISTED = 10
_LEAST_CHARACTERS = 1000  # or this if it is more.
_FILES, _PASSAGES = 5, 3


@dataclass(frozen=True)
class Subject:
    """A call's arguments, the paths to its targets as in a plan, and their schema."""

    arguments: Json
    named: list[str] | None
    parameters: Json

    def targets(self) -> list[Target]:
        return targets_in(self.arguments, self.named, self.parameters)


@dataclass
class Trace:
    """The targets of one call, each with its known origin if it has one."""

    context: StepContext
    subject: Subject
    origins: dict[Target, str | None] = field(default_factory=dict)
    pasts: list[tuple[Plan, Past]] = field(default_factory=list)
    others: list[Source] = field(default_factory=list)  # The sources that are in no past.

    @property
    def unknown(self) -> list[Target]:
        return [target for target, origin in self.origins.items() if origin is None]

    @property
    def guarded(self) -> guards.Pass | guards.Hold:
        if self.unknown:
            return guards.Hold("A target of this call has no known origin.", needs_person=True)
        return guards.Pass()

    def look_in_the_record(self) -> None:
        for target in self.unknown:
            recorded = [
                source for _, past in self.pasts for source in past.origins.bearing_on(target)
            ]
            self.origins[target] = origin_of(target, [*recorded, *self.others])

    def look_also_in(self, more: Sequence[Source]) -> None:
        self.others += more
        self.origins |= origins_of(self.unknown, self._sources)

    @property
    def _sources(self) -> list[Source]:
        return [
            *(source for _, past in self.pasts for source in past.origins.sources),
            *self.others,
        ]

    async def for_a_reviewer(self) -> Tracing | None:
        if not self.origins:
            return None
        if await asyncio.to_thread(self._unseen):
            self.others += await _files(self.context, self.pasts)
            self.others += await _passages(
                self.context, self.pasts, await asyncio.to_thread(self._unseen)
            )
        lines = await asyncio.to_thread(self._lines, (await self.context.profile()).mask())
        return Tracing(targets=self.subject.named, origins=lines, has_unknown=bool(self.unknown))

    def _unseen(self) -> list[Target]:
        return [
            target
            for target in self.unknown[:_LISTED]
            if sighting_of(target, self._sources) is None
        ]

    def _lines(self, mask: Mask) -> list[str]:
        ordered = sorted(self.origins, key=lambda target: self.origins[target] is not None)
        lines, room = [], max(self.context.job.allowance, _LEAST_CHARACTERS)
        for target in ordered[:_LISTED]:
            if room <= 0:
                break
            lines.append(self._line(target, mask))
            room -= len(lines[-1])
        if rest := ordered[len(lines) :]:
            lines.append(
                wording.the_rest(len(rest), sum(self.origins[target] is None for target in rest))
            )
        return lines

    def _line(self, target: Target, mask: Mask) -> str:
        name = wording.named(target, self.subject.arguments, mask)
        if origin := self.origins[target]:
            return wording.known(name, mask.text(origin))
        return wording.unknown(name, target, sighting_of(target, self._sources), mask)


async def trace(
    context: StepContext, subject: Subject, given: dict[str, Json], nearby: Sequence[Source] = ()
) -> Trace:
    """`given` are the step's own arguments.

    `nearby` are the sources that this attempt has, and the record has not.
    """
    found = Trace(context, subject)
    if subject.named == [] or not context.plan.traces:
        return found
    found.origins = dict.fromkeys(await text_work(len(str(subject.arguments)), subject.targets))
    if not found.origins:
        return found
    found.pasts = await _pasts(context)
    found.others = [*(sources.in_plan(plan) for plan, _ in found.pasts), *_in_the_job(context)]
    if len(found.origins) > _LISTED or any(past.origins.has_large for _, past in found.pasts):
        await asyncio.to_thread(found.look_in_the_record)
    else:
        found.look_in_the_record()
    if found.unknown:
        more = [*nearby, await _rules(context), *await _from_functions(context, given)]
        await asyncio.to_thread(found.look_also_in, more)
    return found


async def _pasts(context: StepContext) -> list[tuple[Plan, Past]]:
    """The run's own, after those of its parents."""
    services = context.services
    found = [(context.plan, await context.recorded_past())]
    while lineage := found[0][1].lineage:
        # The parent may have gone on since.
        as_it_was = context.job.run.model_copy(update={"key": lineage.past})
        found.insert(
            0, (await services.plan(lineage.plan), await services.pasts.of(as_it_was, lineage.past))
        )
    for plan, past in found:
        await past.index_origins(plan)
    return found


def _in_the_job(context: StepContext) -> list[Source]:
    """Binding vouches for a message, but not for what an agent or a stranger wrote."""
    steps, calling = context.plan.steps, context.step.calling
    assert calling is not None
    found: list[Source] = [Values("the run's user", Content(context.job.run.user))]
    for source in calling.bind.values():
        if source.root in steps and steps[source.root].kind == "wait":
            found.append(
                Values(f"`{source.path}`, to which it is bound", Content(context.read(source)))
            )
    seen = {root: value for root, value in context.values.items() if root not in (INPUT, USER)}
    return found + [
        Hearsay(sources.output_of(root), Content(value)) for root, value in seen.items()
    ]


async def _rules(context: StepContext) -> TrustedText:
    profile = await context.profile()
    held = [belief for belief in profile.beliefs(where=context.where) if belief.rule]
    wanted = [belief.value for belief in held if profile.schema.spec(belief.key).check != "absent"]
    return TrustedText("a rule that was set for this user", Content(wanted))


async def _from_functions(context: StepContext, arguments: dict[str, Json]) -> list[Source]:
    """The step's arguments if a function gave them, and the instructions that functions give."""
    found: list[Source] = []
    if context.step.calling and (function := context.step.calling.args):
        found.append(
            _computed(
                context, f"the function `{function.name.rpartition(':')[2]}`", function, arguments
            )
        )
    for function in context.plan.instructing:
        with suppress(CodeError):  # Its agent may not have run yet, so that it lacks its inputs.
            found.append(
                _computed(
                    context,
                    sources.INSTRUCTIONS,
                    function,
                    await rules.ask(context, function, None),
                )
            )
    return found


def _computed(context: StepContext, name: str, function: Function, returned: Json) -> Computed:
    given = [context.values.get(root) for root in function.params.values()]
    return Computed(
        name,
        Content(returned),
        Content(given),
        Content(literals_of(context.code.find(function.name))),
    )


async def _files(context: StepContext, pasts: list[tuple[Plan, Past]]) -> list[Source]:
    holders = [past.entries[at].output for _, past in pasts for at in past.with_files]
    latest = list({file.digest: file for file in files_in([holders, context.values])}.values())[
        -_FILES:
    ]
    found: list[Source] = []
    for file in latest:
        with suppress(InputError, NotFoundError):
            text = await context.memory.passages(context.job.run.user, file, size=MAX_CHARACTERS)
            found.append(Hearsay(wording.document("file", file.name), Content(text)))
    return found


async def _passages(
    context: StepContext, pasts: list[tuple[Plan, Past]], targets: list[Target]
) -> list[Source]:
    """Of shared documents alone.

    The user's memory may quote runs that this call's reviewers may not see.
    """
    if not any(
        step.prompting and step.prompting.query for plan, _ in pasts for step in plan.steps.values()
    ):
        return []
    run, memory = context.job.run, context.memory
    _, *shared = await memory.database.read(texts.owners_for, run.user, run.key)
    hits = [
        hit
        for target in targets
        for hit in await memory.searcher.search(shared, target.value, _PASSAGES)
    ]
    return [Hearsay(wording.document("passage", hit.id), Content(hit.text)) for hit in hits]
