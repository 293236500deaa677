"""A stored run as turns: where each began, which calls it made, and how it ended."""

from dataclasses import dataclass, field

from batonpass.insight.rehearsal.answers import KnownCall
from batonpass.machine.compile import graph
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.outcomes import Usage
from batonpass.protocol.plan import OTHERWISE, Plan, Step
from batonpass.protocol.values import Json
from batonpass.store.records import RunInfo


@dataclass
class TurnEnding:
    """How an agent's turn ended: with an output, or by handing the thread on."""

    output: Json = None
    goes_to: str | None = None
    has_output: bool = True
    held: str | None = None  # Why a person was to see its output, whatever a gate would say.
    corrected: str | None = None  # Why it was asked again, if it was.


@dataclass
class AgentTurn:
    """One answer of an agent, with all its calls.

    For a Parallel, the joining of its branches' answers.
    """

    state: str
    visit: str
    at: float
    start: Checkpoint
    plan: Plan  # The one that the run had at the time.
    is_join: bool = False
    calls: list[KnownCall] = field(default_factory=list)
    # By round: the checkpoint after each round of calls that had an effect.
    resumes: dict[int, Checkpoint] = field(default_factory=dict)
    withdrew: list[str] = field(default_factory=list)
    corrected: str | None = None
    ending: TurnEnding | None = None  # None if it was stopped, has failed, or is still under way.
    was_reviewed: bool = False
    case: str | None = None
    # The calls of the Tasks that its output led to. None until that output has been decided.
    tasks: list[KnownCall] | None = None
    usage: Usage = field(default_factory=Usage)
    lacks_calls: bool = False  # Release 0.1.0 kept no arguments.


@dataclass
class Recording:
    run: RunInfo
    plan: Plan
    turns: list[AgentTurn]
    own_agents: int  # How many visits it made to Tasks that wrap somebody's own agent.

    def readings_near(self, turn: AgentTurn) -> list[KnownCall]:
        """The run's successful calls, nearest to a turn first.

        That turn's come first, then the earlier ones from the latest, and then the later ones.
        """
        at = next(at for at, other in enumerate(self.turns) if other is turn)
        ordered = [turn, *reversed(self.turns[:at]), *self.turns[at + 1 :]]
        calls = []
        for each in ordered:
            calls += each.calls
            calls += each.tasks or []
        return [
            call
            for call in calls
            if call.has_ended and call.error is None and call.arguments is not None
        ]


def target_of(step: Step | None, route: str | None) -> str | None:
    """The state that a route leads to, or the route itself if the step has no such edge."""
    edge = step.then.edges.get(route or OTHERWISE) if step else None
    return edge.to if edge else route


def needs_no_agent(plan: Plan, state: str) -> bool:
    """Whether a state follows from what came before it, with no model and no person to ask."""
    members = graph.family(plan, plan.steps[state])
    return all(step.kind in ("task", "parallel") and not step.conduct for step in members)
