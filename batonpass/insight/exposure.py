"""The ways by which strangers' text can reach an effect or a URL, and what guards each."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush
from itertools import pairwise

from batonpass.machine.files import FILE
from batonpass.origins.content import words_of
from batonpass.protocol.json_schema import alternatives
from batonpass.protocol.plan import INPUT, ITEM, Calling, Plan, Step
from batonpass.protocol.threads import sides_of
from batonpass.protocol.values import Json, encode

_URL_NAMES = {"url", "urls", "uri", "uris", "link", "links", "href"}


@dataclass(frozen=True)
class Way:
    source: str
    why: str  # Why strangers can write the source's text.
    through: list[str]
    reaches: str
    does: str
    guards: list[str]


@dataclass
class _Flow:
    """How text flows between the steps of a pipeline and its children.

    A child's steps are named `caller/step`.
    """

    steps: dict[str, Step] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    leads_to: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, plan: Plan, plans: Mapping[str, Plan], prefix: str = "") -> None:
        if not prefix and _has_files(plan.input.json_schema):
            self.sources[INPUT] = "it may have files"
        for step in plan.steps.values():
            name = prefix + step.name
            self.steps[name] = step
            if why := _why_strangers_write(step, plan):
                self.sources[name] = why
            for feeder in dict.fromkeys(_feeders(step, plan)):
                self.leads_to[prefix + feeder].append(name)
            if step.child and step.child in plans:
                self._add_child(name, plans[step.child], plans)

    def _add_child(self, caller: str, child: Plan, plans: Mapping[str, Plan]) -> None:
        self.add(child, plans, f"{caller}/")
        self.leads_to[caller].append(f"{caller}/{INPUT}")
        for step in child.steps.values():
            if step.kind != "tool" and child.result in (None, step.name):
                self.leads_to[f"{caller}/{step.name}"].append(caller)

    def paths_from(self, source: str) -> list[list[str]]:
        """The least guarded path to each step that a source reaches.

        A guarded path must not hide an unguarded one to the same step.
        """
        found: dict[str, list[str]] = {}
        pending = [self._ranked([source, name]) for name in self.leads_to[source]]
        heapify(pending)
        while pending:
            *_, path = heappop(pending)
            if path[-1] not in found:
                found[path[-1]] = path
                for name in self.leads_to[path[-1]]:
                    heappush(pending, self._ranked([*path, name]))
        return list(found.values())

    def _ranked(self, path: list[str]) -> tuple[int, int, int, list[str]]:
        """A path as a heap entry, on which the least guarded comes first, and then the shortest."""
        passed = self.outputs_on(path).values()
        always_reviewed = sum(bool(step.review and step.review.always) for step in passed)
        guards = sum(len(_guards_on_output("", step)) for step in passed)
        return always_reviewed, guards, len(path), path

    def outputs_on(self, path: list[str]) -> dict[str, Step]:
        """The steps whose output is on a path.

        An agent's tools, and a call's child, run before it has one.
        """
        names = [
            name for name, after in pairwise(path) if not after.startswith((f"{name}.", f"{name}/"))
        ]
        return {name: self.steps[name] for name in names if name in self.steps}

    def guards_on_outputs(self, path: list[str]) -> list[str]:
        guards = []
        for name, step in self.outputs_on(path).items():
            guards += _guards_on_output(name, step)
        return guards


def ways(plan: Plan, plans: Mapping[str, Plan]) -> list[Way]:
    """Finds every way in one pipeline. `plans` has the plans of its children, by name."""
    flow = _Flow()
    flow.add(plan, plans)
    found = []
    for source, why in flow.sources.items():
        for path in flow.paths_from(source):
            step = flow.steps.get(path[-1])
            if step is None:
                continue
            if does := _risk_of(step):
                guards = _guards_on_call(step) + flow.guards_on_outputs(path)
                found.append(Way(source, why, path[1:-1], path[-1], does, guards))
    return found


def _why_strangers_write(step: Step, plan: Plan) -> str | None:
    if step.prompting and (step.prompting.query or step.prompting.episodes):
        return "it recalls passages or earlier runs"
    if step.kind == "wait" and step.output:
        if step.name not in sides_of(plan).waits:
            return "its messages are not the user's"
        return "its messages may have files" if _has_files(step.output.json_schema) else None
    if step.calling is None or step.child:
        return None
    if step.calling.outside:
        return "it is `outside`"
    trusted = "and is not `outside`, so a whole field of its result counts as known"
    if step.callee and step.callee.kind == "mcp":
        return f"it is an MCP server's, {trusted}"
    if step.calling.effect != "none":
        return None
    if _takes_a_url(step.calling):
        return f"it reads a URL, {trusted}"
    if _returns_any_text(step):
        return f"it returns text, {trusted}"
    return None


def _returns_any_text(step: Step) -> bool:
    schema = step.output.json_schema if step.output else {}
    options = alternatives(schema, schema)
    return any(
        option.get("type", "string") == "string" and "enum" not in option for option in options
    )


def _has_files(schema: Json) -> bool:
    return encode(FILE) in encode(schema)


def _feeders(step: Step, plan: Plan) -> Iterator[str]:
    """The steps whose text a step gets, or whose route chooses it."""
    for source in step.needs:
        if source.root == ITEM:
            parent = plan.parent_of(step.name.partition(".")[0])
            if parent and parent.each:
                yield parent.each.root
        else:
            yield source.root
    yield from step.branches
    if step.kind == "tool":
        yield step.name.partition(".")[0]
    if step.prompting:
        yield from step.prompting.tools
    if step.history:
        yield from (source.root for source in (*step.history.user, *step.history.assistant))
    for other in plan.steps.values():
        edges = other.then.edges.values()
        may_choose_it = len(edges) > 1 and any(edge.to == step.name for edge in edges)
        may_hand_to_it = other.prompting and step.name in other.prompting.handoffs
        if may_choose_it or may_hand_to_it:
            yield other.name


def _risk_of(step: Step) -> str | None:
    """What a step does that strangers must not steer, if anything.

    A call to a child does nothing itself: the child's own steps are listed instead.
    """
    if step.calling is None or step.child:
        return None
    if step.calling.effect != "none":
        return "has an effect"
    if _takes_a_url(step.calling):
        return "reads a URL"
    return "may read a URL" if step.callee and step.callee.kind == "mcp" else None


def _takes_a_url(calling: Calling) -> bool:
    """Whether a parameter, or a field of one, is a URL by its type or its name."""
    for model in (calling.takes, *calling.takes.get("$defs", {}).values()):
        for name, schema in model.get("properties", {}).items():
            if words_of(name) & _URL_NAMES or '"format":"uri' in encode(schema):
                return True
    return False


def _guards_on_call(step: Step) -> list[str]:
    calling = step.calling
    assert calling is not None
    found = []
    if calling.targets is None:
        found.append("targets: none is named, so only mail addresses and URLs")
    elif calling.targets:
        found.append(f"targets: {', '.join(calling.targets)}")
    if calling.bind:
        found.append(f"bound: {', '.join(calling.bind)}")
    if calling.precondition:
        found.append(f"precondition: {calling.precondition.name.rpartition(':')[2]}")
    if step.approve and step.approve.when:
        found.append(f"approval when: {step.approve.when.name.rpartition(':')[2]}")
    elif step.approve:
        found.append("approval: always")
    return found


def _guards_on_output(name: str, step: Step) -> list[str]:
    found = []
    if step.review:
        found.append(f"review of {name}: {'always' if step.review.always else 'sometimes'}")
    if step.check:
        found.append(f"check of {name}: {step.check.name.rpartition(':')[2]}")
    if step.is_grounded:
        found.append(f"grounded: {name}")
    return found
