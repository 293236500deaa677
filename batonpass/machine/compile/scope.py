"""What one state can read, and how its functions' parameters are bound to that."""

import inspect
from collections.abc import Mapping
from datetime import timedelta
from types import GenericAlias
from typing import Any

from batonpass.errors import MachineError, suggest
from batonpass.machine import states
from batonpass.machine.compile import subjects, typecheck
from batonpass.machine.compile.catalogue import Catalogue
from batonpass.machine.compile.typecheck import fits, label, signature
from batonpass.protocol.plan import (
    CALLS,
    INPUT,
    ITEM,
    SUBJECT,
    USER,
    Function,
    ReviewRule,
    Source,
    is_path,
)


class Scope:
    """`scope` gives the type of everything that the state could read, and `needs` collects what it
    does.
    """

    def __init__(self, name: str, scope: Mapping[str, Any], catalogue: Catalogue) -> None:
        self.name = name
        self.scope = scope
        self.catalogue = catalogue
        self.needs: list[Source] = []
        # The path that gives a Task's function its first argument, if one does.
        self.first_argument = ""

    def path(self, path: str) -> Source:
        first, *fields = path.removesuffix("?").split(".")
        root, every = first.removesuffix("[*]"), first.endswith("[*]")
        if root not in self.scope or (every and root in (INPUT, ITEM)):
            raise MachineError(
                f"it reads {root!r}, which is not a state. {suggest(root, self.scope)}"
            )
        fields = typecheck.stored_path(self.scope[root], fields)
        return Source(root=root, fields=fields, optional=every or path.endswith("?"), every=every)

    def source(self, path: str) -> Source:
        if (source := self.path(path)) not in self.needs:
            self.needs.append(source)
        return source

    def check(self, function: states.Function | None, output: Any) -> Function | None:
        if function is None:
            return None
        compiled = self.guard(function, output, {})
        if not subjects.takes_subject(compiled) and (named := subjects.named_values(compiled)):
            raise subjects.mistaken(compiled, named[-1])
        return compiled

    def guard(
        self, function: states.Function, subject: Any, arguments: Mapping[str, Any]
    ) -> Function:
        """A check or a precondition."""
        if not fits(returned := signature(function).return_annotation, str | None):
            raise MachineError(
                f"{function.__name__} must return None or a reason, not {label(returned)}."
            )
        return self.rule(function, subject, arguments, has_calls=True)

    def rule(
        self,
        function: states.Function,
        subject: Any,
        arguments: Mapping[str, Any],
        *,
        has_calls: bool = False,
    ) -> Function:
        """A function that judges the subject, unless it plainly asks only for other values."""
        compiled = self.function(function, subject, arguments, has_calls=has_calls)
        if subjects.takes_subject(compiled):
            return compiled
        named = subjects.named_values(compiled)
        if arguments and self.first_argument in named:
            # The same value, until a reviewer edits the call.
            compiled.params[self.first_argument] = SUBJECT
            return compiled
        for name in named:
            annotation = signature(function).parameters[name].annotation
            if name != INPUT and subjects.could_be(
                subject, self.scope[name] if annotation is Any else annotation
            ):
                raise subjects.mistaken(compiled, name)
        return compiled

    def source_type(self, source: Source) -> Any:
        kind = typecheck.field_type(self.scope[source.root], source.fields)
        if source.every:
            return GenericAlias(list, kind)
        return kind | None if source.optional and kind is not None else kind

    def function(
        self,
        function: states.Function,
        subject: Any,
        arguments: Mapping[str, Any],
        *,
        has_subject: bool = True,
        has_calls: bool = False,
        user_first: bool = False,
    ) -> Function:
        """Binds parameters by name: to the activity's arguments or a state. An unknown first is the
        subject.

        `user` is the run's user if it is nothing else or, with `user_first`, even if a state has
        that name.
        """
        compiled = Function(name=self.catalogue.name(function))
        if inspect.iscoroutinefunction(function):
            raise MachineError(f"{function.__name__} must be a plain function, not `async`.")
        for position, (name, parameter) in enumerate(signature(function).parameters.items()):
            kind: Any
            if name == "user" and user_first:
                origin, kind = USER, str
            elif name in arguments:
                origin, kind = f"${name}", arguments[name]
            elif name in self.scope and (name != self.name or arguments or not has_subject):
                optional = parameter.default is not parameter.empty
                origin, kind = name, self.scope[self.source(name + "?" * optional).root]
            elif has_calls and name == "calls" != self.name:
                origin, kind = CALLS, list[states.Call]
            elif has_subject and (position == 0 or name == self.name):
                origin, kind = SUBJECT, subject
            elif name == "user":
                origin, kind = USER, str
            else:
                hint = suggest(name, [*self.scope, *arguments])
                raise MachineError(
                    f"{function.__name__} takes `{name}`, which names no state. {hint}"
                )
            if not fits(kind, parameter.annotation):
                raise MachineError(
                    f"{function.__name__} wants {label(parameter.annotation)} as `{name}`, but gets {label(kind)}."
                )
            compiled.params[name] = origin
            if parameter.annotation is Any and typecheck.is_users_model(kind):
                compiled.classes[name] = self.catalogue.name(kind)
        return compiled

    def gate(
        self,
        review: states.Review | None,
        subject: Any,
        arguments: Mapping[str, Any],
        *,
        confident: bool,
        rejected: str,
    ) -> ReviewRule | None:
        if review is None:
            return None
        if (review.below or review.max_error) and not confident:
            raise MachineError("only an output has a confidence, for `below` or `max_error`.")
        if review.samples > 1 and not review.max_error:
            raise MachineError("`samples` is evidence for a gate, so it needs `max_error`.")
        for path in review.matters:
            typecheck.field_type(subject, path.split("."))
        if bool(review.escalate) != bool(review.escalate_to):
            raise MachineError("`escalate` (when) and `escalate_to` (to whom) go together.")
        for early in (review.remind, review.escalate):
            if early and review.deadline and early >= review.deadline:
                raise MachineError("a reminder or an escalation must come before the deadline.")
        for group in (review.to, review.escalate_to):
            if (
                group
                and is_path(group)
                and not fits(self.source_type(self.source(group)), str | None)
            ):
                raise MachineError(f"a review's group must be a string, and {group!r} is not.")
        return ReviewRule(
            below=review.below,
            max_error=review.max_error,
            probability=review.probability,
            matters=list(review.matters),
            samples=review.samples,
            examples=review.examples,
            when=self.rule(review.when, subject, arguments) if review.when else None,
            to=review.to,
            shows=None if review.shows is None else list(map(self.path, review.shows)),
            editable=None
            if review.editable is None
            else [_editable(p, subject, arguments) for p in review.editable],
            rejected=review.rejected or rejected,
            recheck=review.recheck,
            learn=review.learn,
            remind=seconds(review.remind),
            escalate=seconds(review.escalate),
            escalate_to=review.escalate_to,
            deadline=seconds(review.deadline),
            on_deadline=review.on_deadline,
        )


def seconds(duration: timedelta | None) -> float | None:
    return duration.total_seconds() if duration else None


def _editable(path: str, subject: Any, arguments: Mapping[str, Any]) -> str:
    """An action's paths begin with the name of a parameter."""
    fields = path.split(".")
    if not arguments:
        return ".".join(typecheck.stored_path(subject, fields))
    if fields[0] not in arguments:
        raise MachineError(
            f"`editable` names {fields[0]!r}, which is no parameter. {suggest(fields[0], arguments)}"
        )
    return ".".join([fields[0], *typecheck.stored_path(arguments[fields[0]], fields[1:])])
