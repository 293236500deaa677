"""The guards that may stop a call or an output.

Each answers with `Pass`, `AskAgain`, `Hold` or `Refuse`.
"""

from dataclasses import dataclass
from typing import TypeAlias

from batonpass.memory.beliefs.requirements import Findings, check
from batonpass.protocol.outcomes import Produced
from batonpass.protocol.plan import Function, ReviewRule
from batonpass.protocol.values import Json, clip, printable, text_of
from batonpass.runtime.activities import rules
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.isolation import offload


@dataclass(frozen=True)
class Pass:
    pass


@dataclass(frozen=True)
class AskAgain:
    """The output's author is told the reason. After enough tries, a person decides."""

    reason: str


@dataclass(frozen=True)
class Hold:
    """A person decides."""

    reason: str
    needs_person: bool = False  # No deadline may approve it.


@dataclass(frozen=True)
class Refuse:
    """The call is not made."""

    reason: str


Guarded: TypeAlias = Pass | AskAgain | Hold | Refuse


def apply(produced: Produced, *results: Guarded) -> None:
    """Tells the engine what the guards made of an output."""
    for result in results:
        match result:
            case AskAgain() | Refuse():
                produced.violations.append(result.reason)
            case Hold():
                produced.doubts.append(result.reason)
                produced.needs_person |= result.needs_person


async def precondition(context: StepContext, arguments: dict[str, Json]) -> Pass | Refuse:
    function = context.step.calling.precondition if context.step.calling else None
    if function is None:
        return Pass()
    reason = _objection(function, await rules.ask_about_call(context, function, arguments))
    return Refuse(reason) if reason else Pass()


async def approval(context: StepContext, arguments: dict[str, Json]) -> Pass | Hold:
    gate = context.step.approve
    if gate is None:
        return Pass()
    if gate.when is None:
        return Hold(f"{context.step.name} needs approval before it acts.")
    return _by_rule(gate.when, await rules.ask_about_call(context, gate.when, arguments))


async def review_rule(context: StepContext, gate: ReviewRule | None, output: Json) -> Pass | Hold:
    if gate is None or gate.when is None:
        return Pass()
    return _by_rule(gate.when, await rules.ask(context, gate.when, output))


async def own_check(context: StepContext, output: Json) -> Guarded:
    function = context.step.check
    if function is None:
        return Pass()
    try:
        reason = _objection(function, await rules.ask(context, function, output))
    except CodeError as error:  # The check itself is broken, so asking again would not help.
        if error.cause == "code_missing":
            raise
        return Hold(f"It could not be checked: {error}", needs_person=True)
    return AskAgain(reason) if reason else Pass()


async def requirements(context: StepContext, output: Json) -> Findings:
    """Checks an output against the user's latest beliefs, which may be newer than its prompt."""
    profile = await context.memory.profiles.for_run(context.job.run.user, context.job.run.key)
    beliefs = context.beliefs(profile)
    prompting = context.step.prompting
    if prompting and prompting.cites:
        output = output | {prompting.cites: None}
    text = text_of(output)

    def call_check(name: str, *arguments: Json) -> Json:
        return context.code.find(name)(*arguments)

    return await offload(lambda: check(text, beliefs, profile.schema, call_check))


def enforced(findings: Findings) -> list[Guarded]:
    return [
        *map(AskAgain, findings.violations),
        *(Hold(reason, needs_person=True) for reason in findings.reviews),
    ]


def _objection(function: Function, returned: object) -> str | None:
    if not isinstance(returned, str | None):
        raise CodeError(
            "code_failed",
            f"{function.name} must return None or a reason, not {type(returned).__name__}.",
        )
    return printable(clip(returned, 1000)) if returned else None


def _by_rule(function: Function, returned: object) -> Pass | Hold:
    """Holds if a review's `when` returned something true. A text is taken as the reason."""
    if not returned:
        return Pass()
    if isinstance(returned, str):
        return Hold(returned[:500])
    return Hold(f"The rule {function.name.rpartition(':')[2]} applies.")
