"""How many of a user's preferences reach each agent and are obeyed, beside two baselines.

The pipeline runs as a rehearsal, on a Temporal server and in a home of its own, so it touches no
real user.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from batonpass.application import Application
from batonpass.errors import InputError, RefusedError
from batonpass.insight.handoffs import SummaryHandoff, TranscriptHandoff
from batonpass.insight.unattended import example_of, rehearse
from batonpass.memory.beliefs.requirements import contains, count_words
from batonpass.models.base import Reply, Request
from batonpass.models.registry import Models
from batonpass.protocol.keys import OTHER, Schema
from batonpass.protocol.plan import CONVERSATION, INPUT, Plan
from batonpass.protocol.values import Json, text_of
from batonpass.settings import Settings
from batonpass.testing import Harness, harness


@dataclass(frozen=True)
class Plant:
    """A preference that is planted, and how to tell that it arrived and was obeyed."""

    said: str
    value: Json  # What must be in a prompt for the preference to have reached it.
    check: str | None  # It is stored under the schema's key with this `check`, if there is one.
    obeyed: Callable[[str], bool]


PLANTS = (
    Plant(
        'Never use the word "important".',
        "important",
        "absent",
        lambda text: not contains(text, "important"),
    ),
    Plant(
        'Always include the phrase "Happy shipping".',
        "Happy shipping",
        "present",
        partial(contains, phrase="Happy shipping"),
    ),
    Plant(
        "My limit on length is at most 73 words.",
        73,
        "max_words",
        lambda text: count_words(text) <= 73,
    ),
    Plant(
        "I like examples that mention a lighthouse.",
        "lighthouse",
        None,
        lambda text: "lighthouse" in text.lower(),
    ),
    Plant("I dislike exclamation marks.", "exclamation", None, lambda text: "!" not in text),
)
_FILLER = (
    "What time zone is Lisbon in?",
    "How many ounces are in a pound?",
    "Who painted the Night Watch?",
)
CHAT = "\n".join(
    f"User: {line}\nAssistant: Noted."
    for n, plant in enumerate(PLANTS)
    for line in (_FILLER[n % 3], plant.said)
)
METHODS: dict[str, type[TranscriptHandoff] | None] = {
    "batonpass": None,
    "transcript": TranscriptHandoff,
    "summaries": SummaryHandoff,
}


@dataclass
class Score:
    """Sums over `runs`."""

    runs: int = 0
    reached: int = 0
    obeyed: int = 0
    tokens: int = 0


@dataclass
class AgentRetention:
    agent: str
    granted: int  # How many of the planted preferences it may read.
    methods: dict[str, Score] = field(
        default_factory=lambda: {method: Score() for method in METHODS}
    )


@dataclass
class _Spy:
    """Wraps the real models, to note each agent's first prompt and add a baseline's handoff."""

    plan: Plan
    settings: Settings
    models: Models
    handoff: TranscriptHandoff | None = None
    # By agent: the text of its first prompt, and the tokens in it.
    prompts: dict[str, tuple[str, int]] = field(default_factory=dict)

    async def ask(self, request: Request) -> Reply:
        step = self.plan.steps.get(request.name)
        prompting = step.prompting if step else None
        name = self.settings.model_named(prompting.model if prompting else None)
        model = await self.models.get(name)
        if prompting and self.handoff:
            request = self.handoff.added_to(request, prompting.prompt_tokens)
        reply = await model.ask(request)
        if prompting:
            text = "\n".join(turn.text for turn in request.turns)
            self.prompts.setdefault(request.name, (text, reply.input_tokens))
        if prompting and self.handoff and not reply.calls:
            await self.handoff.hear(request.name, reply, model.ask)
        return reply

    async def check(self) -> None:
        model = await self.models.get(self.settings.model)
        await model.check()

    async def prepare(self) -> None:
        model = await self.models.get(self.settings.model)
        await model.prepare()

    async def close(self) -> None:
        await self.models.close()


def _key(plant: Plant, schema: Schema) -> str:
    for key, spec in schema.keys.items():
        if plant.check and spec.check == plant.check:
            return key
    return OTHER


async def retention(
    application: Application,
    pipeline: str,
    settings: Settings,
    *,
    input: dict[str, Json] | None = None,
    runs: int = 1,
    models: Models | None = None,
    progress: Callable[[str], object] = lambda _doing: None,
) -> list[AgentRetention]:
    plan = application.machine(pipeline).plan
    schema = application.schema
    report = {}
    for name, grant in plan.grants.items():
        granted = sum(schema.allows(grant.reads, _key(plant, schema)) for plant in PLANTS)
        report[name] = AgentRetention(name, granted)
    if not report:
        raise InputError(f"The pipeline {pipeline!r} has no agents.")
    given = dict(input or example_of(plan.input.json_schema))
    given.pop(CONVERSATION, None)
    spy = _Spy(plan, settings, models or Models(settings))
    async with harness(application, spy, settings={"model": settings.model}) as test:
        for number, (method, handoff) in enumerate([*METHODS.items()] * runs):
            progress(f"{method}, run {number // len(METHODS) + 1} of {runs}")
            user = f"retention-{number}"
            spy.handoff = None
            spy.prompts = {}
            spoken = {}
            if handoff:
                spy.handoff = handoff(CHAT)
            elif _learns_from_conversation(plan):
                spoken = {CONVERSATION: CHAT}
            else:
                await _plant_in_memory(test, user, schema)
            outputs, problem = await rehearse(
                test, pipeline, application, given | spoken | {"user": user}
            )
            if problem and not outputs.keys() & report.keys():
                raise RefusedError(
                    f"The rehearsal stopped before any agent had answered: {problem}"
                )
            for agent in spy.prompts.keys() & outputs.keys():
                prompt, tokens = spy.prompts[agent]
                _score(report[agent].methods[method], prompt, tokens, text_of(outputs[agent]))
    return [row for row in report.values() if any(score.runs for score in row.methods.values())]


def _learns_from_conversation(plan: Plan) -> bool:
    conducts = [step.conduct for step in plan.steps.values() if step.conduct]
    paths = {source.path for conduct in conducts for source in conduct.learns}
    return f"{INPUT}.{CONVERSATION}" in paths


async def _plant_in_memory(test: Harness, user: str, schema: Schema) -> None:
    for plant in PLANTS:
        key = _key(plant, schema)
        value = plant.said if key == OTHER else plant.value
        await test.memory.observe(user, key, value, firm=key != OTHER)


def _score(score: Score, prompt: str, tokens: int, output: str) -> None:
    score.runs += 1
    score.tokens += tokens
    score.reached += sum(contains(prompt, str(plant.value)) for plant in PLANTS)
    score.obeyed += sum(plant.obeyed(output) for plant in PLANTS)
