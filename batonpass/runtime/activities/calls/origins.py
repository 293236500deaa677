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

_LISTED = 10  # The most targets that a reviewer is shown a line for.
# Those lines are kept in the checkpoint, so they must fit the visit's allowance, or this if more.
_LEAST_CHARACTERS = 1000
# Where else a target may have been seen: the latest files, and the best passages for each target.
_FILES = 5
_PASSAGES = 3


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
        recorded = [source for _, past in self.pasts for source in past.origins.sources]
        return [*recorded, *self.others]

    async def for_a_reviewer(self) -> Tracing | None:
        """Where each target came from, in words, or None if the call has no targets."""
        if not self.origins:
            return None
        if await asyncio.to_thread(self._unseen):
            self.others += await _files(self.context, self.pasts)
            still_unseen = await asyncio.to_thread(self._unseen)
            self.others += await _passages(self.context, self.pasts, still_unseen)
        mask = (await self.context.profile()).mask()
        lines = await asyncio.to_thread(self._lines, mask)
        return Tracing(targets=self.subject.named, origins=lines, has_unknown=bool(self.unknown))

    def _unseen(self) -> list[Target]:
        """The unknown targets that appear in no source at all, among those that get a line."""
        return [
            target
            for target in self.unknown[:_LISTED]
            if sighting_of(target, self._sources) is None
        ]

    def _lines(self, mask: Mask) -> list[str]:
        """A line for each target that there is room for, with the unknown targets first."""
        ordered = sorted(self.origins, key=lambda target: self.origins[target] is not None)
        room = max(self.context.job.allowance, _LEAST_CHARACTERS)
        lines = []
        for target in ordered[:_LISTED]:
            if room <= 0:
                break
            lines.append(self._line(target, mask))
            room -= len(lines[-1])
        if rest := ordered[len(lines) :]:
            unknown = sum(self.origins[target] is None for target in rest)
            lines.append(wording.the_rest(len(rest), unknown))
        return lines

    def _line(self, target: Target, mask: Mask) -> str:
        name = wording.named(target, self.subject.arguments, mask)
        if origin := self.origins[target]:
            return wording.known(name, mask.text(origin))
        return wording.unknown(name, target, sighting_of(target, self._sources), mask)


async def trace(
    context: StepContext, subject: Subject, given: dict[str, Json], nearby: Sequence[Source] = ()
) -> Trace:
    """Finds a call's targets, and the origin of each.

    `given` are the step's own arguments. `nearby` are sources that only this attempt has, and that
    are not in the record.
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
    """The plan and the past of each of the run's ancestors, and last its own."""
    services = context.services
    past = await context.recorded_past()
    found = [(context.plan, past)]
    while lineage := past.lineage:
        # Cached under a key of its own, since the parent may have gone on since.
        as_it_was = context.job.run.model_copy(update={"key": lineage.past})
        plan = await services.plan(lineage.plan)
        past = await services.pasts.of(as_it_was, lineage.past)
        found.insert(0, (plan, past))
    for plan, past in found:
        await past.index_origins(plan)
    return found


def _in_the_job(context: StepContext) -> list[Source]:
    """The sources that the job holds: the run's user, bound values, and states' outputs.

    Binding vouches for a message, but not for what an agent or a stranger wrote.
    """
    steps = context.plan.steps
    calling = context.step.calling
    assert calling is not None
    found: list[Source] = [Values("the run's user", Content(context.job.run.user))]
    for source in calling.bind.values():
        if source.root in steps and steps[source.root].kind == "wait":
            name = f"`{source.path}`, to which it is bound"
            found.append(Values(name, Content(context.read(source))))
    for root, value in context.values.items():
        if root not in (INPUT, USER):
            found.append(Hearsay(sources.output_of(root), Content(value)))
    return found


async def _rules(context: StepContext) -> TrustedText:
    profile = await context.profile()
    held = [belief for belief in profile.beliefs(where=context.where) if belief.rule]
    wanted = [belief.value for belief in held if profile.schema.spec(belief.key).check != "absent"]
    return TrustedText("a rule that was set for this user", Content(wanted))


async def _from_functions(context: StepContext, arguments: dict[str, Json]) -> list[Source]:
    """The step's arguments if a function gave them, and the instructions that functions give."""
    found: list[Source] = []
    calling = context.step.calling
    if calling and calling.args:
        name = f"the function `{calling.args.name.rpartition(':')[2]}`"
        found.append(_computed(context, name, calling.args, arguments))
    for function in context.plan.instructing:
        with suppress(CodeError):  # Its agent may not have run yet, so that it lacks its inputs.
            instructions = await rules.ask(context, function, None)
            found.append(_computed(context, sources.INSTRUCTIONS, function, instructions))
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
    outputs = [past.entries[at].output for _, past in pasts for at in past.with_files]
    distinct = {file.digest: file for file in files_in([outputs, context.values])}
    latest = list(distinct.values())[-_FILES:]
    found: list[Source] = []
    for file in latest:
        with suppress(InputError, NotFoundError):
            text = await context.memory.passages(context.job.run.user, file, size=MAX_CHARACTERS)
            found.append(Hearsay(wording.document("file", file.name), Content(text)))
    return found


async def _passages(
    context: StepContext, pasts: list[tuple[Plan, Past]], targets: list[Target]
) -> list[Source]:
    """The passages that a search for each target finds, if any agent is given passages.

    Only shared documents are searched, since the user's memory may quote runs that this call's
    reviewers may not see.
    """
    steps = (step for plan, _ in pasts for step in plan.steps.values())
    if not any(step.prompting and step.prompting.query for step in steps):
        return []
    run = context.job.run
    memory = context.memory
    _, *shared = await memory.database.read(texts.owners_for, run.user, run.key)
    found: list[Source] = []
    for target in targets:
        for hit in await memory.searcher.search(shared, target.value, _PASSAGES):
            found.append(Hearsay(wording.document("passage", hit.id), Content(hit.text)))
    return found
