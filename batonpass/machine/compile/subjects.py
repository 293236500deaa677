"""Makes sure that a check, rule or route gets its subject.

The subject is the output or the argument that the function is about. Parameters are filled by name,
so one that is named after a state gets that state's output. Where the author may have meant the
subject, the machine is refused.
"""

from collections.abc import Iterable
from types import NoneType
from typing import Any

from batonpass.errors import MachineError
from batonpass.machine.compile.typecheck import is_model, members
from batonpass.protocol.plan import CALLS, INPUT, ITEM, USER, Function, Step


def takes_subject(function: Function) -> bool:
    """Whether a function gets the subject, or any of a call's arguments."""
    return any(
        origin.startswith("$") and origin not in (CALLS, USER)
        for origin in function.params.values()
    )


def named_values(function: Function) -> list[str]:
    """The parameters that get the input, the item or a state's output."""
    return [name for name, origin in function.params.items() if not origin.startswith("$")]


def could_be(subject: Any, wanted: Any) -> bool:
    """Whether a parameter of the type `wanted` may as well have been written for the subject."""
    kinds = [kind for kind in members(wanted) if kind is not NoneType]
    if subject is Any:
        return not any(map(is_model, kinds))
    return any(_is_a(given, kind) for given in members(subject) for kind in kinds)


def _is_a(given: Any, kind: Any) -> bool:
    if is_model(given) and is_model(kind):
        return issubclass(given, kind)
    return bool(given == kind)


def no_subject_error(function: Function, name: str) -> MachineError:
    called = function.name.rpartition(":")[2].rpartition(".")[2]
    gets = f"the {name}" if name in (INPUT, ITEM) else f"the output of the state {name!r}"
    return MachineError(
        f"{called} would get {gets} as `{name}`, and never the value that it is to judge here. "
        f"Rename `{name}` to get that value, or add a first parameter for it to get both."
    )


def check_shared(steps: Iterable[Step]) -> None:
    """Refuses a parameter that gets the subject in one state, and a state's output in another."""
    uses = [(step, function) for step in steps for function in step.functions]
    subject_parameters = {
        (function.name, name)
        for _, function in uses
        for name, origin in function.params.items()
        if origin.startswith("$") and origin != USER
    }
    for step, function in uses:
        if takes_subject(function) or _has_no_subject(step, function):
            continue
        for name in named_values(function):
            if name != INPUT and (function.name, name) in subject_parameters:
                raise MachineError(f"State {step.name!r}: {no_subject_error(function, name)}")


def _has_no_subject(step: Step, function: Function) -> bool:
    """Whether the function makes a Task's arguments or an agent's instructions."""
    if step.calling and function == step.calling.args:
        return True
    return bool(step.prompting and function == step.prompting.instructing)
