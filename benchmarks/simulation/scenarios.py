"""A scenario: one machine, and what happens to two users' runs of it. It is JSON, so a failure can be run again."""

from random import Random
from typing import Literal

from pydantic import BaseModel

MAX_STAGES = 3
ACTIONS = {
    "message": 7,
    "decision": 7,
    "timer": 3,
    "cancel": 2,
    "retry": 3,
    "reset": 3,
    "terminate": 2,
    "stop_worker": 4,
    "deploy": 2,
    "upgrade": 4,
    "continue_as_new": 2,
    "prune": 1.5,
    "forget": 1,
}
IN_A_LIVE_CHAT = {"write": 8, "burst": 4, "stop": 3, "withdraw": 5, "handoff": 3, "take_over": 3, "hand_back": 3}
_KINDS = {"task": 4, "agent": 4, "chat": 3, "fan_out": 3, "own_agent": 2, "child": 2, "child_tool": 1}


class Stage(BaseModel):
    """One or two states. Each stage leads to the next, however it ends."""

    kind: Literal["task", "agent", "chat", "fan_out", "own_agent", "child", "child_tool", "live"]
    callee: Literal["function", "remote", "workflow", "mcp"] = "function"
    idempotent: bool = False
    once: bool = False
    limited: bool = False  # Its service takes one call at a time.
    approve: Literal["never", "always", "approve", "reject", "park"] = "never"  # Or what its deadline does.
    trouble: Literal["none", "slow", "lands_then_fails", "not_sent"] = "none"
    inner: "Stage | None" = None  # A child's only stage.


class Action(BaseModel):
    name: str
    run: int = 0
    choice: int = 0  # Picks among what is possible by then, such as the open reviews.
    pause: float = 0  # Before it.


class Scenario(BaseModel):
    seed: int
    stages: list[Stage]
    actions: list[Action]
    history_events: int = 4000
    has_targets: bool = False  # A payment's order and amount need a known origin.

    def text(self):
        return self.model_dump_json(exclude_defaults=True)


def generate(seed):
    """Every third machine ends in a live chat, and every second has targets."""
    random, is_live = Random(seed), seed % 3 == 0
    stages = []
    for _ in range(random.choice([0, 0, 1]) if is_live else random.randint(1, MAX_STAGES)):
        has_chat = is_live or any(stage.kind == "chat" for stage in stages)
        kinds = {kind: weight for kind, weight in _KINDS.items() if not (has_chat and kind == "chat")}
        stages.append(_stage(random, _weighted(random, kinds)))
    weights = _some_actions(random, stages)
    if is_live:
        approve = random.choice(["always", "always", "approve", "reject", "park"])
        stages.append(_stage(random, "live").model_copy(update={"once": False, "approve": approve}))
        weights = {name: weight / 2 for name, weight in weights.items()} | IN_A_LIVE_CHAT
    actions = [_action(random, weights) for _ in range(random.randint(8, 18) if is_live else random.randint(5, 12))]
    continues = any(action.name == "continue_as_new" for action in actions)
    events = 60 if continues else 4000
    return Scenario(seed=seed, stages=stages, actions=actions, history_events=events, has_targets=seed % 2 == 0)


def _some_actions(random, stages):
    """Each scenario leaves many out, so that the others meet more often, and are not all cut short by a cancel."""
    weights = {name: weight for name, weight in ACTIONS.items() if name == "decision" or random.random() < 0.6}
    weights.pop("message", None)
    if any(stage.kind == "chat" for stage in stages):
        weights["message"] = ACTIONS["message"]
    return weights


def _weighted(random, weights):
    return random.choices(list(weights), list(weights.values()))[0]


def _stage(random, kind):
    if kind == "chat":
        return Stage(kind=kind)
    if kind in ("child", "child_tool"):
        return Stage(kind=kind, inner=_stage(random, random.choice(["task", "agent", "fan_out"])))
    trouble = _weighted(random, {"none": 4, "slow": 3, "lands_then_fails": 2, "not_sent": 1})
    if kind == "own_agent":
        return Stage(kind=kind, trouble=trouble)
    callee = _weighted(random, {"function": 3, "remote": 2, "workflow": 2, "mcp": 2})
    return Stage(
        kind=kind,
        callee=callee,
        idempotent=callee != "mcp" and random.random() < 0.25,  # An MCP server is sent no key.
        once=random.random() < 0.3,
        limited=random.random() < (0.7 if kind == "fan_out" else 0.2),
        approve=_weighted(random, {"never": 4, "always": 2, "approve": 3, "reject": 1, "park": 1}),
        trouble=trouble,
    )


def _action(random, weights):
    return Action(
        name=_weighted(random, weights),
        run=_weighted(random, {0: 4, 1: 1}),
        choice=random.randrange(60),
        pause=random.choice([0, 0, 0.05, 0.2, 0.6, 1.2]),
    )
