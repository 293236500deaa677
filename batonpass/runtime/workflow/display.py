"""What a run shows in the Temporal UI: search attributes, labels, and details in Markdown."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from batonpass.machine.engine import views
from batonpass.machine.engine.inline import calls_in
from batonpass.machine.engine.run import Run
from batonpass.protocol.commits import Commit
from batonpass.protocol.plan import Plan
from batonpass.protocol.values import Json, as_shown, is_ref
from batonpass.protocol.visits import Question

USER = SearchAttributeKey.for_keyword("BatonUser")
STATUS = SearchAttributeKey.for_keyword("BatonStatus")
STATES = SearchAttributeKey.for_keyword_list("BatonStates")

# For each kind of review: what an approval does, and how to edit instead.
CHOICES: dict[Question, tuple[str, str]] = {
    "output": ("Approve this output", "`edit` with a whole new `output`"),
    "action": (
        "Approve running it with these arguments",
        "`edit` with other arguments as `output`",
    ),
    "effect": (
        "Run it now, with these arguments",
        "if it has happened, `edit` with its result as `output`",
    ),
    "failure": ("Try it again", "`edit` with an `output` of your own"),
}
_HEADLINES = {
    "committed": "save",
    "learned": "save what was learned by",
    "review_opened": "ask for review of",
    "parked": "park",
}
_MAX_SHOWN = 5  # For each list: reviews, unread messages, parked visits and children.
_WIDTH = 56  # What fits the UI's panel.


def waiting_states(run: Run) -> list[str]:
    visits = run.visits("review", "wait", "parked", "child")
    return list(dict.fromkeys(visit.state for visit in visits))[:10]


def shortened(text: str, limit: int) -> str:
    """Cuts a text to one of Temporal's limits.

    Those are in bytes of escaped JSON, where one emoji takes twelve.
    """
    while len(json.dumps(text)) > limit:
        text = text[:-2] + "…"
    return text


def index(run: Run) -> None:
    """Sets the run's search attributes."""
    user = run.checkpoint.user
    states = waiting_states(run)
    workflow.upsert_search_attributes(
        [
            USER.value_set(shortened(user, 2000)) if user else USER.value_unset(),
            STATUS.value_set(run.status),
            STATES.value_set(states) if states else STATES.value_unset(),
        ]
    )


def timer_label(run: Run) -> str:
    if run.hold:
        return "with staff (see User Metadata)"
    about = {
        "review": "waiting for review (see User Metadata)",
        "parked": "parked (see User Metadata)",
    }
    states = ", ".join(waiting_states(run) or run.states)
    return f"{states[:120]}: {about.get(run.status, 'waiting')}"


def commit_label(plan: Plan, commit: Commit) -> str:
    if called := Counter(calls_in(plan, commit.changes)):
        names = [
            name if times == 1 else f"{name} ({times} times)" for name, times in called.items()
        ]
        return shortened(f"save calls to {', '.join(names)}", 200)
    for change in commit.changes:
        if change.event.kind == "decided":
            by = shortened(change.event.by[:40], 200)
            return f"{change.state}: {change.event.decision} by {by}"
        if change.event.kind in _HEADLINES:
            return f"{_HEADLINES[change.event.kind]} {change.state}"
    return "save"


@dataclass(frozen=True)
class _SignalCommands:
    """Writes the commands by which a person signals a run with the Temporal CLI."""

    workflow_id: str
    cli_flags: list[str]

    def signal(self, name: str, payload: Json = None) -> str:
        words = [
            "temporal workflow signal",
            *self.cli_flags,
            f"--workflow-id {shlex.quote(self.workflow_id)}",
            f"--name {name}",
        ]
        if payload:
            words.append(f"--input {shlex.quote(json.dumps(payload, indent=2))}")
        return _block(" \\\n  ".join(words))


def details(run: Run, workflow_id: str, cli_flags: list[str], local_calls: Collection[str]) -> str:
    """Markdown that says what a run is waiting for, and how to answer it."""
    commands = _SignalCommands(workflow_id, cli_flags)
    status = views.status(run)
    parts = _messages(status)
    for review in status["reviews"][:_MAX_SHOWN]:
        parts += _review(review, commands)
    more = len(status["reviews"]) - _MAX_SHOWN
    if more > 0:
        parts.append(f"The `status` query lists {more} more.")
    for wait in status["waiting"]:
        parts += _wait(run, wait, commands)
    for parked in status["parked"][:_MAX_SHOWN]:
        parts += _parked(parked, commands)
    for id, child_status in list(status.get("children", {}).items())[:_MAX_SHOWN]:
        parts += [f"### A child run's status is `{child_status}`", _block(id)]
    if not any(status.get(name) for name in ("reviews", "waiting", "parked", "children")):
        working = ", ".join(f"`{state}`" for state in run.states)
        parts.append(f"Working on {working}." if working else f"This run is {run.status}.")
    if local_calls:
        parts += ["### The latest calls to local tools", _block("\n".join(local_calls))]
    if status["refused"]:
        last = status["refused"][-1]
        parts += ["### The last signal refused", _value(f"{last['signal']}: {last['reason']}")]
    return "\n\n".join(filter(None, parts))


def _messages(status: dict[str, Json]) -> list[str]:
    parts = []
    if recent := status.get("thread", {}).get("recent"):
        said = [f"{line['author']}: {line['text']}" for line in recent]
        parts += ["### The latest messages", _value("\n\n".join(said))]
    if unread := status.get("unread"):
        parts += ["### Unread messages", *map(_value, unread[-_MAX_SHOWN:])]
    return parts


def _review(review: dict[str, Json], commands: _SignalCommands) -> list[str]:
    if review["kind"] == "thread":
        return [
            "### Staff hold the thread",
            _value(_reason(review)),
            "**Answer:**",
            commands.signal("say", {"text": "...", "by": "YOUR NAME"}),
            "**Hand it back:**",
            commands.signal("hand_back", {"by": "YOUR NAME"}),
        ]
    approve, edit = CHOICES[review["kind"]]
    return [
        f"### `{review['state']}` is waiting for review",
        _value(_reason(review)),
        _value(review["output"]),
        f"**{approve}:**",
        commands.signal("review", {"id": review["id"], "decision": "approve", "by": "YOUR NAME"}),
        f"Or decide `reject` with a `note`, or {edit}.",
    ]


def _wait(run: Run, wait: dict[str, Json], commands: _SignalCommands) -> list[str]:
    shape = run.plan.steps[wait["state"]].output
    awaited = "message" if shape else "timer"
    parts = [f"### `{wait['state']}` is waiting for a {awaited}", _value(wait["shows"])]
    if shape:
        parts.append(commands.signal("message", views.blank_message(shape)))
    return parts


def _parked(parked: dict[str, Json], commands: _SignalCommands) -> list[str]:
    return [
        f"### `{parked['state']}` is parked",
        _value(f"{parked['cause']}: {parked['message']}"),
        "**When that is mended, resume it:**",
        commands.signal("retry"),
    ]


def _reason(review: dict[str, Json]) -> str:
    return f"{review['reason']}\nFor: {review['to']}" if review["to"] else str(review["reason"])


def _value(value: Json) -> str:
    value = as_shown(value)
    if is_ref(value):
        return (
            f"This is {value['bytes']:,} bytes, too large to show here. "
            "`batonpass reviews` prints it."
        )
    return _block(views.as_text(value, width=_WIDTH)) if value else ""


def _block(text: str) -> str:
    """A code block whose fence is longer than any run of backticks in it, so none is markup."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}\n{text}\n{fence}"
