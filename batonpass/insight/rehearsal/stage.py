"""What all the rehearsals of one command share: today's code and plans, the store and the meter."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace

from batonpass.application import Application
from batonpass.errors import SetupError, suggest
from batonpass.insight.rehearsal.answers import KnownCall
from batonpass.insight.rehearsal.meter import CostMeter
from batonpass.models.base import Model
from batonpass.protocol.plan import Plan, Step
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.list_tools import with_tools_listed
from batonpass.runtime.activities.services import Services
from batonpass.runtime.worker.plugin import Plugin
from batonpass.settings import Settings

# A fallback's answers would pass for the model's own, and nobody should wait out an outage here.
_SETTINGS = {"keep_prompts": False, "fallback_model": None, "outage_seconds": 0}


@dataclass(frozen=True)
class Stage:
    services: Services
    meter: CostMeter

    def has_effect(self, step: Step) -> bool:
        """Whether a step has an effect. A child pipeline has one only if one of its calls has."""
        if step.calling is None or step.calling.effect == "none":
            return False
        if step.child is None:
            return True
        return any(map(self.has_effect, self.services.plans[step.child].steps.values()))

    def had_effect(self, pipeline: str, call: KnownCall) -> bool:
        """Whether a recorded call has an effect: by today's plan, if that still has its step."""
        step = self.services.plans[pipeline].steps.get(call.state)
        return self.has_effect(step) if step else call.has_effect

    async def check_models(self) -> None:
        """Raises `SetupError` for a model that could never answer."""
        steps = (step for plan in self.services.plans.values() for step in plan.steps.values())
        for choice in {step.prompting.model for step in steps if step.prompting}:
            name = self.services.memory.settings.model_named(choice)
            model = await self.services.models.get(name)
            await model.check()


@asynccontextmanager
async def open_stage(
    application: Application,
    settings: Settings,
    pipeline: str,
    *,
    model: str | None = None,
    max_cost: float | None = None,
    stand_in: Model | None = None,
) -> AsyncIterator[Stage]:
    """Opens a stage for a pipeline and its children. With a `model`, every agent asks that one."""
    application.machine(pipeline)  # Raises if there is no such pipeline.
    if model:
        require_model_name("--model", model, settings)
    plugin = Plugin(application, settings.model_copy(update=_SETTINGS), model=stand_in)
    async with aclosing(plugin):
        await plugin.services.database.migrate()
        plans = await _plans(plugin.services, pipeline, model)
        yield Stage(replace(plugin.services, plans=plans), CostMeter(max_cost))


async def _plans(services: Services, pipeline: str, model: str | None) -> dict[str, Plan]:
    plans = {}
    names = [pipeline]
    for name in names:  # The list grows as children are found.
        try:
            todays = await with_tools_listed(services, services.plans[name])
        except CodeError as error:
            raise SetupError(str(error)) from None
        plans[name] = _for_rehearsing(todays, model)
        children = {step.child for step in plans[name].steps.values() if step.child}
        names += sorted(children - set(names))
    return plans


def require_model_name(option: str, name: str, settings: Settings) -> None:
    """Refuses an unknown alias.

    An agent would take it for the main model, which would then be compared with itself.
    """
    if not (name == "local" or ":" in name or name in settings.models):
        hint = suggest(name, settings.models) if settings.models else ""
        problem = f"{option} takes PROVIDER:NAME, `local` or an alias, and {name!r} is none."
        raise SetupError(f"{problem} {hint}".strip())


def _for_rehearsing(todays: Plan, model: str | None) -> Plan:
    plan = Plan.model_validate(todays.stored)
    for step in plan.steps.values():
        if step.prompting and model:
            step.prompting.model = model
        if step.kind == "agent":
            step.on_failure = "park"  # A default must not pass for its answer.
        if step.review:
            step.review.samples = 1  # More only feed a gate, which a rehearsal does not consult.
    return plan
