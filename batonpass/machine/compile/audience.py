"""The groups that may see a machine's runs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from batonpass.errors import MachineError
from batonpass.protocol.plan import Plan, is_path
from batonpass.protocol.values import bad_name

if TYPE_CHECKING:
    from batonpass.machine.definition import Machine


def audience_of(machine: "Machine", plan: Plan) -> list[str]:
    """The groups that may see a machine's runs, or an empty list for everybody.

    If the machine states no `audience`, these are the groups that its reviews ask. Some of those
    may be paths into the input.
    """
    children = dict(_descendants(machine))
    askers = {group: f"State {state!r}" for state, group in plan.deciders}
    for name, child in children.items():
        askers |= {
            group: f"The child {name!r}" for _, group in child.plan.deciders if not is_path(group)
        }
    if machine.audience is None:
        audience = set(askers)
    else:
        audience = set(machine.audience)
        _check_stated(audience, askers)
    for name, child in children.items():
        if child.audience is None:
            continue
        if not audience or not audience.issubset(child.audience):
            ours = ", ".join(sorted(audience)) or "everybody"
            raise MachineError(
                f"The child {name!r} is only for {', '.join(child.audience)}, but a child has its "
                f"parent's audience, which is {ours}. Narrow this machine's `audience`."
            )
    return sorted(audience)


def _descendants(machine: "Machine") -> Iterator[tuple[str, "Machine"]]:
    for name, workflow in machine.catalogue.workflows.items():
        if child := getattr(workflow, "machine", None):
            yield name, child
            yield from _descendants(child)


def _check_stated(audience: set[str], askers: dict[str, str]) -> None:
    for group in sorted(audience):
        if bad_name(group) or is_path(group):
            raise MachineError(f"`audience` takes the names of groups, and {group!r} is not one.")
    for group, asker in askers.items():
        if not is_path(group) and group not in audience:
            raise MachineError(
                f"{asker} asks the group {group!r}, which is not in `audience`. Add it there."
            )


def narrowed_reviews(machine: "Machine") -> list[str]:
    """The steps whose reviews name no group, in a machine whose audience was inferred.

    Such a review is only for that audience, which the author may not expect.
    """
    if machine.audience is not None or not machine.plan.audience:
        return []
    return [
        step.name
        for step in machine.plan.steps.values()
        if any(gate.to is None for gate in step.gates)
    ]
