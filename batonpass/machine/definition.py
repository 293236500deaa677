"""`Machine`: a pipeline's states, checked as a whole when they are defined."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, Field

from batonpass.errors import InputError, MachineError, suggest
from batonpass.machine.compile import graph, subjects, threads
from batonpass.machine.compile.audience import audience_of
from batonpass.machine.compile.catalogue import Catalogue
from batonpass.machine.compile.scope import Scope, seconds
from batonpass.machine.compile.steps import StepCompiler, branch_types, output_type
from batonpass.machine.compile.typecheck import fits
from batonpass.machine.dates import zone_named
from batonpass.machine.states import Budget, Checked, Parallel, State
from batonpass.protocol.keys import check_patterns
from batonpass.protocol.plan import AGAIN, END, INPUT, ITEM, REJECTED, Plan, Source, Spending, Step
from batonpass.protocol.values import encode

RESERVED = (END, REJECTED, INPUT, ITEM, AGAIN, *graph.POLICIES)
MAX_PLAN_BYTES = 600_000


@dataclass(frozen=True, kw_only=True)
class Machine(metaclass=Checked):
    """A pipeline's states, and how a run moves between them.

    A machine is checked when it is created. A mistake raises `MachineError`: a state that cannot be
    reached, say, or one that reads an output that may not exist yet.

    Args:
        input: The Pydantic model of a run's input.
        states: The states, by name. A run starts in the first.
        result: The state whose output is the run's output. By default, the state that ran last.
        budget: What one run may spend before it parks.
        trusts: The keys under which the user's own words can become rules that are enforced, such
            as `"style.*"`. By default, none.
        where: The context in which a run reads beliefs, such as `{"channel": "input.channel"}`.
        timezone: The zone in which agents are told the date: a name such as `"Europe/Paris"`, or a
            path into the input such as `"input.zone"`.
        audience: The groups that may see the runs. By default, the groups that the machine's
            reviews name in `to`, or else everybody.
    """

    input: type[BaseModel]
    states: Mapping[str, State]
    result: str | None = None
    budget: Budget = field(default_factory=Budget)
    trusts: Sequence[str] = ()
    where: Mapping[str, str] = field(default_factory=dict)
    timezone: str | None = None
    audience: Annotated[Sequence[str], Field(min_length=1)] | None = None

    @cached_property
    def catalogue(self) -> Catalogue:
        """The user's classes and functions that the plan names. Compiling `plan` fills it."""
        return Catalogue()

    @cached_property
    def plan(self) -> Plan:
        """The machine compiled to data. A run records it at its start, and follows it."""
        self._check_names()
        steps = self._compile_states()
        budget = self.budget
        plan = Plan(
            start=next(iter(self.states)),
            input=self.catalogue.sent_shape(self.input),
            steps={
                step.name: step.model_copy(update={"place": place})
                for place, step in enumerate(steps)
            },
            result=self.result,
            trusts=check_patterns(self.trusts),
            where={name: self._where_source(name, path) for name, path in self.where.items()},
            budget=Spending(
                tokens=budget.tokens,
                cost=budget.cost,
                steps=budget.steps,
                time=seconds(budget.time),
            ),
            timezone=self._compile_timezone(),
            traces=any(step.calling for step in steps),
        )
        threads.assign_parts(plan)
        plan.audience = audience_of(self, plan)
        return plan

    @cached_property
    def output(self) -> Any:
        """The type of a run's output, or `Any` if that depends on how the run ends."""
        if self.result:
            return output_type(self.states[self.result])
        last_states = [
            arrow.origin
            for arrow in graph.arrows(self.plan)
            if arrow.target == END and (arrow.produces or arrow.label != "rejected")
        ]
        types = {output_type(self.states[name]) for name in last_states}
        may_end_in_wait = any(self.plan.steps[name].kind == "wait" for name in last_states)
        if len(types) == 1 and not may_end_in_wait:
            return types.pop()
        return Any

    def check(self) -> None:
        """Raises `MachineError` if the machine has a mistake. Creating a machine calls this."""
        subjects.check_shared(self.plan.steps.values())
        size = len(encode(self.plan.data()).encode())
        if size > MAX_PLAN_BYTES:
            raise MachineError(
                f"Instructions and schemas take {size:,} bytes, and the limit is "
                f"{MAX_PLAN_BYTES:,}. Keep long reference text in knowledge."
            )

    _checked = check  # Called by the metaclass.

    def _compile_states(self) -> list[Step]:
        types = {INPUT: self.input}
        for name, state in self.states.items():
            with _in_state(name):
                types[name] = output_type(state)
        steps: list[Step] = []
        for name, state in self.states.items():
            with _in_state(name):
                if state.then is None:
                    raise MachineError(
                        "say what follows it with `then`: a state's name, END or a Route."
                    )
                steps += StepCompiler(name, types, self.catalogue).compile(state)
            if isinstance(state, Parallel):
                steps += self._compile_branches(state, Scope(name, types, self.catalogue))
        return steps

    def _compile_branches(self, parallel: Parallel, outer: Scope) -> list[Step]:
        steps: list[Step] = []
        for name, branch in parallel.branches.items():
            with _in_state(name):
                if branch.then is not None:
                    raise MachineError("a branch has no `then`; its Parallel says what follows.")
                types = branch_types(parallel, outer)
                steps += StepCompiler(name, types, self.catalogue).compile(branch)
        return steps

    def _compile_timezone(self) -> Source | str | None:
        if self.timezone is None:
            return None
        scope = Scope("timezone", {INPUT: self.input}, self.catalogue)
        try:
            if not self.timezone.startswith(f"{INPUT}."):
                return zone_named(self.timezone).key
            source = scope.path(self.timezone)
        except (MachineError, InputError) as error:
            raise MachineError(f"`timezone` is {self.timezone!r}: {error}") from None
        if not fits(scope.source_type(source), str | None):
            raise MachineError(
                f"`timezone` must name a text field, and {self.timezone!r} is not one."
            )
        return source

    def _where_source(self, name: str, path: str) -> Source:
        scope = Scope(name, {INPUT: self.input}, self.catalogue)
        try:
            if not path.startswith(f"{INPUT}."):
                raise MachineError(f"it must be a field of the input, such as '{INPUT}.{name}'.")
            return scope.path(path)
        except MachineError as error:
            raise MachineError(f"`where` reads {path!r} for {name!r}: {error}") from None

    def _check_names(self) -> None:
        if not self.states:
            raise MachineError("A machine needs at least one state.")
        if self.result is not None and self.result not in self.states:
            hint = suggest(self.result, self.states)
            raise MachineError(f"`result` is {self.result!r}, which is no state. {hint}")
        names = list(self.states)
        for state in self.states.values():
            if isinstance(state, Parallel):
                names.extend(state.branches)
        for name in names:
            # A state names its output's schema, and providers restrict those names.
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,47}", name):
                raise MachineError(f"State {name!r}: use up to 48 letters, digits, '_' and '-'.")
            if name in RESERVED:
                raise MachineError(f"State {name!r}: that name is reserved.")
            if names.count(name) > 1:
                raise MachineError(f"State {name!r}: that name is taken.")


@contextmanager
def _in_state(name: str) -> Iterator[None]:
    """Puts the state's name in front of any `MachineError`."""
    try:
        yield
    except MachineError as error:
        raise MachineError(f"State {name!r}: {error}") from None
