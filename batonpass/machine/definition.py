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
from batonpass.machine.compile.steps import StepCompiler, branch_scope, output_type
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
    """A pipeline.

    A run starts in the first of `states`, and its output is that of `result` or the last.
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
        return Catalogue()

    @cached_property
    def plan(self) -> Plan:
        self._check_names()
        scope = {INPUT: self.input}
        for name, state in self.states.items():
            with _in_state(name):
                scope[name] = output_type(state)
        steps: list[Step] = []
        for name, state in self.states.items():
            with _in_state(name):
                if state.then is None:
                    raise MachineError(
                        "say what follows it with `then`: a state's name, END or a Route."
                    )
                steps += StepCompiler(name, scope, self.catalogue).compile(state)
            if isinstance(state, Parallel):
                for branch_name, branch in state.branches.items():
                    with _in_state(branch_name):
                        if branch.then is not None:
                            raise MachineError(
                                "a branch has no `then`; its Parallel says what follows."
                            )
                        compiler = StepCompiler(
                            branch_name,
                            branch_scope(state, Scope(name, scope, self.catalogue)),
                            self.catalogue,
                        )
                        steps += compiler.compile(branch)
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
            where={name: self._context(name, path) for name, path in self.where.items()},
            budget=Spending(
                tokens=budget.tokens,
                cost=budget.cost,
                steps=budget.steps,
                time=seconds(budget.time),
            ),
            timezone=self._zone(),
            traces=any(step.calling for step in steps),
        )
        threads.assign_parts(plan)
        plan.audience = audience_of(self, plan)
        return plan

    @cached_property
    def output(self) -> Any:
        """The type of a run's output, or `Any` if that depends on how it ends."""
        last = (
            [self.result]
            if self.result
            else [
                a.origin
                for a in graph.arrows(self.plan)
                if a.target == END and (a.produces or a.label != "rejected")
            ]
        )
        kinds = {output_type(self.states[name]) for name in last}
        waits = not self.result and any(self.plan.steps[name].kind == "wait" for name in last)
        return kinds.pop() if len(kinds) == 1 and not waits else Any

    def check(self) -> None:
        subjects.check_shared(self.plan.steps.values())
        if (size := len(encode(self.plan.data()).encode())) > MAX_PLAN_BYTES:
            raise MachineError(
                f"Instructions and schemas take {size:,} bytes, and the limit is {MAX_PLAN_BYTES:,}. "
                "Keep long reference text in knowledge."
            )

    _checked = check

    def _zone(self) -> Source | str | None:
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

    def _context(self, name: str, path: str) -> Source:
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
            raise MachineError(
                f"`result` is {self.result!r}, which is no state. {suggest(self.result, self.states)}"
            )
        names = list(self.states)
        names += [
            name
            for state in self.states.values()
            if isinstance(state, Parallel)
            for name in state.branches
        ]
        for name in names:
            # A state names its output's schema, and providers restrict those names.
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,47}", name):
                raise MachineError(f"State {name!r}: use up to 48 letters, digits, '_' and '-'.")
            if name in RESERVED or names.count(name) > 1:
                raise MachineError(
                    f"State {name!r}: that name is {'reserved' if name in RESERVED else 'taken'}."
                )


@contextmanager
def _in_state(name: str) -> Iterator[None]:
    try:
        yield
    except MachineError as error:
        raise MachineError(f"State {name!r}: {error}") from None
