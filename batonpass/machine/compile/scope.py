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
    """Compiles the paths, functions and reviews of one state.

    `types` has the type of everything that the state could read, and `needs` collects what it does
    read. A function's *subject* is the output or the argument that the function is about.
    """

    def __init__(self, name: str, types: Mapping[str, Any], catalogue: Catalogue) -> None:
        self.name = name
        self.types = types
        self.catalogue = catalogue
        self.needs: list[Source] = []
        # The path that gives a Task's function its first argument, if one does.
        self.first_argument = ""

    def path(self, path: str) -> Source:
        """Parses a path, such as `"writer.title?"`, and checks that it names something."""
        first, *fields = path.removesuffix("?").split(".")
        root = first.removesuffix("[*]")
        every = first.endswith("[*]")
        if root not in self.types or (every and root in (INPUT, ITEM)):
            raise MachineError(
                f"it reads {root!r}, which is not a state. {suggest(root, self.types)}"
            )
        fields = typecheck.stored_path(self.types[root], fields)
        return Source(root=root, fields=fields, optional=every or path.endswith("?"), every=every)

    def source(self, path: str) -> Source:
        """Parses a path, and adds it to what the state needs."""
        source = self.path(path)
        if source not in self.needs:
            self.needs.append(source)
        return source

    def check(self, function: states.Function | None, output: Any) -> Function | None:
        """Compiles a `check`, which may not ask for other values in place of the output."""
        if function is None:
            return None
        compiled = self.guard(function, output, {})
        named = subjects.named_values(compiled)
        if named and not subjects.takes_subject(compiled):
            raise subjects.no_subject_error(compiled, named[-1])
        return compiled

    def guard(
        self, function: states.Function, subject: Any, arguments: Mapping[str, Any]
    ) -> Function:
        """Compiles a check or a precondition."""
        returned = signature(function).return_annotation
        if not fits(returned, str | None):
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
        """Compiles a function that is about the subject, such as `when`, `once` or a route.

        The function may take only other values, provided that none could be mistaken for the
        subject.
        """
        compiled = self.function(function, subject, arguments, has_calls=has_calls)
        if subjects.takes_subject(compiled):
            return compiled
        named = subjects.named_values(compiled)
        if arguments and self.first_argument in named:
            # The state's output is the first argument too, but only that has a reviewer's edit.
            compiled.params[self.first_argument] = SUBJECT
            return compiled
        for name in named:
            wanted = signature(function).parameters[name].annotation
            if wanted is Any:
                wanted = self.types[name]
            if name != INPUT and subjects.could_be(subject, wanted):
                raise subjects.no_subject_error(compiled, name)
        return compiled

    def source_type(self, source: Source) -> Any:
        kind = typecheck.field_type(self.types[source.root], source.fields)
        if source.every:
            return GenericAlias(list, kind)
        if source.optional and kind is not None:
            return kind | None
        return kind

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
        """Compiles a user's function, by finding where each of its parameters comes from.

        A parameter gets the activity's argument, or else the state's output, that it is named
        after. A first parameter with any other name gets the subject. `user` gets the run's user if
        none of that applies or, with `user_first`, always.
        """
        compiled = Function(name=self.catalogue.name(function))
        if inspect.iscoroutinefunction(function):
            raise MachineError(f"{function.__name__} must be a plain function, not `async`.")
        for position, (name, parameter) in enumerate(signature(function).parameters.items()):
            # In a function with a subject and no arguments, the state's own name is the subject.
            means_subject = name == self.name and has_subject and not arguments
            kind: Any
            if name == "user" and user_first:
                origin = USER
                kind = str
            elif name in arguments:
                origin = f"${name}"
                kind = arguments[name]
            elif name in self.types and not means_subject:
                has_default = parameter.default is not parameter.empty
                source = self.source(f"{name}?" if has_default else name)
                origin = name
                kind = self.types[source.root]
            elif has_calls and name == "calls" and self.name != "calls":
                origin = CALLS
                kind = list[states.Call]
            elif has_subject and (position == 0 or name == self.name):
                origin = SUBJECT
                kind = subject
            elif name == "user":
                origin = USER
                kind = str
            else:
                hint = suggest(name, [*self.types, *arguments])
                raise MachineError(
                    f"{function.__name__} takes `{name}`, which names no state. {hint}"
                )
            if not fits(kind, parameter.annotation):
                raise MachineError(
                    f"{function.__name__} wants {label(parameter.annotation)} as `{name}`, "
                    f"but gets {label(kind)}."
                )
            compiled.params[name] = origin
            if parameter.annotation is Any and typecheck.is_users_model(kind):
                compiled.classes[name] = self.catalogue.name(kind)
        return compiled

    def review_rule(
        self,
        review: states.Review | None,
        subject: Any,
        arguments: Mapping[str, Any],
        *,
        has_confidence: bool,
        rejected: str,
    ) -> ReviewRule | None:
        """Compiles a `Review`. `rejected` is where a rejection leads if the review does not say."""
        if review is None:
            return None
        self._check_review(review, subject, has_confidence=has_confidence)
        when = self.rule(review.when, subject, arguments) if review.when else None
        shows = None
        if review.shows is not None:
            shows = [self.path(path) for path in review.shows]
        editable = None
        if review.editable is not None:
            editable = [_editable(path, subject, arguments) for path in review.editable]
        return ReviewRule(
            below=review.below,
            max_error=review.max_error,
            probability=review.probability,
            matters=list(review.matters),
            samples=review.samples,
            examples=review.examples,
            when=when,
            to=review.to,
            shows=shows,
            editable=editable,
            rejected=review.rejected or rejected,
            recheck=review.recheck,
            learn=review.learn,
            remind=seconds(review.remind),
            escalate=seconds(review.escalate),
            escalate_to=review.escalate_to,
            deadline=seconds(review.deadline),
            on_deadline=review.on_deadline,
        )

    def _check_review(self, review: states.Review, subject: Any, *, has_confidence: bool) -> None:
        if (review.below or review.max_error) and not has_confidence:
            raise MachineError("only an output has a confidence, for `below` or `max_error`.")
        if review.samples > 1 and not review.max_error:
            raise MachineError("`samples` is evidence for a gate, so it needs `max_error`.")
        for path in review.matters:
            typecheck.field_type(subject, path.split("."))  # Raises if there is no such field.
        if bool(review.escalate) != bool(review.escalate_to):
            raise MachineError("`escalate` (when) and `escalate_to` (to whom) go together.")
        for delay in (review.remind, review.escalate):
            if delay and review.deadline and delay >= review.deadline:
                raise MachineError("a reminder or an escalation must come before the deadline.")
        for group in (review.to, review.escalate_to):
            if group and is_path(group):
                source = self.source(group)
                if not fits(self.source_type(source), str | None):
                    raise MachineError(f"a review's group must be a string, and {group!r} is not.")


def seconds(duration: timedelta | None) -> float | None:
    return duration.total_seconds() if duration else None


def _editable(path: str, subject: Any, arguments: Mapping[str, Any]) -> str:
    """An `editable` path as it is stored. For a call, it begins with the name of a parameter."""
    if not arguments:
        return ".".join(typecheck.stored_path(subject, path.split(".")))
    parameter, *fields = path.split(".")
    if parameter not in arguments:
        hint = suggest(parameter, arguments)
        raise MachineError(f"`editable` names {parameter!r}, which is no parameter. {hint}")
    return ".".join([parameter, *typecheck.stored_path(arguments[parameter], fields)])
