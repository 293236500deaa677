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
        """A child pipeline has one only if one of its own calls has."""
        if step.calling is None or step.calling.effect == "none":
            return False
        return step.child is None or any(
            map(self.has_effect, self.services.plans[step.child].steps.values())
        )

    def had_effect(self, pipeline: str, call: KnownCall) -> bool:
        """By today's plan, if that still has its step."""
        step = self.services.plans[pipeline].steps.get(call.state)
        return self.has_effect(step) if step else call.has_effect

    async def check_models(self) -> None:
        """Raises `SetupError` for a model that could never answer."""
        steps = (step for plan in self.services.plans.values() for step in plan.steps.values())
        for choice in {step.prompting.model for step in steps if step.prompting}:
            await (
                await self.services.models.get(self.services.memory.settings.model_named(choice))
            ).check()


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
    """For a pipeline and its children. With a `model`, every agent asks that one."""
    application.machine(pipeline)
    if model:
        require_model_name("--model", model, settings)
    async with aclosing(
        Plugin(application, settings.model_copy(update=_SETTINGS), model=stand_in)
    ) as plugin:
        services, plans, names = plugin.services, {}, [pipeline]
        await services.database.migrate()
        for name in names:
            try:
                plans[name] = _for_rehearsing(
                    await with_tools_listed(services, services.plans[name]), model
                )
            except CodeError as error:
                raise SetupError(str(error)) from None
            names += sorted(
                {step.child for step in plans[name].steps.values() if step.child} - set(names)
            )
        yield Stage(replace(services, plans=plans), CostMeter(max_cost))


def require_model_name(option: str, name: str, settings: Settings) -> None:
    """An agent's unknown alias means the main model.

    Here that would compare a model with itself.
    """
    if not (name == "local" or ":" in name or name in settings.models):
        hint = suggest(name, settings.models) if settings.models else ""
        raise SetupError(
            f"{option} takes PROVIDER:NAME, `local` or an alias, and {name!r} is none. {hint}".strip()
        )


def _for_rehearsing(todays: Plan, model: str | None) -> Plan:
    plan = Plan.model_validate(todays.stored)
    for step in plan.steps.values():
        if step.prompting and model:
            step.prompting.model = model
        if step.kind == "agent":
            step.on_failure = "park"  # A default must not pass for its answer.
        if step.review:
            step.review.samples = 1  # They only feed a gate, which a rehearsal does not consult.
    return plan
